"""All that differs between one task and another."""

from collections.abc import Sequence

from feal.schema import Schema
from feal.tasks.classification import Classification
from feal.tasks.multilabel import Multilabel
from feal.tasks.segmentation import Segmentation
from feal.tasks.task import Task
from feal.tasks.volumes import VolumeSegmentation

__all__ = ["TASKS", "Classification", "Segmentation", "Task", "task_for"]

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "segmentation": Segmentation,
}


def task_for(schema: Schema, patch: Sequence[int]) -> Task:
    if (schema.task, schema.modality) == ("segmentation", "volume"):
        return VolumeSegmentation(schema, patch)
    return TASKS[schema.task](schema)
