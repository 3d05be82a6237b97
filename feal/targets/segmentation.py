"""In segmentation, each pixel has one class. Class 0 is the background."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from feal.maths.arrays import Array, Arrays
from feal.metrics import Metric, ScoreKind, plugins
from feal.metrics.segmentation import Dice, Hausdorff, HausdorffInMillimetres, dice, overlaps
from feal.schema import Schema
from feal.targets.target import Target, indented

PENALISED_SIDE = 40


class Segmentation(Target):
    """A target is a mask of class indices, and α is (samples, classes, H, W)."""

    stored_as, per_pixel, control = "segmentation", True, "brush"
    loss, regulariser = "dice", 1e-3
    allowed: ClassVar[Mapping[str, tuple[object, ...]]] = {
        "query.noise": (0,),
        "model.head": ("edl", "softmax"),
        "model.baseline": ("none",),
        "model.views": ("none",),
        "train.loss": ("auto",),
        "train.stop_on": ("none", "dice"),
    }
    scores = (
        ScoreKind("dice", "Dice"),
        ScoreKind("hd95", "HD95", direction=-1, style=".1f", limits=(0, np.inf)),
        ScoreKind("hd95mm", "HD95 (mm)", direction=-1, style=".1f", limits=(0, np.inf)),
    )
    headline = "dice"
    meaning = (
        "Dice is the overlap with the true mask, from 0 to 1. HD95 is the distance between outlines in "
        "pixels, unless it is marked mm, so lower is better."
    )
    class_scores = "dice", "hd95", "hd95mm"
    inline = range(3, 5)  # Beside the background, a lone class's scores would repeat their mean.
    counted, shown = "pixels", 50
    outputs = (
        f"{Target.outputs} The mask is each pixel's likeliest class, at the input's size, padding included. "
        "`mask_values` gives the values that stand for each class in the training masks."
    )

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        if schema.encoded:  # At every pixel, lnΓ and ψ would cost more than a frozen encoder's decoder does.
            self.penalty_step = max(min(schema.shape[1:]) // PENALISED_SIDE, 1)

    @property
    def options(self) -> list[str]:
        return self.classes[1:]

    @property
    def instructions(self) -> str:
        values = zip(self.schema.mask_values, self.classes, strict=True)
        return (
            "The label is the path of the mask's file, from this folder. Or leave it empty, and save the\n"
            "mask in a folder `masks` here, named after its ticket. The mask of a volume, or of one of its\n"
            "slices, whose id ends in # and its number from 0, is a NIfTI file of the whole volume.\n"
            "A mask's values are:\n"
        ) + indented(f"{same[0]} for {name}" for same, name in values)

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.input_shape[1:]

    @property
    def backbone(self) -> str:
        return "unet"

    def class_counts(self, targets: Array) -> Array:
        size = len(self.classes)
        counts = [np.bincount(mask.ravel(), minlength=size)[:size] for mask in targets]
        return np.array(counts, dtype=np.int64).reshape(len(targets), size)

    def strata(self, targets: Array) -> Array:
        """An image stands for the class in it that the fewest images show; an empty one for background."""
        present = self.class_counts(targets) > 0
        rarity = np.where(present, present.sum(axis=0), np.inf)
        rarity[:, 0] = len(targets) + 1
        return np.asarray(rarity.argmin(axis=1))

    @staticmethod
    def decide(alpha: Array) -> Array:
        return np.asarray(alpha.argmax(axis=1))

    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        return {"overlap": overlaps(self.decide(alpha), targets, len(self.classes))}

    def validation_score(self, total: Arrays, metric: str) -> float:
        present, foreground = total["overlap"][2, 1:] > 0, dice(total["overlap"])[1:]
        return float((foreground[present] if present.any() else foreground).mean())

    def metrics(self) -> list[Metric]:
        plan = self.schema.plan
        are_scans = self.schema.geometry.is_large or bool(plan and (plan.windows or plan.in_millimetres))
        return [
            Dice(self.classes),
            Hausdorff(self.classes),
            *[HausdorffInMillimetres(self.classes)] * are_scans,
        ]

    def metric_from(self, name: str, function: plugins.OfLabels) -> Metric:
        return plugins.MeanOverCases(name, function)


class PatchSegmentation(Segmentation):
    """A whole volume, or a large image, is learnt from patches."""

    # The background first pushes a small structure's logit down. Below 0 its evidence has almost no gradient.
    first_logit = 3.0

    def __init__(self, schema: Schema, patch: Sequence[int]) -> None:
        super().__init__(schema)
        self._patch = tuple(map(min, patch, schema.shape[1:]))
        self.penalty_step = 3 if min(self._patch[-2:]) >= 16 else 1

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.schema.shape[0], *self._patch


class VolumeSegmentation(PatchSegmentation):
    """A whole volume has a class for each voxel."""

    shown = 4
