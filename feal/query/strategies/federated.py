"""Strategies that play a site's own model against the federation's: LoGo, KAFAL and FairFAL."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import log_softmax

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.maths.dirichlet import least_confidence
from feal.query.contract import strategy
from feal.query.embedding import Embedding, farthest_first, k_means, residuals
from feal.query.neighbours import unit
from feal.query.options import Count
from feal.query.pool import Pool
from feal.query.ranking import in_turns, ranked


@strategy(needs="global and local-only models; features", paper="Kim et al., CVPR 2023")
def logo(pool: Pool, budget: int, rng: np.random.Generator) -> Array:
    """The global model's most uncertain sample in each cluster of the local-only model's gradients."""
    doubt = pool.score(least_confidence, "local-only")
    weights = (doubt / (doubt.max() or 1)).astype(np.float32)
    clusters, _ = k_means(weights[:, None] * pool.features("local-only"), budget, rng)
    return in_turns(ranked(pool.score(dirichlet.entropy, "global"), rng), clusters)[:budget]


@strategy(needs="global and local models; labels", paper="Cao et al., ICCV 2023", segmentation=False)
def kafal(
    pool: Pool, budget: int, rng: np.random.Generator, *, power: Annotated[float, Field(ge=0, le=100)] = 1.0
) -> Array:
    """Where the local and global models disagree most, on the classes that the site knows best."""
    counts = pool.class_counts if pool.labelled else np.ones(pool.alpha().shape[1])
    present = counts > 0

    def specialised(alpha: Array) -> Array:
        log_p = np.log(np.maximum(dirichlet.mean(alpha)[:, present], np.finfo(np.float64).tiny))
        return np.asarray(log_softmax(log_p + power * np.log(counts[present]), axis=1))

    def symmetric_kl(local_alpha: Array, global_alpha: Array) -> Array:
        a, b = specialised(local_alpha), specialised(global_alpha)
        return np.asarray(0.5 * ((np.exp(a) - np.exp(b)) * (a - b)).sum(axis=1))

    return ranked(pool.score(symmetric_kl, "local", "global"), rng)[:budget]


def _class_means(values: Array, labels: Array) -> Array:
    """One row for each class that is present."""
    return np.stack([values[labels == c].mean(axis=0, dtype=np.float64) for c in np.unique(labels)])


def _balanced_prediction(pool: Pool, model: str) -> Array:
    """π: the mean prediction on the labelled samples, were every class oversampled to the same size."""
    return np.asarray(_class_means(pool.probabilities(model, labelled=True), pool.labels).mean(axis=0))


def global_balance(pool: Pool) -> float:
    """γ: from 0, where the global model ignores one of the site's classes, to 1, where it favours none."""
    if not pool.labelled:
        return 1.0
    shares = _balanced_prediction(pool, "global")[np.unique(pool.labels)]
    return float(shares.min() / shares.max()) if shares.max() else 1.0


@strategy(
    needs="global and local-only models, also on the labelled samples; features; labels",
    paper="Zong and Huang, CVPR 2026",
    segmentation=False,
    statistic=global_balance,
)
def fairfal(
    pool: Pool,
    budget: int,
    rng: np.random.Generator,
    *,
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.75,
    shortlist: Count = 4,
) -> Array:
    """An equal share for each class, of uncertain and varied samples, by the model that suits the skew."""
    balance = global_balance(pool) if pool.statistic is None else pool.statistic
    judge = "global" if 1 - (_divergence(pool) + balance) / 2 > threshold else "local-only"
    embedder = "global" if balance < 0.5 else "local-only"

    buckets = _buckets(pool)
    by_entropy = ranked(pool.score(dirichlet.entropy, judge), rng)
    largest_first = np.lexsort((buckets, -np.bincount(buckets)[buckets]))
    turns = buckets[in_turns(largest_first, buckets)[:budget]]

    chosen = np.empty(budget, np.int64)
    for label, quota in zip(*np.unique(turns, return_counts=True), strict=True):
        listed = by_entropy[buckets[by_entropy] == label][: shortlist * int(quota)]
        members = pool.labels == label
        errors = [
            residuals(pool.probabilities(embedder)[listed]),
            residuals(pool.probabilities(embedder, labelled=True)[members], pool.labels[members]),
        ]
        features = [pool.features("global")[listed], pool.features("global", labelled=True)[members]]
        points = Embedding.of_gradients([np.vstack(errors)], [np.vstack(features)])
        picks = farthest_first(points[: len(listed)], points[len(listed) :], quota, rng, lambda *_: None)
        chosen[turns == label] = listed[picks]
        pool.progress(int(np.sum(turns <= label)), budget)
    return chosen


def _divergence(pool: Pool) -> float:
    """d: how far apart the global and local-only models' balanced predictions are."""
    if not pool.labelled:
        return 0.0
    ours, theirs = _balanced_prediction(pool, "local-only"), _balanced_prediction(pool, "global")
    return float(np.mean(np.abs(theirs - ours) / np.maximum(theirs + ours, np.finfo(np.float64).tiny)))


def _buckets(pool: Pool) -> Array:
    """For each sample, the labelled class with the most similar prototype. Without labels, all are alike."""
    if not pool.labelled:
        return np.zeros(len(pool), np.int64)
    prototypes = unit(_class_means(unit(pool.features("global", labelled=True)), pool.labels))
    return np.asarray(np.unique(pool.labels)[(unit(pool.features("global")) @ prototypes.T).argmax(axis=1)])
