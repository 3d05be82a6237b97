"""The contract that every query strategy must keep, as one check to call from a test."""

import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feal.errors import InputError
from feal.maths.arrays import Array
from feal.maths.seeding import generator
from feal.query import Pool, Strategy, resolve, select
from feal.query.contract import Function
from feal.query.precomputed import MODELS

__all__ = ["check_strategy"]

LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class _Case:
    """A simulated site, which serves as its own pool's source."""

    name: str
    size: int = 40
    budget: int = 7
    classes: int = 3
    labels: tuple[int, ...] = (0, 1, 2, 0, 1, 0, 0, 2)
    distinct: int | None = None
    """The number of different samples; None: all differ."""
    evidence: float = 20.0
    feature_scale: float = 1.0
    evidential: bool = True
    pixels: tuple[int, ...] = ()

    def pool(self) -> Pool:
        counts = np.bincount(np.array(self.labels, int), minlength=self.classes)
        return Pool(
            self,
            size=self.size,
            classes=self.classes,
            labels=None if self.pixels else np.array(self.labels, int),
            labelled=len(self.labels),
            federation_counts=2 * counts,
            evidential=self.evidential,
            segmentation=bool(self.pixels),
        )

    def outputs(self, model: str, labelled: bool) -> Iterator[tuple[Array, Array]]:
        alpha = self.evidence ** self._draw(model, labelled, "alpha", self.classes, *self.pixels)
        alpha = alpha if self.evidential else alpha / alpha.sum(axis=1, keepdims=True)
        features = self.feature_scale * self._draw(model, labelled, "features", 5)
        for start in range(0, len(alpha), 16):
            yield (
                alpha[start : start + 16].astype(np.float32),
                features[start : start + 16].astype(np.float32),
            )

    def dropout_probabilities(self, model: str, passes: int) -> Iterator[Array]:
        alpha = self.evidence ** self._draw(model, False, "dropout", passes, self.classes, *self.pixels)
        yield (alpha / alpha.sum(axis=2, keepdims=True)).astype(np.float32).swapaxes(0, 1)

    def gradient_norms(self, model: str) -> Array:
        return self._draw(model, False, "gradients")

    def _draw(self, model: str, labelled: bool, purpose: str, *shape: int) -> Array:
        count = len(self.labels) if labelled else self.size
        values = generator(MODELS.index(model), labelled, purpose).random((self.distinct or count, *shape))
        return values[np.arange(count) % len(values)]


TIES = _Case("every output equal, as from a dead model", distinct=1, evidence=1, feature_scale=0)
CASES = (
    _Case("an ordinary pool"),
    _Case("12 samples at 3 distinct points", size=12, distinct=3),
    _Case("a budget above the pool", size=5),
    _Case("a pool of one", size=1),
    _Case("a used-up pool", size=0),
    _Case("a budget of one", budget=1),
    _Case("α up to the largest float32", evidence=LARGEST),
    _Case("huge features", feature_scale=1e30),
    _Case("nothing labelled", labels=()),
    _Case("one label", labels=(1,)),
    _Case("one class labelled", labels=(2, 2, 2)),
    _Case("two classes", classes=2, labels=(0, 1, 1)),
    _Case("100 classes, most without a label", classes=100),
    TIES,
)


def check_strategy(strategy: str | Strategy | Function, **options: Any) -> None:
    """Raise an AssertionError that names the first pool on which the strategy breaks the contract.

    On each pool it must return `min(budget, len(pool))` distinct indices without a warning, depend on nothing
    but the pool and `rng`, and let `rng` break ties. Heads and tasks that it refuses are left out.
    """
    found = resolve(strategy)
    for evidential, pixels in _settings(found, options):
        setting = f"{'an evidential' if evidential else 'a softmax'} head{', segmentation' if pixels else ''}"
        for case in CASES:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("error", RuntimeWarning)
                    warnings.simplefilter("error", UserWarning)
                    _check(found, replace(case, evidential=evidential, pixels=pixels), options, case is TIES)
            except Exception as error:
                message = f"'{found.name}' fails on {case.name} ({setting}). {type(error).__name__}: {error}"
                if pixels and case is CASES[0]:
                    message += " If it is not for masks, declare @feal.strategy(segmentation=False)."
                raise AssertionError(message) from error


def _settings(strategy: Strategy, options: dict[str, Any]) -> list[tuple[bool, tuple[int, ...]]]:
    suitable: list[tuple[bool, tuple[int, ...]]] = []
    refusals = []
    for pixels in (), (6, 5):
        for evidential in True, False:
            try:
                strategy.check(options, segmentation=bool(pixels), evidential=evidential, dropout=True)
                suitable.append((evidential, pixels))
            except InputError as refusal:
                refusals.append(refusal)
    if not suitable:
        raise refusals[0]
    return suitable


def _check(strategy: Strategy, case: _Case, options: dict[str, Any], tied: bool) -> None:
    def choice(seed: int) -> list[int]:
        return list(select(strategy, case.pool(), case.budget, seed, **options))

    # The first call may import libraries, and some of them draw random numbers as they load.
    first, before = choice(0), _global_random_state()
    if choice(0) != first or _global_random_state() != before:
        raise AssertionError("It draws from something other than rng, or keeps state between calls.")
    if tied and len({frozenset(choice(seed)) for seed in range(4)}) == 1:
        raise AssertionError("It chooses the same samples for every seed. Break ties with rng.")
    priority = strategy.priority(case.pool())
    if priority.shape != (case.size,) or not ((priority >= 0) & (priority <= 1)).all():
        raise AssertionError("Its priority should be a number from 0 to 1 for each sample.")
    if strategy.statistic and not np.isfinite(strategy.statistic(case.pool())):
        raise AssertionError("Its statistic is not finite.")


def _global_random_state() -> tuple[object, str]:
    state = np.random.get_state(legacy=False)["state"]
    return random.getstate(), f"{state['key'].tobytes().hex()} {state['pos']}"
