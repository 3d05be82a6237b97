"""The values of `--strategies`, `--methods`, `--vary` and `--data` are parsed here."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feal.config import Experiment, methods, objects, parsing
from feal.errors import InputError
from feal.storage import records, store

_TOKEN = re.compile(r"""(?<![^\s,=(\[{])(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)
_NOT_VARIED = {"seed": "--seeds", "query.strategy": "--strategies", "query": "a key such as query.budget"}
DEFAULT_STRATEGIES = "feal,random"

Strategies = str | Iterable[str | objects.Plugin]
Methods = str | Iterable[str] | Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Contender:
    """A method, or a strategy with the options that were written in brackets after it."""

    label: str
    settings: dict[str, Any]
    is_method: bool

    def references(self) -> list[str]:
        """The references to Python objects among its settings."""
        values = (value for _, value in parsing.flatten(self.settings))
        return [value for value in values if isinstance(value, str) and objects.is_reference(value)]


def contenders(
    experiment: Experiment, strategies: Strategies | None, named: Methods | None
) -> list[Contender]:
    """Where nothing is named, the contenders are the experiment's methods, or else the default."""
    if strategies is None and named is None:
        strategies, named = (
            (None, list(experiment.methods)) if experiment.methods else (DEFAULT_STRATEGIES, None)
        )
    found = _methods(experiment, named or []) + _strategies([] if strategies is None else strategies)
    if not found:
        raise InputError("There is no strategy to compare. Name at least one.")
    if any(contender.label.casefold() == records.CEILING for contender in found):
        raise InputError(f"'{records.CEILING}' is the name of --ceiling's trials. Rename that method.")
    # Names that differ in case alone would share a folder on Windows and macOS.
    if twice := _repeated([store.folder_name(contender.label).casefold() for contender in found]):
        name = next(c.label for c in found if store.folder_name(c.label).casefold() == twice)
        raise InputError(f"Two of the methods and strategies are named '{name}'. Remove or rename one.")
    return found


def _strategies(strategies: Strategies) -> list[Contender]:
    """Read the words of `--strategies`, or a list of such words and of functions."""
    found, names = [], Counter[str]()
    for given in _items(strategies, "--strategies") if isinstance(strategies, str) else strategies:
        if isinstance(given, str):
            found.append(_contender(given))
        elif callable(given):
            # Lambdas share a name, and so do the closures of one function.
            names.update([name := objects.name_of(given)])
            numbered = f"{name}-{names[name]}" if names[name] > 1 else name
            found.append(_with_options(objects.refer(given, numbered), {}))
        else:
            raise InputError(f"A strategy should be a name or a function, but is {parsing.shown(given)}.")
    if twice := _repeated([contender.label for contender in found]):
        raise InputError(f"--strategies names '{twice}' twice. Remove one, or rename a plug-in's file.")
    return found


def _methods(experiment: Experiment, given: Methods) -> list[Contender]:
    if isinstance(given, Mapping):
        experiment, given = experiment.updated({"methods": given}), list(given)
    elif isinstance(given, str):
        given = [given] if given in experiment.methods else map(_unquoted, _items(given, "--methods"))
    return [Contender(name, _refreshed(experiment.method(name)), is_method=True) for name in map(str, given)]


def _refreshed(value: Any) -> Any:
    """A notebook may have changed a variable that an object uses, since the experiment was made."""
    if isinstance(value, dict):
        return {key: _refreshed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_refreshed(item) for item in value]
    return objects.refreshed(value) if isinstance(value, str) and objects.is_reference(value) else value


def _unquoted(word: str) -> str:
    return str(parsing.parse_value(word)) if word[0] in "\"'" else word


def data_sets(sources: list[str]) -> dict[str, str]:
    """Name each data set by the end of its absolute path, with as much of it as tells them apart."""
    if twice := _repeated(sources):
        raise InputError(f"--data names {twice} twice. Remove one.")
    paths = [Path(source) for source in sources]
    names = [path.stem for path in paths]
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [
            Path(*path.parts[-depth:]).as_posix() if names.count(name) > 1 else name
            for name, path in zip(names, paths, strict=True)
        ]
    return dict(zip(names, sources, strict=True))


def variations(words: list[str]) -> dict[str, list[str]]:
    """Each key's values, spelled as they are in the results."""
    found: dict[str, list[str]] = {}
    for word in words:
        key, text = parsing.split_assignment(word, "--vary")
        if key in _NOT_VARIED:
            raise InputError(f"--vary cannot change {key}. Use {_NOT_VARIED[key]}.")
        if methods.is_key(key):
            raise InputError(f"--vary cannot change {key}. Vary the key itself, or add another method.")
        if key in found:
            raise InputError(f"--vary names {key} twice. List its values together, as in {key}=V1,V2.")
        found[key] = [written(parsing.parse_value(item)) for item in _items(text, f"--vary {key}")]
        if twice := _repeated(found[key]):
            raise InputError(f"--vary {key} has the value {twice} twice. Remove one.")
    return found


def as_words(vary: Mapping[str, Iterable[Any]]) -> list[str]:
    """The words of `--vary` that give each key these values."""
    words = []
    for key, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"vary['{key}'] should be a list of values, but is {parsing.shown(values)}.")
        plain = (v.item() if isinstance(v, np.generic) else parsing.with_references(v, key) for v in values)
        words.append(f"{key}={','.join(map(_toml, plain))}")
    return words


def written(value: Any) -> str:
    """One spelling for each value, from which `parse_value` gives it back."""
    return value if isinstance(value, str) and value and parsing.parse_value(value) == value else _toml(value)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in sorted(value.items())) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False, default=str)


def _contender(word: str) -> Contender:
    if not (match := re.fullmatch(r"(.*?[\w-]) ?\((.*)\)", word, re.DOTALL)):
        return _with_options(word, {})
    name, inside = match.groups()
    flag = f"The option of {name} in --strategies"
    pairs = [parsing.split_assignment(item, flag) for item in _items(inside, flag)] if inside.strip() else []
    if twice := _repeated([key for key, _ in pairs]):
        raise InputError(f"--strategies gives {name} the option '{twice}' twice. Remove one.")
    return _with_options(name, {key: parsing.parse_value(value) for key, value in pairs})


def _with_options(strategy: str, options: dict[str, Any]) -> Contender:
    brackets = ", ".join(f"{key}={written(value)}" for key, value in sorted(options.items()))
    label = records.strategy_label(strategy) + (f"({brackets})" if brackets else "")
    settings = {f"query.options.{key}": value for key, value in options.items()}
    return Contender(label, {"query.strategy": strategy} | settings, is_method=False)


def _items(text: str, flag: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    if depth:
        raise InputError(f"{flag} has a bracket without its partner in '{text}'.")
    if not all(item.strip() for item in items):
        raise InputError(f"{flag} takes values with commas between them, but one is empty in '{text}'.")
    return [item.strip() for item in items]


def _repeated(names: list[str]) -> str | None:
    return next((name for index, name in enumerate(names) if name in names[:index]), None)
