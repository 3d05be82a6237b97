"""A table of options, such as `train.optimiser_options`, is checked against what it is meant for."""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from feal.config import parsing, plugins
from feal.config.fields import Section
from feal.errors import InputError
from feal.query.options import as_annotated

Options = TypeVar("Options", bound=Section)


def of_built_in(kind: type[Options], options: Mapping[str, Any], key: str, subject: str) -> Options:
    """Read the table `key` as the options that a built-in `subject` declares in `kind`."""
    _require_known(options, kind.model_fields, key, subject)
    try:
        return kind.model_validate(dict(options))
    except ValidationError as error:
        raise InputError(f"{key}.{parsing.explain(error, kind)}") from None


def bound(
    reference: str, options: Mapping[str, Any], key: str, positional: int, named: Container[str] = ()
) -> Callable[..., Any]:
    """Load a plug-in and give it its options. Feal itself passes the first arguments, and those `named`.

    An option is checked against its annotation, as a strategy's is.
    """
    function = plugins.load(reference)
    if not options:
        return function
    parameters = inspect.signature(function).parameters
    kinds = {name: parameter.kind for name, parameter in parameters.items()}
    if inspect.Parameter.VAR_KEYWORD not in kinds.values():
        open_to_us = [name for name, kind in kinds.items() if kind is not inspect.Parameter.VAR_POSITIONAL]
        known = [name for name in open_to_us[positional:] if name not in named]
        _require_known(options, known, key, plugins.name_in(reference))
    checked = dict(options)
    for name in options.keys() & parameters.keys():
        try:
            checked[name] = as_annotated(options[name], function, parameters[name])
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Input ")
            raise InputError(f"{key}.{name} {reason}, but is {parsing.shown(options[name])}.") from None
    return partial(function, **checked)


def _require_known(options: Iterable[str], known: Iterable[str], key: str, subject: str) -> None:
    known = list(known)
    for name in options:
        if name not in known:
            offered = f"Its options: {', '.join(known)}." if known else "It has none."
            raise InputError(
                f"{key}.{name} is no option of {subject}. {offered} To clear them all: --set '{key}={{}}'"
            )
