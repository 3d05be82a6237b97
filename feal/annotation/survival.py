"""A perfect model scores what is left of a mask after its trip to the model's grid and back."""

from collections.abc import Iterable

import numpy as np

from feal.data.media.placement import Placement
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.metrics.segmentation import dice, overlaps
from feal.schema import IGNORED, Schema

LEAST_DICE = 0.7
LEAST_PIXELS = 20
"""Fewer pixels of a class than this may be the tip of a structure, and say nothing of the grid."""


def judge(masks: Iterable[tuple[Array, Placement]], schema: Schema) -> bool:
    """Refuse the grid if a class's Dice over all masks is too low, and say whether any class was judged."""
    total = np.zeros((3, len(schema.classes)), np.int64)
    for mask, placement in masks:
        back = placement.restored(placement.of_mask(mask * (mask != IGNORED)))
        total = total + overlaps(back, mask, len(schema.classes))
    shown = total[2, 1:] >= LEAST_PIXELS
    for name, left, is_shown in zip(schema.classes[1:], dice(total[None, :, 1:])[0], shown, strict=True):
        if is_shown and left < LEAST_DICE:
            size, plan = "×".join(map(str, schema.shape[1:])), schema.plan
            if plan and plan.in_millimetres:
                remedy = "a finer data.spacing, and no data.image_size"
            else:
                remedy = f"a larger data.{'volume' if schema.geometry.is_large else 'image'}_size"
            raise InputError(
                f"At {size}, the labelled masks of '{name}' keep a Dice of only {left:.2f} on their way to "
                f"the model's grid and back, so no model could outline them. Start a new run with {remedy}."
            )
    return bool(shown.any())
