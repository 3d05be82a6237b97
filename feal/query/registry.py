"""The registry finds a strategy by its name, and `select` runs one."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from numbers import Integral
from typing import Any

import numpy as np

from feal.config import plugins
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.query import contract, strategies
from feal.query.contract import Function, Strategy
from feal.query.pool import Pool
from feal.query.precomputed import MissingArrayError

ENTRY_POINTS = "feal.strategies"
IN_METHODS = ("feal.methods.feal.sampling",)
"""The modules outside `strategies` that hold built-in strategies. They are loaded as plug-ins are."""


def select(
    strategy: str | Strategy | Function, pool: Pool, budget: int, seed: int = 0, **options: Any
) -> Array:
    """`min(budget, len(pool))` distinct indices into the pool, in the order chosen. `seed` breaks ties."""
    found = resolve(strategy)
    if not isinstance(pool, Pool):
        raise InputError(f"pool should come from Pool.from_arrays, but is a {type(pool).__name__}.")
    for name, value in ("budget", budget), ("seed", seed):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 0:
            raise InputError(f"{name} should be a whole number of at least 0, but is {value!r}.")
    try:
        return found.choose(pool, int(budget), np.random.default_rng(seed), options)
    except MissingArrayError as error:
        raise InputError(str(error).replace("The strategy", f"The strategy '{found.name}'", 1)) from None


def resolve(name: str | Strategy | Function) -> Strategy:
    """A built-in strategy, `file.py:function`, one that a package has installed, or a function itself."""
    if not isinstance(name, str):
        return _declared(name)
    if name in built_in():
        return built_in()[name]
    if plugins.is_plugin(name):
        return _declared(plugins.load(name))
    if name in (installed := _installed()):
        return _load(installed[name])
    hint = did_you_mean(name, [*built_in(), *installed])
    if name.endswith(".py"):
        hint = f"Name the function too: {name}:FUNCTION."
    raise InputError(f"There is no strategy '{name}'. {hint}")


def available() -> list[Strategy]:
    """The built-in strategies, then the installed ones. One that fails to load says so in its summary."""
    return [*built_in().values(), *(_load_or_describe(entry) for entry in _installed().values())]


@cache
def built_in() -> dict[str, Strategy]:
    names = [module.name for module in pkgutil.iter_modules(strategies.__path__, f"{strategies.__name__}.")]
    members = [
        member for name in (*names, *IN_METHODS) for member in vars(importlib.import_module(name)).values()
    ]
    found = {member.name: member for member in members if isinstance(member, Strategy)}
    return dict(sorted(found.items()))


def _installed() -> dict[str, EntryPoint]:
    entries = sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name)
    return {entry.name: entry for entry in entries if entry.name not in built_in()}


def _declared(function: object) -> Strategy:
    if not callable(function):
        raise InputError(f"A strategy should be a name or a function, but is {function!r}.")
    return function if isinstance(function, Strategy) else contract.strategy()(function)


def _load(entry: EntryPoint) -> Strategy:
    try:
        return replace(_declared(entry.load()), name=entry.name)
    except Exception as error:
        raise InputError(
            f"The strategy '{entry.name}' failed to load from {entry.value}: {type(error).__name__}: {error}"
        ) from error


def _load_or_describe(entry: EntryPoint) -> Strategy:
    try:
        return _load(entry)
    except InputError as error:
        retry = contract.strategy(entry.name)(lambda *args, **options: _load(entry)(*args, **options))
        return replace(retry, summary=str(error))
