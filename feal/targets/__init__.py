"""A target is what a model predicts for a sample: one class, several labels, or a mask.

To add a kind, write the class `Name` in `name.py` here, and list "name" in `schema.TaskName`. Importing this
package does not import torch, since the report, the labelling page and the data's readers use it too.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import get_args

from feal.metrics import ScoreKind
from feal.schema import Schema, TaskName
from feal.targets.classification import Classification
from feal.targets.multilabel import LabelSet
from feal.targets.segmentation import PatchSegmentation, Segmentation, VolumeSegmentation
from feal.targets.target import Target

__all__ = ["TARGETS", "Classification", "LabelSet", "Segmentation", "Target", "score_kind", "target_for"]

TARGETS: dict[str, type[Target]] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.title()) for name in get_args(TaskName)
}
_OF_ANY_TARGET = (
    ScoreKind("aupr", "AUPR"),
    ScoreKind("fpr95", "FPR95", direction=-1),
    ScoreKind("query_precision", "Query precision"),
)
_SCORES = {
    kind.name: kind for kinds in (*(t.scores for t in TARGETS.values()), _OF_ANY_TARGET) for kind in kinds
}
_DIRECTIONS = {"max:": 1, "min:": -1}


def target_for(schema: Schema, patch: Sequence[int] | None = None) -> Target:
    """Make the target of a federation's data. `patch` is the part of a sample that one step trains on."""
    if schema.task == "segmentation" and schema.geometry.is_large:
        return VolumeSegmentation(schema, patch or schema.shape[1:])
    if schema.task == "segmentation" and patch and len(patch) == 2:
        return PatchSegmentation(schema, patch)
    return TARGETS[schema.task](schema)


def score_kind(name: str) -> ScoreKind:
    """Describe a score by its name: `uar`, `recall_CLASS`, or a plug-in's. `min:` says lower is better."""
    if direction := _DIRECTIONS.get(name[:4]):
        return replace(score_kind(name[4:]), direction=direction)
    if name in _SCORES:
        return _SCORES[name]
    kind, _, subject = name.partition("_")
    if kind in _SCORES:
        return replace(_SCORES[kind], name=name, title=f"{_SCORES[kind].title} {subject}")
    return ScoreKind(name, name, limits=(-float("inf"), float("inf")))
