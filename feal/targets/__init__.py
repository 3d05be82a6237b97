"""All that differs between one task and another."""

from collections.abc import Sequence

from feal.schema import Schema
from feal.targets.classification import Classification
from feal.targets.multilabel import Multilabel
from feal.targets.segmentation import Segmentation
from feal.targets.target import Target
from feal.targets.volumes import VolumeSegmentation

__all__ = ["TARGETS", "Classification", "Segmentation", "Target", "target_for"]

TARGETS: dict[str, type[Target]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
}


def target_for(schema: Schema, patch: Sequence[int]) -> Target:
    if (schema.task, schema.modality) == ("segmentation", "volume"):
        return VolumeSegmentation(schema, patch)
    return TARGETS[schema.task](schema)
