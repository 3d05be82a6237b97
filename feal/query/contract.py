"""A strategy: a function that chooses samples, and what it declares about itself."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from feal.errors import InputError
from feal.maths.arrays import Array, Arrays
from feal.maths.dirichlet import closeness
from feal.query.options import parameters, settle
from feal.query.pool import Pool
from feal.query.precomputed import as_array, numbers

Function = Callable[..., ArrayLike]
Sums = Callable[[Pool], Mapping[str, ArrayLike]]


class Epoch(NamedTuple):
    """Which epoch a site has just finished. All three count from 1."""

    cycle: int
    round: int
    number: int


AfterEpoch = Callable[[Pool, Epoch], object]


@dataclass(frozen=True)
class Setting:
    """What is known before training. `options` includes the defaults."""

    options: Mapping[str, Any]
    segmentation: bool
    evidential: bool
    dropout: bool
    has_gradients: bool
    multilabel: bool = False


def global_closeness(pool: Pool) -> Array:
    return pool.score(closeness, "global")


@dataclass(frozen=True)
class Strategy:
    """A strategy is made by `@strategy`, which describes the fields. Calling it calls the bare function."""

    function: Function
    name: str
    summary: str
    needs: str
    paper: str
    segmentation: bool
    obstacle: Callable[[Setting], str | None] | None
    statistic: Callable[[Pool], float] | None
    priority: Callable[[Pool], Array]
    sums: Sums | None = None
    after_epoch: AfterEpoch | None = None

    def __call__(self, pool: Pool, budget: int, rng: np.random.Generator, **options: Any) -> ArrayLike:
        return self.function(pool, budget, rng, **options)

    @property
    def defaults(self) -> dict[str, Any]:
        """Each option that has a default, and its value."""
        found = parameters(self.name, self.function)
        return {key: p.default for key, p in found.items() if p.default is not p.empty}

    def check(
        self,
        options: Mapping[str, Any],
        *,
        segmentation: bool,
        evidential: bool,
        dropout: bool,
        has_gradients: bool = True,
        multilabel: bool = False,
    ) -> None:
        """Refuse wrong options, and data or a model that the strategy cannot work with."""
        settled = settle(self.name, self.function, options)
        if segmentation and not self.segmentation:
            raise InputError(
                f"The strategy '{self.name}' cannot work on segmentation: it needs one class for each "
                "sample, and a mask has several. Choose another, such as feal or entropy."
            )
        if multilabel and not self.segmentation:
            raise InputError(
                f"The strategy '{self.name}' cannot work on multi-label data: it needs one class for each "
                "sample. Choose another, such as feal or recommended."
            )
        if self.after_epoch and not has_gradients:
            raise InputError(
                f"The strategy '{self.name}' watches the epochs of training, and the analytic head has none. "
                "Choose another head."
            )
        setting = Setting(settled, segmentation, evidential, dropout, has_gradients, multilabel)
        if self.obstacle and (reason := self.obstacle(setting)):
            raise InputError(f"The strategy '{self.name}' {reason}")

    def sums_of(self, pool: Pool) -> Arrays:
        """What one site adds to `pool.sums`."""
        sums = self.sums(pool) if self.sums else {}
        subject = f"The sums of the strategy '{self.name}'"
        if not isinstance(sums, Mapping) or not all(isinstance(name, str) for name in sums):
            raise InputError(f"{subject} should be a dict from names to arrays, not a {type(sums).__name__}.")
        return {
            name: numbers(value, f"{subject}: '{name}'", np.float64).copy() for name, value in sums.items()
        }

    def memory_of(self, pool: Pool) -> tuple[Arrays, Arrays]:
        """Check what the strategy has left in `pool.memory` and `pool.site_memory`, and return both."""
        samples, site = (self._storable(getattr(pool, name), name) for name in ("memory", "site_memory"))
        for name, array in samples.items():
            if array.shape[:1] != (len(pool),):
                raise InputError(
                    f"The strategy '{self.name}' left pool.memory['{name}'] with the shape {array.shape}. It "
                    f"needs a row for each of the {len(pool)} samples. Other arrays go in pool.site_memory."
                )
        return samples, site

    def _storable(self, memory: object, attribute: str) -> Arrays:
        subject = f"The strategy '{self.name}' left pool.{attribute}"
        if not isinstance(memory, Mapping) or not all(isinstance(name, str) for name in memory):
            raise InputError(f"{subject} as something other than a dict from names to arrays.")
        arrays = {}
        for name, value in memory.items():
            with suppress(ValueError, TypeError):
                arrays[name] = as_array(value)
            if name not in arrays or arrays[name].dtype.kind not in "biuf":
                raise InputError(f"{subject}['{name}'] as something other than an array of real numbers.")
        return arrays

    def rehearse_sums(self, pool: Pool) -> Arrays:
        """Compute the sums of a made-up pool, where any failure is the strategy's."""
        try:
            return self.sums_of(pool)
        except InputError:
            raise
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
            raise InputError(
                f"The sums of the strategy '{self.name}' fail on a made-up pool. {said}"
            ) from error

    def choose(self, pool: Pool, budget: int, rng: np.random.Generator, options: Mapping[str, Any]) -> Array:
        """Run the function on a budget that the pool can fill, and hold it to its side of the contract."""
        form = {"segmentation": pool.segmentation, "multilabel": pool.multilabel}
        self.check(options, evidential=pool.evidential, dropout=True, **form)
        if not (budget := min(budget, len(pool))):
            return np.empty(0, np.int64)
        if self.sums and not pool.sums:  # Outside a federation, the pool is the only site.
            pool.sums = self.sums_of(pool)
        result = self.function(pool, budget, rng, **settle(self.name, self.function, options))
        if fault := _fault(result, budget, len(pool)):
            raise InputError(
                f"The strategy '{self.name}' should return {budget} distinct indices from 0 to "
                f"{len(pool) - 1}, but returned {fault}."
            )
        pool.progress(budget, budget)
        return as_array(result).astype(np.int64)


