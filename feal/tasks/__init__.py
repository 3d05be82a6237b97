"""All that differs between classification and segmentation."""

from feal.config import Experiment
from feal.schema import Schema
from feal.tasks.classification import Classification
from feal.tasks.segmentation import Segmentation
from feal.tasks.task import Task

__all__ = ["Task", "task_for"]


def task_for(experiment: Experiment, schema: Schema) -> Task:
    return (Segmentation if schema.task == "segmentation" else Classification)(experiment, schema)
