"""Every query strategy must keep one contract, which a test checks with `check_strategy`."""

import random
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from feal.errors import InputError
from feal.query import Epoch, Pool, Strategy, resolve, select
from feal.query.contract import Function
from feal.query.synthetic_pool import SyntheticPool

__all__ = ["check_strategy"]

LARGEST = float(np.finfo(np.float32).max)


TIES = SyntheticPool("every output equal, as from a dead model", distinct=1, evidence=1, feature_scale=0)
CASES = (
    SyntheticPool("an ordinary pool"),
    SyntheticPool("12 samples at 3 distinct points", size=12, distinct=3),
    SyntheticPool("a budget above the pool", size=5),
    SyntheticPool("a pool of one", size=1),
    SyntheticPool("a used-up pool", size=0),
    SyntheticPool("a budget of one", budget=1),
    SyntheticPool("α up to the largest float32", evidence=LARGEST),
    SyntheticPool("huge features", feature_scale=1e30),
    SyntheticPool("nothing labelled", labels=()),
    SyntheticPool("one label", labels=(1,)),
    SyntheticPool("one class labelled", labels=(2, 2, 2)),
    SyntheticPool("an open set, with samples answered as unknown", unknown=4),
    SyntheticPool("nothing but unknown samples answered", labels=(), unknown=4),
    SyntheticPool("two classes", classes=2, labels=(0, 1, 1)),
    SyntheticPool("100 classes, most without a label", classes=100),
    TIES,
)


def check_strategy(strategy: str | Strategy | Function, **options: Any) -> None:
    """Raise an AssertionError that names the first pool on which the strategy breaks the contract.

    On each pool it must return `min(budget, len(pool))` distinct indices without a warning, depend on nothing
    but the pool and `rng`, and let `rng` break ties. Heads and tasks that it refuses are left out. A strategy
    with `after_epoch` is tried before and after a few epochs, and must leave a memory that can be stored.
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


def _check(strategy: Strategy, case: SyntheticPool, options: dict[str, Any], tied: bool) -> None:
    def choice(seed: int, epochs: int = 3) -> list[int]:
        pool = _after_training(strategy, case, epochs)
        chosen = list(select(strategy, pool, case.budget, seed, **options))
        strategy.memory_of(pool)
        return chosen

    if strategy.after_epoch:
        choice(0, epochs=0)  # A site may sit out every round of a cycle.

    # The first call may import libraries, and some of them draw random numbers as they load.
    first, before = choice(0), _global_random_state()
    if choice(0) != first or _global_random_state() != before:
        raise AssertionError("It draws from something other than rng, or keeps state between calls.")
    if tied and len({frozenset(choice(seed)) for seed in range(4)}) == 1:
        raise AssertionError("It chooses the same samples for every seed. Break ties with rng.")
    priority = strategy.priority(_after_training(strategy, case, 3))
    if priority.shape != (case.size,) or not ((priority >= 0) & (priority <= 1)).all():
        raise AssertionError("Its priority should be a number from 0 to 1 for each sample.")
    if strategy.statistic and not np.isfinite(strategy.statistic(case.pool())):
        raise AssertionError("Its statistic is not finite.")
    if strategy.sums and (case.size or case.labels):
        shapes = [
            {n: a.shape for n, a in strategy.sums_of(c.pool()).items()}
            for c in (case, replace(case, size=53))
        ]
        if shapes[0] != shapes[1]:
            raise AssertionError("The shapes of its sums depend on the number of samples.")


def _after_training(strategy: Strategy, case: SyntheticPool, epochs: int) -> Pool:
    """Make the case's pool, with the memory that so many epochs leave. Ties stay ties in each of them."""
    pool = case.pool()
    for number in range(1, epochs + 1) if strategy.after_epoch and case.size else ():
        during = replace(case, variant=("epoch", number)).pool()
        during.memory, during.site_memory = pool.memory, pool.site_memory
        assert strategy.after_epoch
        strategy.after_epoch(during, Epoch(1, 1, number))
        pool.memory, pool.site_memory = strategy.memory_of(during)
    return pool


def _global_random_state() -> tuple[object, str]:
    state = np.random.get_state(legacy=False)["state"]
    return random.getstate(), f"{state['key'].tobytes().hex()} {state['pos']}"
