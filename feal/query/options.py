"""A strategy's options are its keyword parameters, and their annotations say which values are allowed."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any, Literal, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from feal.errors import InputError, did_you_mean

Count = Annotated[int, Field(ge=1)]
ModelChoice = Literal["global", "local", "both"]

RESERVED = ("strategy", "pool", "budget", "rng", "seed")
STRICT = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def models(model: ModelChoice) -> tuple[str, ...]:
    return ("global", "local") if model == "both" else (model,)


def parameters(name: str, function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """List the parameters that follow `(pool, budget, rng)`."""
    signature = inspect.signature(function)
    try:
        taken = signature.bind_partial(None, None, None).arguments
    except TypeError:
        raise InputError(f"'{name}' should take (pool, budget, rng), but takes {signature}.") from None
    return {k: p for k, p in signature.parameters.items() if k not in taken and p.kind != p.VAR_POSITIONAL}


def settle(name: str, function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, checked and completed by the defaults."""
    accepted = parameters(name, function)
    named = {key: parameter for key, parameter in accepted.items() if parameter.kind != parameter.VAR_KEYWORD}
    settled = {key: p.default for key, p in named.items() if p.default is not p.empty}
    for key, value in options.items():
        if key in RESERVED:
            raise InputError(f"'{key}' cannot be an option of '{name}': it is set for every strategy alike.")
        if key not in named and len(named) == len(accepted):
            hint = did_you_mean(key, named) if named else "It takes none."
            raise InputError(f"The strategy '{name}' has no option '{key}'. {hint}")
        try:
            settled[key] = as_annotated(value, function, named[key]) if key in named else value
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Input ")
            raise InputError(f"The option '{key}' of '{name}' {reason}, but is {value!r}.") from None
    if missing := [key for key in named if key not in settled]:
        raise InputError(f"The strategy '{name}' needs a value for its option '{missing[0]}'.")
    return settled


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    # Resolved one at a time, because a postponed annotation may name what only a type checker imports.
    alone = SimpleNamespace(__annotations__={"option": parameter.annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(alone, names, include_extras=True)["option"]
    except (NameError, AttributeError):
        return Any


def as_annotated(value: Any, function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Give the value as this parameter of the function takes it, or raise pydantic's `ValidationError`."""
    return _validated(value, _annotation(function, parameter))


def _validated(value: Any, annotation: Any) -> Any:
    # Wrapped in a list, because pydantic takes no configuration for a bare dataclass or model.
    adapter: TypeAdapter[list[Any]] = TypeAdapter(list[annotation], config=STRICT)
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return adapter.validate_python([value])[0]
    except ValidationError:
        # An experiment file can only write a tuple as a list, and a path or an enumeration as a string.
        with suppress(ValidationError, PydanticSerializationError):
            return adapter.validate_json(to_json([value]))[0]
        raise
