"""TOML text and `--set` words become a tree of settings, and pydantic's errors become plain sentences."""

import copy
import os.path
import re
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from feal.config import objects, plugins
from feal.config.data import BUILT_IN
from feal.config.query import BY_SITE
from feal.errors import InputError, did_you_mean
from feal.text import encoding_of

MAX_FILE_BYTES = 1 << 20
LOCAL_WEIGHTS = "timm:local-dir:"
TABLES_OF_SITES = tuple(f"query.{key}" for key in BY_SITE)
"""A table under one of these keys is one value. It replaces another whole, and its names may hold dots."""
_PLUGIN_KEY = re.compile(
    r"data\.source|model\.(backbone|head)|train\.(loss|aggregation|optimiser)|query\.strategy|metrics\.\d+"
)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        hint = " Data goes after --data." if path.is_dir() else ""
        raise InputError(f"Cannot read the experiment file {path}: {error.strerror}.{hint}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for an experiment file. Data goes after --data.")
    if not (encoding := encoding_of(content)):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Data goes after --data.")
    try:
        return tomllib.loads(text := content.decode(encoding).removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_toml_hint(text)}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be an experiment file.") from None


def _toml_hint(text: str) -> str:
    if set(text) & set("“”‘’"):
        return " Use straight quotes."
    return " Write a path with backslashes in single quotes." if "\\" in text else ""


def parse_value(text: str) -> Any:
    """A TOML value; anything else is taken as a string."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()
    return value if isinstance(value, str | int | float | list | dict) else text.strip()


def split_assignment(word: str, flag: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{flag} takes KEY=VALUE, as in query.budget=25, but got '{word}'.")
    return key.strip(), value


def with_settings(tree: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    tree = copy.deepcopy(tree)
    for key, value in settings.items():
        *tables, name = key.split(".")
        if tables == ["metrics"] and name in map(str, range(len(tree.get("metrics", ())))):
            tree["metrics"][int(name)] = value
            continue
        if len(tables) > 1 and ".".join(tables[:2]) in TABLES_OF_SITES:
            tables, name = tables[:2], key.split(".", 2)[2]
            if isinstance(query := tree.get("query"), dict) and not isinstance(query.get(tables[1]), dict):
                query[tables[1]] = {}
        branch = tree
        for table in tables:
            branch = branch.setdefault(table, {})
            if not isinstance(branch, dict):
                raise InputError(f"Cannot set {key}: {table} is a value, not a table.")
        branch[name] = path_text(value) if isinstance(value, os.PathLike) else value
    return tree


def path_text(path: str | os.PathLike[str]) -> str:
    """`Path("digits")` is a file or a folder, and is written so that it is not taken for the built-in set."""
    text = os.fspath(path)
    return f"./{text}" if text in BUILT_IN and not isinstance(path, str) else text


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and prefix + key not in TABLES_OF_SITES:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def overrides(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`leaves` to lay over other settings. An empty table, as in `query.options = {}`, clears theirs."""
    found: dict[str, Any] = {}
    for name, value in table.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and (value or "." not in key) and key not in TABLES_OF_SITES:
            found |= overrides(value, f"{key}.")
        else:
            found[key] = value
    return found