def _fault(result: object, budget: int, size: int) -> str | None:
    try:
        indices = as_array(result)
    except ValueError:
        return "a ragged list"
    if indices.ndim != 1:
        return f"an array of shape {indices.shape}" if indices.ndim else f"a {type(result).__name__}"
    if len(indices) != budget:
        return f"{len(indices)} values"
    if indices.dtype.kind not in "iu":
        return f"values of type {indices.dtype}"
    if (outside := indices[(indices < 0) | (indices >= size)]).size:
        return f"the index {outside[0]}"
    values, counts = np.unique(indices, return_counts=True)
    return f"the index {values[counts.argmax()]} more than once" if counts.max() > 1 else None


def strategy(
    name: str | None = None,
    *,
    needs: str = "",
    paper: str = "",
    segmentation: bool = True,
    obstacle: Callable[[Setting], str | None] | None = None,
    statistic: Callable[[Pool], float] | None = None,
    priority: Callable[[Pool], Array] = global_closeness,
    sums: Sums | None = None,
    after_epoch: AfterEpoch | None = None,
) -> Callable[[Function], Strategy]:
    """Describe a function `(pool, budget, rng, **options) -> indices`. Its docstring gives the summary.

    `segmentation=False` says that it needs one class for each sample, so masks and multi-label data are
    refused before training. `obstacle` refuses any other setting, by returning
    the rest of a sentence that begins with the strategy's name. `statistic` is a number that the sites
    average at the first query, for `pool.statistic`. `priority` rates samples from 0 to 1, alike everywhere.
    `sums` gives named arrays, which the sites add up before every query, for `pool.sums`.
    `after_epoch(pool, epoch)` is called after each of a site's epochs, when "local" is the model in training.
    """
    if callable(name):
        raise InputError("Write the decorator with its parentheses: @strategy().")
    functions: dict[str, Any] = {
        "obstacle": obstacle,
        "statistic": statistic,
        "priority": priority,
        "sums": sums,
        "after_epoch": after_epoch,
    }
    for key, given in functions.items():
        if given is not None and not callable(given):
            raise InputError(f"A strategy's {key} should be a function, but is {given!r}.")

    def declare(function: Function) -> Strategy:
        called = name or str(getattr(function, "__name__", "strategy")).replace("_", "-")
        summary = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())
        return Strategy(function, called, summary, needs, paper, segmentation, **functions)

    return declare
