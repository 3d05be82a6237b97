"""A strategy may look at samples as training sees them: randomly mirrored, warped or noised."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from feal.assembly.training import augmentations
from feal.data import Samples
from feal.errors import InputError
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.models import runtime
from feal.schema import Schema
from feal.site.workspace import Workspace
from feal.training.augment import augment

NEEDS_LABELS = "splice"


@dataclass(frozen=True, eq=False, repr=False)
class Augmented(Samples):
    """A batch of these samples is changed in the same way each time, so all models see the same inputs."""

    kinds: Sequence[str]
    noise: float
    seed: int

    def batch(self, indices: Array, schema: Schema) -> Tensor:
        inputs = super().batch(indices, schema)
        with runtime.seeded(seeding.derive(self.seed, int(np.min(indices, initial=len(self))))):
            return augment(inputs, torch.zeros(len(inputs)), self.kinds, self.noise)[0]


def augmented(site: Workspace, samples: Samples, kinds: Sequence[str] | None, seed: int) -> Augmented:
    """Unless `kinds` are named, they are training's. Where it has none, they are the usual ones, or noise."""
    target = site.method.runner.target
    geometry = target.schema.geometry
    suited = [kind for kind in geometry.augmentations if kind != NEEDS_LABELS]
    if kinds is None:
        trained = [kind for kind in augmentations(site.experiment, target) if kind in suited]
        kinds = trained or geometry.usual_augmentations or ["noise"]
    if wrong := [kind for kind in kinds if kind not in suited]:
        raise InputError(f"pool.augmented cannot apply '{wrong[0]}' here. Choose from {', '.join(suited)}.")
    parts = {field.name: getattr(samples, field.name) for field in fields(Samples)}
    return Augmented(**parts, kinds=kinds, noise=site.experiment.train.noise, seed=seed)
