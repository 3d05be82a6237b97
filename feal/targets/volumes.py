"""A whole volume has a class for each voxel, and is learnt from patches where it is large."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from feal.metrics import Metric
from feal.metrics.segmentation import HausdorffInMillimetres
from feal.schema import IGNORED, Schema
from feal.targets.segmentation import POOLED_GRID, Segmentation

if TYPE_CHECKING:
    from torch import Tensor

ON_FOREGROUND = 0.5
"""The share of patches that are centred on a structure. Drawn evenly, most would miss a small one."""


class VolumeSegmentation(Segmentation):
    shown = 4
    # The background first pushes a small structure's logit down. Below 0 its evidence has almost no gradient.
    first_logit = 3.0

    def __init__(self, schema: Schema, patch: Sequence[int]) -> None:
        super().__init__(schema)
        self._patch = tuple(map(min, patch, schema.shape[1:]))
        self.penalty_step = 3 if min(self._patch[1:]) >= 16 else 1

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.schema.shape[0], *self._patch

    def examples(self, inputs: "Tensor", targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        import torch

        if self.input_shape == self.schema.shape:
            return inputs, targets
        boxes = [self._box(mask) for mask in targets]
        patches = [volume[:, *box] for volume, box in zip(inputs, boxes, strict=True)]
        return torch.stack(patches), torch.stack(
            [mask[box] for mask, box in zip(targets, boxes, strict=True)]
        )

    def _box(self, mask: "Tensor") -> tuple[slice, ...]:
        """Each structure in the mask is as likely to be the centre as any other, whatever its size."""
        import torch

        patch, room = torch.tensor(self._patch), torch.tensor(mask.shape) - torch.tensor(self._patch)
        corner = (torch.rand(3) * (room + 1)).long()
        present = [index for index in mask.unique().tolist() if index not in (0, IGNORED)]
        if present and torch.rand(()) < ON_FOREGROUND:
            voxels = (mask == present[int(torch.randint(len(present), ()))]).nonzero().cpu()
            corner = (voxels[torch.randint(len(voxels), ())] - patch // 2).clamp(min=0).minimum(room)
        return tuple(map(slice, corner.tolist(), (corner + patch).tolist()))

    def vectors(self, features: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.adaptive_avg_pool3d(features, POOLED_GRID).flatten(1)

    def metrics(self) -> list[Metric]:
        return [*super().metrics(), HausdorffInMillimetres(self.classes)]
