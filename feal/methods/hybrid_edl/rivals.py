"""The softmax baselines that Hybrid-EDL is compared with (Appendix D)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feal.config.fields import Section, Weight
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.methods.hybrid_edl.oversampling import balanced
from feal.metrics import novelty
from feal.models.heads import LinearHead
from feal.models.network import BaseHead, Network, Step

ONE_SITE_ONLY = ("early-exit", "bagging", "mahalanobis")
INFERENCE_DROPOUT = 0.2
SHRINKAGE = 1e-3
FOCAL_POWER = 2.0
BAG_SIZE = 200


class FocalOptions(Section):
    gamma: Weight = FOCAL_POWER


def focal(head: BaseHead, logits: Tensor, targets: Tensor, step: Step, gamma: float = FOCAL_POWER) -> Tensor:
    """Softmax-FL's loss: the mean of −(1 − p_y)^γ·ln p_y."""
    surprise = functional.cross_entropy(logits, targets, reduction="none")
    # Under a γ below 1, the gradient at p = 1 would be infinite.
    return ((1 - (-surprise).exp()).clamp(min=1e-12) ** gamma * surprise).mean()


@dataclass(frozen=True)
class Bagged:
    """Bagging gives each member a fixed balanced subset, of the smallest class's size or `BAG_SIZE`."""

    seed: int

    def __call__(self, strata: Array, rng: np.random.Generator, member: int) -> Array:
        sizes = np.unique(strata, return_counts=True)[1]
        cap = max(sizes.min(), BAG_SIZE) * len(sizes) / len(strata)
        return rng.permutation(balanced(strata, np.random.default_rng([self.seed, member]), cap))


class _Variant(Network):
    """A network that takes over the parts of a plain one."""

    def __init__(self, plain: Network) -> None:
        super().__init__(plain.backbone, plain.head, plain.dropout.p, plain.target)


def _average(logits: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(logits)).double().softmax(dim=2).mean(dim=0)


class Ensemble(Network):
    """Networks with their own weights and batches, whose probabilities are averaged."""

    def __init__(self, members: list[Network]) -> None:
        super().__init__(nn.Identity(), LinearHead(1, 1), dropout=0, target=members[0].target)
        self._members = members
        self.registered = nn.ModuleList(members)

    def members(self) -> list[Network]:
        return self._members

    def forward(self, inputs: Tensor) -> Tensor:
        return _average(member(inputs) for member in self._members).clamp(min=1e-30).log().float()

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        alphas, features = zip(*(member.predict(inputs) for member in self._members), strict=True)
        return torch.stack(alphas).mean(dim=0), torch.cat(features, dim=1)


class MonteCarloDropout(_Variant):
    """MCDP averages over dropout masks. They are drawn once and saved, so that a prediction repeats."""

    masks: Tensor

    def __init__(self, plain: Network, passes: int, example: Tensor) -> None:
        super().__init__(plain)
        keep = 1 - min(plain.dropout.p, INFERENCE_DROPOUT)
        width = plain.features(example).shape[1]
        self.register_buffer("masks", torch.bernoulli(torch.full((passes, width), keep)) / keep)

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(inputs)
        return _average(self.head(features * mask) for mask in self.masks), features


class _Layered(_Variant):
    """A network that reads the backbone's last few blocks, each averaged over space or time."""

    def __init__(self, plain: Network, count: int, example: Tensor) -> None:
        super().__init__(plain)
        self._count = count
        self.widths = [stage.shape[1] for stage in self.stages(example)]
        self.classes = plain(example).shape[1]
        if len(self.widths) < 2:
            raise InputError("This model.baseline needs a backbone of several blocks that is not frozen.")

    def stages(self, inputs: Tensor) -> list[Tensor]:
        seen: list[Tensor] = []
        hooks = [block.register_forward_hook(lambda _, __, out: seen.append(out)) for block in self._blocks()]
        try:
            final = self.features(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        pooled = [stage.float().flatten(2).mean(dim=2) if stage.ndim > 2 else stage.float() for stage in seen]
        return [*pooled[:-1], final][-self._count :]

    def _blocks(self) -> list[nn.Module]:
        blocks: list[nn.Module] = [self.backbone]
        while len(blocks) == 1:
            blocks = [child for child in blocks[0].children() if any(True for _ in child.parameters())]
        return blocks


class EarlyExit(_Layered):
    """EarlyExit has a classifier after each of the last blocks. They are trained together and averaged."""

    def __init__(self, plain: Network, count: int, example: Tensor) -> None:
        super().__init__(plain, count, example)
        self.early = nn.ModuleList(nn.Linear(width, self.classes) for width in self.widths[:-1])

    def exits(self, inputs: Tensor) -> list[Tensor]:
        return self._logits(self.stages(inputs))

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        stages = self.stages(inputs)
        return _average(self._logits(stages)), stages[-1]

    def _logits(self, stages: list[Tensor]) -> list[Tensor]:
        return [
            head(self.dropout(stage)) for head, stage in zip([*self.early, self.head], stages, strict=True)
        ]


class _Gaussians(nn.Module):
    """One Gaussian per class with a common covariance, kept as a whitening map and whitened means."""

    whiten: Tensor
    means: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("whiten", torch.eye(width))
        self.register_buffer("means", torch.zeros(classes, width))

    def estimate(self, features: Tensor, labels: Tensor) -> None:
        features, present = features.double(), labels.unique()
        means = features.new_empty(self.means.shape)
        means[:] = features[labels == present[0]].mean(dim=0)  # A class with no labels repeats one that has.
        means[present] = torch.stack([features[labels == c].mean(dim=0) for c in present])
        residuals = features - means[labels]
        variances, axes = torch.linalg.eigh(residuals.T @ residuals / len(features))
        whiten = axes / (variances + SHRINKAGE * variances.mean() + 1e-12).sqrt()
        self.whiten.copy_(whiten)
        self.means.copy_(means @ whiten)

    def forward(self, features: Tensor) -> Tensor:
        """The squared distance to the nearest class, per dimension, so that layers can be averaged."""
        return torch.cdist(features @ self.whiten, self.means).min(dim=1).values.square() / features.shape[1]


class Mahalanobis(_Layered):
    """It classifies as the plain network does, and scores unfamiliarity by distance in the last blocks."""

    def __init__(self, plain: Network, count: int, example: Tensor) -> None:
        super().__init__(plain, count, example)
        self._gaussians = [_Gaussians(width, self.classes) for width in self.widths]
        self.registered = nn.ModuleList(self._gaussians)

    @torch.no_grad()
    def finish(self, examples: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.eval()
        stages, labels = zip(*((torch.cat(self.stages(x), dim=1), y) for x, y in examples), strict=True)
        for gaussians, features in zip(self._gaussians, torch.cat(stages).split(self.widths, 1), strict=True):
            gaussians.estimate(features, torch.cat(labels))

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        stages = self.stages(inputs)
        return self.head.alpha(self.head(stages[-1]).double()), torch.cat(stages, dim=1)

    def uncertainty(self, alpha: Array, features: Array) -> Array:
        stages = torch.from_numpy(features).to(self._gaussians[0].means.device).split(self.widths, 1)
        distances = [gaussians(stage) for gaussians, stage in zip(self._gaussians, stages, strict=True)]
        return torch.stack(distances).mean(dim=0).double().cpu().numpy()

    def uncertainty_scale(self, classes: int) -> novelty.Scale:
        return novelty.Scale("Mahalanobis distance", np.log, np.exp)


WRAPPERS = {"mc-dropout": MonteCarloDropout, "early-exit": EarlyExit, "mahalanobis": Mahalanobis}
