"""Samples are points here, which can be clustered or chosen to lie far apart."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from feal.maths.arrays import Array
from feal.query.neighbours import rescaled, squared_lengths

BLOCK_VALUES = 1 << 21
SHORTLIST = 4096
FITTED_ON, ITERATIONS = 20_000, 10
ROUNDING = 1e-6
"""Squared distances below this share of the squared lengths are float32 noise."""

OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Embedding:
    """Each point is a concatenation of outer products a ⊗ h, which are never built.

    ⟨a ⊗ h, a′ ⊗ h′⟩ = ⟨a, a′⟩·⟨h, h′⟩. Without an `a`, the part is h itself.
    """

    parts: Sequence[tuple[Array | None, Array]]
    squared_lengths: Array

    @classmethod
    def of_features(cls, features: Array) -> "Embedding":
        """Centring keeps the distances, and spares them the cancellation of a large common offset."""
        points = rescaled(features)
        points -= points.mean(axis=0, dtype=np.float64).astype(np.float32)
        return cls([(None, points)], squared_lengths(points))

    @classmethod
    def of_gradients(cls, residuals: Sequence[Array], features: Sequence[Array]) -> "Embedding":
        """The last layer's gradient, residual ⊗ features, of one model or of several side by side."""
        largest = max(max(-float(h.min()), float(h.max())) for h in features)
        parts = [(a, rescaled(h, largest)) for a, h in zip(residuals, features, strict=True)]
        return cls(parts, np.sum([squared_lengths(a) * squared_lengths(h) for a, h in parts], axis=0))

    def __len__(self) -> int:
        return len(self.squared_lengths)

    def __getitem__(self, rows: Array | slice | list[int]) -> "Embedding":
        parts = [(None if a is None else a[rows], h[rows]) for a, h in self.parts]
        return Embedding(parts, self.squared_lengths[rows])

    def gaps(self, centres: "Embedding") -> Array:
        """Each point's squared distance from the nearest centre; infinite if there is none."""
        gaps = np.full(len(self), np.inf)
        rows = max(1, BLOCK_VALUES // max(len(centres), 1))
        for start in range(0, len(self) if len(centres) else 0, rows):
            gaps[start : start + rows] = self[start : start + rows]._gaps(centres)
        return np.where(gaps > ROUNDING * self.squared_lengths, gaps, 0)

    def _gaps(self, centres: "Embedding") -> Array:
        products = [
            h @ g.T if a is None or b is None else (a @ b.T) * (h @ g.T)
            for (a, h), (b, g) in zip(self.parts, centres.parts, strict=True)
        ]
        nearness = sum(products[1:], products[0])
        nearness -= (centres.squared_lengths / 2).astype(nearness.dtype)
        return np.asarray(self.squared_lengths - 2 * nearness.max(axis=1))


def residuals(probabilities: Array, labels: Array | None = None) -> Array:
    """p − onehot(label), for the predicted label unless given. It stays exact where p rounds to 1."""
    result = np.array(probabilities, dtype=np.float64)
    true = np.arange(len(result)), result.argmax(axis=1) if labels is None else labels
    result[true] = 0
    result[true] = -result.sum(axis=1)
    return result


def farthest_first(
    points: Embedding, anchors: Embedding, budget: int, rng: np.random.Generator, progress: OnProgress
) -> Array:
    """Repeatedly take the point farthest from the anchors and the points taken.

    Gaps only shrink, so the farthest few thousand can be played out alone, until none of them is as far as
    the best point outside was. That is the same choice with one pass over the pool for many picks.
    """
    shuffled = rng.permutation(len(points))
    gaps = points.gaps(anchors)
    chosen: list[int] = []
    while len(chosen) < budget:
        cut = max(len(points) - SHORTLIST, 0)
        listed = shuffled[np.sort(np.argpartition(gaps[shuffled], cut)[cut:])]
        shortlist, remaining = points[listed], gaps[listed]
        picks: list[int] = []
        floor = max(remaining.min(), 0) if cut else 0
        while len(chosen) + len(picks) < budget and remaining[best := remaining.argmax()] >= floor:
            picks.append(listed[best])
            remaining = np.minimum(remaining, shortlist.gaps(shortlist[best : best + 1]))
            remaining[best] = -1
        chosen += picks
        if len(chosen) < budget:
            gaps = np.minimum(gaps, points.gaps(points[picks]))
            gaps[picks] = -1
        progress(len(chosen), budget)
    return np.array(chosen)


def far_at_random(
    points: Embedding, first: int, budget: int, rng: np.random.Generator, progress: OnProgress
) -> Array:
    """k-means++ seeding: draw each point in proportion to its squared distance from those drawn.

    A point is proposed by its gap at the last pass over the pool, and accepted with the share of that gap
    that is left. That is the same distribution, with a new pass only when proposals begin to fail.
    """
    gaps = np.full(len(points), np.inf)
    chosen, counted = [first], 0
    while len(chosen) < budget:
        gaps = np.minimum(gaps, points.gaps(points[chosen[counted:]]))
        gaps[chosen], counted = 0, len(chosen)
        if not gaps.any():
            rest = rng.permutation(np.setdiff1d(np.arange(len(points)), chosen))
            return np.concatenate([chosen, rest])[:budget]
        proposed = rng.choice(len(points), min(2 * budget, SHORTLIST // 4), p=gaps / gaps.sum())
        proposals, remaining = points[proposed], gaps[proposed]
        for i, hurdle in enumerate(rng.random(len(proposed)) * remaining):
            if remaining[i] > hurdle and len(chosen) < budget:
                chosen.append(proposed[i])
                remaining = np.minimum(remaining, proposals.gaps(proposals[i : i + 1]))
                remaining[proposed == proposed[i]] = 0
        progress(len(chosen), budget)
    return np.array(chosen)


def k_means(points: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each point's cluster, and its squared distance from the centre, up to a common scale.

    Clusters may be empty. Those of a large pool are fitted on a sample of it.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = rescaled(points)
    points -= points[0].copy()  # A large common offset would cancel in float32.
    sample = points[rng.permutation(len(points))[: max(FITTED_ON, 4 * count)]]
    count = min(count, len(points))
    # scikit-learn's own k-means++ passes over all points for each centre, and takes longer than the rest.
    seeds = far_at_random(Embedding.of_features(sample), 0, count, rng, lambda *_: None)
    model = KMeans(count, init=sample[seeds], n_init=1, max_iter=ITERATIONS)
    # With several threads the centres depend on the order in which the threads finish.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        clusters = model.fit(sample).predict(points)
    points -= model.cluster_centers_[clusters]
    return clusters, np.einsum("ij,ij->i", points, points)
