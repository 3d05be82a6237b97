"""A table of options, such as `train.optimiser_options`, is checked against what it is meant for."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from feal.config import parsing
from feal.config.fields import Section
from feal.errors import InputError

Options = TypeVar("Options", bound=Section)


def of_built_in(kind: type[Options], options: Mapping[str, Any], key: str, subject: str) -> Options:
    """Read the table `key` as the options that a built-in `subject` declares in `kind`."""
    _require_known(options, kind.model_fields, key, subject)
    try:
        return kind.model_validate(dict(options))
    except ValidationError as error:
        raise InputError(f"{key}.{parsing.explain(error, kind)}") from None


def check_for_plugin(
    function: Callable[..., Any], options: Mapping[str, Any], key: str, subject: str, given: Iterable[str]
) -> None:
    """Refuse options that a plug-in does not take. `given` names the arguments that feal itself passes."""
    parameters = list(inspect.signature(function).parameters.values())
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
        given = list(given)
        named = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
        positional = [name for name in named if name not in given][: len(set(given) - set(named))]
        _require_known(options, [name for name in named if name not in given + positional], key, subject)


def _require_known(options: Iterable[str], known: Iterable[str], key: str, subject: str) -> None:
    known = list(known)
    for name in options:
        if name not in known:
            offered = f"Its options: {', '.join(known)}." if known else "It has none."
            raise InputError(
                f"{key}.{name} is no option of {subject}. {offered} To clear them all: --set '{key}={{}}'"
            )
