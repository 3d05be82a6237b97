"""The Posterior Network head (Charpentier et al., 2020): α_c = 1 + N_c·q_c(z), with a flow for each q_c."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from feal.methods.feal.head import Head
from feal.methods.feal.loss import divergence_from_uniform, expected_cross_entropy
from feal.models.network import Step

HIDDEN = 64
ABSENT = -1e4
REGULARISER = 1e-5


def posterior_loss(alpha: Tensor, labels: Tensor, weight: float) -> Tensor:
    """Eq. (2), up to a constant: the mean of ψ(S) − ψ(α_y) − λ·H(Dir(α)), where `weight` is λ."""
    return (expected_cross_entropy(alpha, labels) + weight * divergence_from_uniform(alpha)).mean()


class RadialFlows(nn.Module):
    """One stack of radial layers per class, all evaluated at once."""

    def __init__(self, classes: int, dimensions: int, depth: int) -> None:
        super().__init__()
        bound = dimensions**-0.5
        self.centre = nn.Parameter(torch.empty(depth, classes, dimensions).uniform_(-bound, bound))
        self.a = nn.Parameter(torch.empty(depth, classes).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.empty(depth, classes).uniform_(-bound, bound))

    def transform(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """From (batch, D) to each class's image (batch, K, D), and ln |det Jacobian| (batch, K)."""
        a = functional.softplus(self.a)
        b = functional.softplus(self.b) - a
        z, nearness = z[:, None], []
        for centre, a_layer, b_layer in zip(self.centre, a, b, strict=True):
            offset = z - centre
            nearness.append(1 / (a_layer + torch.linalg.vector_norm(offset, dim=-1)))
            z = z + (b_layer * nearness[-1])[..., None] * offset
        t = torch.stack(nearness, dim=1)
        return z, ((z.shape[-1] - 1) * torch.log1p(b * t) + torch.log1p(a * b * t**2)).sum(dim=1)

    def forward(self, z: Tensor) -> Tensor:
        """ln q_c(z), as (batch, K)."""
        image, log_determinant = self.transform(z)
        return log_determinant - 0.5 * (image.square().sum(dim=-1) + z.shape[-1] * math.log(2 * math.pi))


class PosteriorHead(Head):
    """The head of Appendix C. Its logits are ln(N_c·q_c), where the counts N are the federation's."""

    counts: Tensor

    def __init__(self, features: int, classes: int, latent: int, depth: int, rescale: bool) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            spectral_norm(nn.Linear(features, HIDDEN)),
            nn.ReLU(),
            spectral_norm(nn.Linear(HIDDEN, latent)),
            nn.BatchNorm1d(latent),
        )
        self.flows = RadialFlows(classes, latent, depth)
        self.log_scale = 0.5 * latent * math.log(4 * math.pi) if rescale else 0.0
        self.register_buffer("counts", torch.ones(classes))

    def forward(self, features: Tensor) -> Tensor:
        log_density: Tensor = self.flows(self.projection(features))
        return log_density + self.counts.log().clamp(min=ABSENT) + self.log_scale

    def loss(self, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
        weight = REGULARISER if step.regulariser is None else step.regulariser
        return posterior_loss(self.alpha(logits.double()), targets, weight)

    def set_class_counts(self, counts: Tensor) -> None:
        self.counts.copy_(counts)
