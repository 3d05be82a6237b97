"""GCNAL: a graph network learns to tell labelled samples from the rest, and its hidden layer is covered."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from feal.maths.arrays import Array
from feal.query.contract import strategy
from feal.query.embedding import Embedding, OnProgress, farthest_first
from feal.query.neighbours import unit
from feal.query.options import Count
from feal.query.pool import Pool

if TYPE_CHECKING:
    from torch import Tensor

CANDIDATES = 10_000
HIDDEN, DROPOUT = 128, 0.3
RATE, DECAY = 1e-3, 5e-4
UNLABELLED_WEIGHT = 1.2


@strategy(needs="features, also of the labelled samples", paper="Caramalau et al., CVPR 2021")
def gcnal(pool: Pool, budget: int, rng: np.random.Generator, *, steps: Count = 200) -> Array:
    """The samples farthest from the labelled ones, in a graph network that learns to tell the two apart."""
    rows = rng.permutation(len(pool))[: max(CANDIDATES, budget)]
    features = np.vstack([pool.features()[rows], pool.asked_features()])
    if features.min() < 0:
        # The graph's weights must not be negative. Each feature becomes its positive and its negative part.
        features = np.maximum(np.hstack([features, -features]), 0)
    points = Embedding.of_features(hidden_layer(unit(features), len(rows), steps, rng, pool.progress))
    return np.asarray(
        rows[farthest_first(points[: len(rows)], points[len(rows) :], budget, rng, pool.progress)]
    )


def adjacency(x: "Tensor") -> Callable[["Tensor"], "Tensor"]:
    """Make the product v ↦ A·v, where A = S + I, and S is XXᵀ − I with each column divided by its sum."""
    diagonal = x.square().sum(dim=1, keepdim=True)  # It is 0 for a sample without features.
    sums = x @ x.sum(dim=0)[:, None] - diagonal
    scale = (sums > 1e-4) / sums.clamp(min=1e-4)  # A sample that is like no other has no edges.
    return lambda v: x @ (x.T @ (scale * v)) + (1 - diagonal * scale) * v


def hidden_layer(
    points: Array, unlabelled: int, steps: int, rng: np.random.Generator, progress: OnProgress
) -> Array:
    """Train s = σ(A·dropout(H)·W₂ + b₂) and return H = relu(A·X·W₁ + b₁). Unlabelled points come first."""
    import torch
    from torch.nn.functional import logsigmoid
    from torch.optim.adam import adam

    x = torch.from_numpy(points)
    spread = adjacency(x)
    ax, shapes = spread(x), [(x.shape[1], HIDDEN), (HIDDEN,), (HIDDEN, 1), (1,)]
    starts = (rng.uniform(-1, 1, shape) / np.sqrt(shape[-1]) for shape in shapes)
    w1, b1, w2, b2 = weights = [torch.tensor(start, dtype=x.dtype, requires_grad=True) for start in starts]
    first, second = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    update = partial(adam, lr=RATE, weight_decay=DECAY, beta1=0.9, beta2=0.999, eps=1e-8, fused=True)
    for step in range(steps):
        kept = torch.from_numpy(rng.random((len(x), HIDDEN), np.float32) >= DROPOUT)
        with torch.enable_grad():
            logits = spread((torch.addmm(b1, ax, w1).relu() * kept) @ w2) / (1 - DROPOUT) + b2
            of_labelled = logsigmoid(logits[unlabelled:]).sum() / max(len(x) - unlabelled, 1)
            loss = -of_labelled - UNLABELLED_WEIGHT * logsigmoid(-logits[:unlabelled]).mean()
        gradients = list(torch.autograd.grad(loss, weights))
        with torch.no_grad():
            update(weights, gradients, first, second, [], counts, amsgrad=False, maximize=False)
        progress(step + 1, steps)
    return np.asarray(torch.addmm(b1, ax, w1).relu().detach().numpy())
