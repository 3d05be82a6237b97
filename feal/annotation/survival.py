"""A perfect model scores what is left of a mask after its trip to the model's grid and back."""

from collections.abc import Iterable

import numpy as np

from feal.data.media.placement import Placement
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.metrics.segmentation import dice, overlaps
from feal.schema import IGNORED, Schema

LEAST_DICE = 0.7


def judge(masks: Iterable[tuple[int, Array, Placement]], schema: Schema) -> bool:
    """Refuse the grid if a class's mean Dice is too low, and say whether the masks showed any class.

    Each mask comes with a number that is equal for the slices of one scan, which count as one case.
    """
    cases: dict[int, Array] = {}
    for case, mask, placement in masks:
        back = placement.restored(placement.of_mask(mask * (mask != IGNORED)))
        cases[case] = cases.get(case, 0) + overlaps(back, mask, len(schema.classes))
    counts = np.array(list(cases.values())).reshape(-1, 3, len(schema.classes))[..., 1:]
    for name, scores, shown in zip(schema.classes[1:], dice(counts).T, counts[:, 2].T > 0, strict=True):
        if shown.any() and (left := scores[shown].mean()) < LEAST_DICE:
            size, plan = "×".join(map(str, schema.shape[1:])), schema.plan
            if plan and plan.in_millimetres:
                remedy = "a finer data.spacing, and no data.image_size"
            else:
                remedy = f"a larger data.{'volume' if schema.geometry.is_large else 'image'}_size"
            raise InputError(
                f"At {size}, the labelled masks of '{name}' keep a Dice of only {left:.2f} on their way to "
                f"the model's grid and back, so no model could outline them. Start a new run with {remedy}."
            )
    return bool(counts[:, 2].any())
