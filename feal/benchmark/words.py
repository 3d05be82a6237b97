"""The values of `--strategies` and `--vary`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feal.config import objects, parsing
from feal.errors import InputError
from feal.storage import records

_TOKEN = re.compile(r"""(?<![^\s,=(\[{])(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)
_NOT_VARIED = {"seed": "--seeds", "query.strategy": "--strategies", "query": "a key such as query.budget"}


@dataclass(frozen=True)
class Contender:
    """A strategy, and the options that were written in brackets after it."""

    strategy: str
    options: dict[str, Any]

    @property
    def label(self) -> str:
        options = ", ".join(f"{key}={written(value)}" for key, value in sorted(self.options.items()))
        return records.strategy_label(self.strategy) + (f"({options})" if options else "")


def contenders(strategies: str | Iterable[str | objects.Plugin]) -> list[Contender]:
    """From the words of `--strategies`, or from a list of such words and of functions."""
    found, names = [], Counter[str]()
    for given in _items(strategies, "--strategies") if isinstance(strategies, str) else strategies:
        if isinstance(given, str):
            found.append(_contender(given))
        elif callable(given):
            # Lambdas share a name, and so do the closures of one function.
            names.update([name := objects.name_of(given)])
            numbered = f"{name}-{names[name]}" if names[name] > 1 else name
            found.append(Contender(objects.refer(given, numbered), {}))
        else:
            raise InputError(f"A strategy should be a name or a function, but is {parsing.shown(given)}.")
    if not found:
        raise InputError("There is no strategy to compare. Name at least one.")
    if twice := _repeated([contender.label for contender in found]):
        raise InputError(f"--strategies names '{twice}' twice. Remove one, or rename a plug-in's file.")
    return found


def variations(words: list[str]) -> dict[str, list[str]]:
    """Each key's values, spelled as they are in the results."""
    found: dict[str, list[str]] = {}
    for word in words:
        key, text = parsing.split_assignment(word, "--vary")
        if key in _NOT_VARIED:
            raise InputError(f"--vary cannot change {key}. Use {_NOT_VARIED[key]}.")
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
        return Contender(word, {})
    name, inside = match.groups()
    flag = f"The option of {name} in --strategies"
    pairs = [parsing.split_assignment(item, flag) for item in _items(inside, flag)] if inside.strip() else []
    if twice := _repeated([key for key, _ in pairs]):
        raise InputError(f"--strategies gives {name} the option '{twice}' twice. Remove one.")
    return Contender(name, {key: parsing.parse_value(value) for key, value in pairs})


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
