"""A schema is the form of a federation's data: its classes, its inputs and their scaling."""

from feal.schema.agreement import agree, agree_form, mask_classes, mask_names, same_scale
from feal.schema.forms import (
    DEFAULT_IMAGE_SIZE,
    IGNORED,
    MAX_CLASSES,
    USUAL_LEVELS,
    Column,
    ColumnSummary,
    Encoded,
    Levels,
    Moments,
    Plan,
    Preprocessing,
    Schema,
    Sound,
    Summary,
    TaskName,
)
from feal.schema.geometry import Geometry, Modality
from feal.schema.names import merged_names, name_key, natural_order, plain_name

__all__ = [
    "DEFAULT_IMAGE_SIZE",
    "IGNORED",
    "MAX_CLASSES",
    "USUAL_LEVELS",
    "Column",
    "ColumnSummary",
    "Encoded",
    "Geometry",
    "Levels",
    "Modality",
    "Moments",
    "Plan",
    "Preprocessing",
    "Schema",
    "Sound",
    "Summary",
    "TaskName",
    "agree",
    "agree_form",
    "mask_classes",
    "mask_names",
    "merged_names",
    "name_key",
    "natural_order",
    "plain_name",
    "same_scale",
]
