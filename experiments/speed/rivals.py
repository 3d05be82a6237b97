"""Selection against another library's, and against itself with a larger budget."""

from functools import partial
from statistics import median

import numpy as np
from bench import Bench, show, timed
from sklearn.linear_model import LogisticRegression

import feal
from feal.maths.arrays import Array

CLASSES, LABELLED, REPEATS = 10, 100, 3


def _made_up(size: int, width: int) -> tuple[Array, Array]:
    """Rectified features of overlapping classes. The first `LABELLED` rows count as labelled."""
    rng, labels = np.random.default_rng(0), np.arange(LABELLED + size) % CLASSES
    mixed = rng.normal(size=(CLASSES, 32))[labels] + rng.normal(size=(len(labels), 32))
    features = mixed @ rng.normal(size=(32, width)) / 8 + 0.3 * rng.normal(size=(len(labels), width))
    return np.maximum(features, 0).astype(np.float32), labels


def _ours(name: str, features: Array, labels: Array, budget: int) -> Array:
    """With the same classifier that the other side is given, and its predictions in the time."""
    known, pool = features[:LABELLED], features[LABELLED:]
    p = LogisticRegression(max_iter=200).fit(known, labels[:LABELLED]).predict_proba(pool)
    arrays = {"features": pool, "labelled_features": known, "labels": labels[:LABELLED]}
    return feal.select(name, feal.Pool.from_arrays(p, local_only_alpha=p, evidential=False, **arrays), budget)


def library(bench: Bench) -> None:
    """coreset, badge and typiclust choose 100 of 5,000 × 512, against scikit-activeml."""
    try:
        from skactiveml.classifier import SklearnClassifier
        from skactiveml.pool import Badge, CoreSet, TypiClust
    except ImportError:
        raise feal.InputError("This part needs `pip install scikit-activeml`.") from None

    size, width, budget = bench.size((5000, 512, 100), (200, 16, 5))
    features, labels = _made_up(size, width)
    partly = np.where(np.arange(len(labels)) < LABELLED, labels, np.nan)
    classifier = SklearnClassifier(LogisticRegression(max_iter=200), classes=list(range(CLASSES)))
    theirs = {
        "coreset": partial(CoreSet(random_state=0).query, features, partly),
        "badge": partial(Badge(random_state=0).query, features, partly, classifier),
        "typiclust": partial(TypiClust(random_state=0).query, features, partly),
    }
    for name, query in theirs.items():
        _ours(name, features[: LABELLED + 20], labels, 2)  # Imports.
        slow = timed(partial(query, batch_size=budget))[0]
        fast = median(timed(partial(_ours, name, features, labels, budget))[0] for _ in range(REPEATS))
        show(f"{name}: theirs, ours, times as fast", f"{slow:.2f} s, {fast:.2f} s, {slow / fast:.1f}")


def budget(bench: Bench) -> None:
    """logo chooses from 5,000 × 512, with twice the budget each time."""
    size, width, budgets = bench.size((5000, 512, (100, 200, 400, 800)), (200, 16, (5, 10)))
    features, labels = _made_up(size, width)
    _ours("logo", features, labels, 2)
    times = [
        median(timed(partial(_ours, "logo", features, labels, picks))[0] for _ in range(REPEATS))
        for picks in budgets
    ]
    for picks, time in zip(budgets, times, strict=True):
        show(f"{picks // budgets[0]} times the budget", f"{time:.2f} s, {time / times[0]:.1f} times the time")
