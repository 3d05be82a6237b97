"""How the server combines the sites' models.

A rule is a function `(current, updates, sizes, state, **options) -> weights` over the learnable arrays.
`sizes` are the sites' labelled counts, and `state` is a dict of arrays that lasts for a cycle and is saved
with each checkpoint. Buffers, such as BatchNorm's statistics, are never stepped by an optimiser.
"""

import inspect
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from feal.config import plugins
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Arrays

Rule = Callable[..., Arrays]
Updates = Sequence[Arrays]
Sizes = Sequence[int]
PROXIMAL_WEIGHT = 0.01


def fedavg(current: Arrays, updates: Updates, sizes: Sizes, state: Arrays) -> Arrays:
    total = sum(sizes)
    shares = [(size / total, update) for size, update in zip(sizes, updates, strict=True)]
    return {name: np.asarray(sum(share * update[name] for share, update in shares)) for name in current}


def fedprox(
    current: Arrays, updates: Updates, sizes: Sizes, state: Arrays, mu: float = PROXIMAL_WEIGHT
) -> Arrays:
    """The server only averages; each site adds μ/2·‖w − w_global‖² to its loss."""
    return fedavg(current, updates, sizes, state)


def median(current: Arrays, updates: Updates, sizes: Sizes, state: Arrays) -> Arrays:
    return {name: np.median([update[name] for update in updates], axis=0) for name in current}


def fedavgm(
    current: Arrays, updates: Updates, sizes: Sizes, state: Arrays, rate: float = 1.0, momentum: float = 0.5
) -> Arrays:
    flower = _flower()
    server = flower.serverapp.strategy.FedAvgM(server_learning_rate=rate, server_momentum=momentum)
    server.current_arrays = _record(current)
    server.momentum_vector = [state[name] for name in current] if state else None
    weights = _step(server, 1, fedavg(current, updates, sizes, state))
    state.update(zip(current, server.momentum_vector or (), strict=False))
    return weights


def _adaptive(optimiser: str) -> Rule:
    def rule(
        current: Arrays, updates: Updates, sizes: Sizes, state: Arrays, rate: float = 0.01, tau: float = 1e-3
    ) -> Arrays:
        server = getattr(_flower().serverapp.strategy, optimiser)(eta=rate, tau=tau)
        server.current_arrays = current
        if state:
            server.m_t, server.v_t = ({name: state[f"{kind}/{name}"] for name in current} for kind in "mv")
        step = int(state.get("step", 0)) + 1
        weights = _step(server, step, fedavg(current, updates, sizes, state))
        state["step"] = np.array(step)
        for kind, moments in ("m", server.m_t), ("v", server.v_t):
            state.update({f"{kind}/{name}": np.asarray(moment) for name, moment in moments.items()})
        return weights

    return rule


RULES: dict[str, Rule] = {
    "fedavg": fedavg,
    "fedprox": fedprox,
    "fedavgm": fedavgm,
    "fedadam": _adaptive("FedAdam"),
    "fedyogi": _adaptive("FedYogi"),
    "median": median,
    "scaffold": fedavg,  # Its controls are in `feal.training.scaffold`.
}


class Aggregation:
    """A rule with its options, which are checked here."""

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        if name not in RULES and not plugins.is_plugin(name):
            raise InputError(f"Unknown train.aggregation '{name}'. {did_you_mean(name, RULES)}")
        self.name, self._options, self._rule = name, options, RULES.get(name) or plugins.load(name)
        signature = inspect.signature(self._rule)
        try:
            signature.bind(*"abcd", **options)
        except TypeError as error:
            known = ", ".join(list(signature.parameters)[4:]) or "none"
            raise InputError(f"train.aggregation '{name}' {error}. Its options: {known}.") from None
        for key, value in options.items() if name in RULES else ():
            if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
                raise InputError(
                    f"train.aggregation_options.{key} should be a number of at least 0, not {value!r}."
                )

    @property
    def has_controls(self) -> bool:
        return self.name == "scaffold"

    @property
    def proximal_weight(self) -> float:
        return float(self._options.get("mu", PROXIMAL_WEIGHT)) if self._rule is fedprox else 0.0

    def __call__(
        self, current: Arrays, updates: Updates, sizes: Sizes, state: Arrays, learnable: Collection[str]
    ) -> Arrays:
        """The next global model. Every array keeps its type, so BatchNorm's counter stays an integer."""
        parameters = {name: array for name, array in current.items() if name in learnable}
        buffers = {name: array for name, array in current.items() if name not in learnable}
        learnt = [{name: update[name] for name in parameters} for update in updates]
        stepped = self._rule(parameters, learnt, sizes, state, **self._options)
        if not isinstance(stepped, dict) or _shapes(stepped) != _shapes(parameters):
            raise InputError(
                f"{self.name} should return a dict of arrays with the names and shapes of `current`."
            )
        merged = stepped | (median if self._rule is median else fedavg)(buffers, updates, sizes, {})
        return {
            name: np.asarray(merged[name] if old.dtype.kind == "f" else np.rint(merged[name]), old.dtype)
            for name, old in current.items()
        }


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(array) for name, array in arrays.items()}


def _flower() -> Any:
    """Imported on demand: it is slow to load, and plain averaging does without it."""
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
    import flwr.app
    import flwr.serverapp.strategy

    return flwr


def _record(arrays: Arrays) -> Any:
    app = _flower().app
    return app.ArrayRecord({name: app.Array(np.asarray(array)) for name, array in arrays.items()})


def _step(server: Any, step: int, average: Arrays) -> Arrays:
    """Hand the sites' average to one of Flower's server optimisers as if one client had sent it."""
    app = _flower().app
    content = app.RecordDict({"arrays": _record(average), "metrics": app.MetricRecord({"num-examples": 1})})
    metadata = app.Metadata(0, "", 0, 0, "", "", 0, 1, "train")
    log = logging.getLogger("flwr")
    log.addFilter(_is_warning)  # It would report "1 result" in every round.
    try:
        arrays, _ = server.aggregate_train(step, [app.Message(content=content, metadata=metadata)])
    finally:
        log.removeFilter(_is_warning)
    return {name: array.numpy() for name, array in arrays.items()}


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING
