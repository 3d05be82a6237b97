"""A `[methods.NAME]` table is a named set of settings, which is laid over the rest of the experiment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feal.config import parsing
from feal.errors import InputError

_SHARED = {
    "seed": "Methods are paired by seed, so set it once for all",
    "data.source": "Give each data set its own --data",
    "preset": "Copy the keys that `feal presets NAME` prints",
    "methods": "A method holds no others",
}


def read(methods: object, base: Path) -> dict[str, dict[str, Any]]:
    """Each method as dotted keys, with references for its objects and with its paths taken from `base`."""
    if not isinstance(methods, Mapping):
        raise InputError("methods should hold a table for each method, written [methods.NAME].")
    return {name: _settings(name, table, base) for name, table in methods.items()}


def _settings(name: object, table: object, base: Path) -> dict[str, Any]:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A method's name should be some text, but is {parsing.shown(name)}.")
    if not isinstance(table, Mapping):
        raise InputError(f"The method '{name}' should be a table of settings, written [methods.NAME].")
    tree = parsing.with_settings({}, parsing.with_references(parsing.overrides(table)))
    settings = parsing.overrides(parsing.anchor_paths(tree, base))
    for key in settings:
        if remedy := _SHARED.get(key) or _SHARED.get(key.partition(".")[0]):
            raise InputError(f"The method '{name}' cannot set {key}. {remedy}.")
    return settings


def changed(methods: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Apply those of `settings` that read `methods`, `methods.NAME` or `methods.NAME.KEY`."""
    found = dict(methods)
    for key, value in settings.items():
        if key == "methods":
            found = read(value, Path.cwd())
        elif is_key(key):
            rest = key.removeprefix("methods.")
            # A name may itself hold a dot.
            known = [name for name in found if f"{rest}.".startswith(f"{name}.")]
            name = max(known, key=len, default=rest.partition(".")[0])
            setting = rest[len(name) + 1 :]
            found |= read({name: found.get(name, {}) | {setting: value} if setting else value}, Path.cwd())
    return found


def is_key(key: str) -> bool:
    return key.partition(".")[0] == "methods"
