"""All that differs between one task and another."""

from feal.tasks.classification import Classification
from feal.tasks.segmentation import Segmentation
from feal.tasks.task import Task

__all__ = ["TASKS", "Classification", "Segmentation", "Task"]

TASKS: dict[str, type[Task]] = {"classification": Classification, "segmentation": Segmentation}