def settings_in(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Each value by the key that the reference lists it under, so that `query.options` stays one value."""
    found: dict[str, Any] = {}
    for name, value in tree.items():
        found |= (
            {f"{name}.{key}": v for key, v in value.items()} if isinstance(value, dict) else {name: value}
        )
    return found


def flatten(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield `leaves`, with a key for each of `metrics`, from `metrics.0`."""
    for key, value in leaves(tree):
        if key == "metrics" and value and isinstance(value, list):
            yield from ((f"metrics.{place}", entry) for place, entry in enumerate(value))
        else:
            yield key, value


def takes_plugin(key: str) -> bool:
    return bool(_PLUGIN_KEY.fullmatch(key))


def with_references(value: Any, key: str = "") -> Any:
    """A tree of settings, or one key's value, with a reference in place of each Python object."""
    if isinstance(value, dict):
        return {name: with_references(v, f"{key}.{name}".lstrip(".")) for name, v in value.items()}
    if key == "metrics" and isinstance(value, list | tuple):
        return [with_references(entry, f"metrics.{place}") for place, entry in enumerate(value)]
    if takes_plugin(key) and callable(value):
        plugin = objects.Backbone(value) if key == "model.backbone" else value
        return objects.refer(plugin, objects.name_of(value))
    return value


def anchor_paths(tree: dict[str, Any], base: Path) -> dict[str, Any]:
    """Make data paths and plug-in files absolute, so that they mean the same in every process."""
    anchored = {}
    for key, value in flatten(tree):
        if not isinstance(value, str) or objects.is_reference(value):
            continue
        if "\0" in value:
            raise InputError(f"{key} holds a NUL character.")
        if takes_plugin(key) and plugins.is_plugin(value):
            file, function = plugins.split(value)
            anchored[key] = f"{_absolute(str(file), base)}:{function}"
        elif _is_data(key) and value not in BUILT_IN:
            if not value.strip():
                raise InputError(
                    f'{key} is empty. Give a path or a built-in name, or "." for the folder itself.'
                )
            anchored[key] = str(_absolute(value, base))
    return with_settings(tree, anchored)


def warn_of_namesakes(tree: Mapping[str, Any], file: Path) -> None:
    """A built-in name in an experiment file must not pass for a folder that lies beside the file."""
    for key, value in leaves(tree):
        if _is_data(key) and value in BUILT_IN and (file.parent / value).exists():
            warnings.warn(
                f'{file}: {key} = "{value}" is the built-in set, but {file.parent / value} exists too. '
                f'Write "./{value}" for that one.',
                stacklevel=3,
            )


def without_folders(tree: dict[str, Any]) -> dict[str, Any]:
    """Replace each path by its last name."""
    names = {}
    for key, value in flatten(tree):
        if not isinstance(value, str) or objects.is_reference(value):
            continue
        if key == "model.backbone" and value.startswith(LOCAL_WEIGHTS):
            names[key] = LOCAL_WEIGHTS + Path(value.removeprefix(LOCAL_WEIGHTS)).name
        elif _is_data(key) or (takes_plugin(key) and plugins.is_plugin(value)):
            names[key] = Path(value).name or "data"
    return with_settings(tree, names)


def _is_data(key: str) -> bool:
    return key == "data.source" or key.startswith("data.ood.")


def _absolute(path: str, base: Path) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(path.replace("\\", "/"))))  # noqa: PTH100, PTH111


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """One sentence for each key that is wrong."""
    known = list(_keys(model))
    sentences: dict[str, str] = {}
    for problem in error.errors():
        parts = [str(part) for part in problem["loc"]]
        if problem["type"] == "extra_forbidden":
            key = ".".join(parts)
            sentences[key] = f"Unknown key '{key}'. {_suggest(key, known)}"
            continue
        # A union's errors carry the names of its members after the key.
        key = next((k for n in (2, 1) if (k := ".".join(parts[:n])) in known), "the experiment")
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
        if not parts:
            sentences[key] = reason
        elif problem["type"] == "model_type":
            sentences[key] = f"{key} should be a table, written [{key}]."
        else:
            sentences.setdefault(key, f"{key} {reason}, but is {shown(problem['input'])}.")
    return " ".join(sentences.values())


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")


def _suggest(key: str, known: list[str]) -> str:
    table, _, name = key.rpartition(".")
    if misplaced := [other for other in known if other.rpartition(".")[2] == name]:
        return f"Did you mean '{misplaced[0]}'?"
    siblings = {k.rpartition(".")[2]: k for k in known if k.rpartition(".")[0] == table}
    return did_you_mean(name, siblings).replace("mean '", f"mean '{table}." if table else "mean '")


def shown(value: object) -> str:
    if value is None:
        return "unset"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
