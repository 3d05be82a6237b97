"""Federated evidential active learning.

The names in `__all__`, `feal.nn` and `feal.testing` are the public interface. Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feal.api.prediction import Model, load
    from feal.api.result import Result
    from feal.api.runs import compare, run
    from feal.config import Experiment
    from feal.errors import FealError, InputError, WaitingForLabels
    from feal.query import Pool, select, strategy

__all__ = [
    "Experiment",
    "FealError",
    "InputError",
    "Model",
    "Pool",
    "Result",
    "WaitingForLabels",
    "compare",
    "load",
    "run",
    "select",
    "strategy",
]

# Imported on first use, so that `feal --help` and `feal.select` do without torch.
_HOMES = {
    "api.result": ("Result",),
    "api.runs": ("compare", "run"),
    "config": ("Experiment",),
    "errors": ("FealError", "InputError", "WaitingForLabels"),
    "api.prediction": ("Model", "load"),
    "query": ("Pool", "select", "strategy"),
}
_MODULES = ("nn", "testing")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"feal.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"feal.{module}"), name)
    raise AttributeError(f"module 'feal' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
