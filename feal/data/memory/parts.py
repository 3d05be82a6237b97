"""This module turns one site's or one split's samples, in any form, into a table or into arrays by role."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from feal.config.data import DataConfig
from feal.data.memory import pil
from feal.data.tables import identifiers, roles
from feal.data.tables.reader import header_key
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays

_FORMS = "Give a DataFrame, a pair (x, y), a data set with a length and items by index, or a dict of those."


@dataclass(frozen=True, eq=False)
class Part:
    """A part holds the samples of one site or split, as a table or as arrays by role."""

    name: str
    """Its name as the caller would write it, such as `data['north']`."""
    frame: pd.DataFrame | None = None
    arrays: Arrays = field(default_factory=dict)
    originals: list[Array] = field(default_factory=list)
    """PIL images before they were given one shape."""
    notes: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)
    """The site and the split that the keys above it gave."""


def part_of(data: Any, name: str, config: DataConfig) -> Part:
    if isinstance(data, pd.DataFrame):
        return _table(data, name)
    is_pair = isinstance(data, tuple) or (isinstance(data, list) and all(hasattr(v, "shape") for v in data))
    if is_pair and len(data) == 2:
        return _pair(data[0], data[1], name, config)
    is_array = hasattr(data, "dtype") or isinstance(data, str)
    if is_array or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(f"{name} is a {type(data).__name__}. {_FORMS}")
    columns = _item_columns(data, name, config)
    if isinstance(columns, list):
        return _pair(columns[0], columns[1], name, config)
    return _named_columns(columns, name, config)


def _table(frame: pd.DataFrame, name: str) -> Part:
    if not len(frame):
        raise InputError(f"{name} holds no samples.")
    if (repeated := frame.columns[frame.columns.map(str).map(header_key).duplicated()]).size:
        raise InputError(f"{name} has two columns named '{repeated[0]}'. Rename or remove one.")
    return Part(name, frame.set_axis([str(column) for column in frame.columns], axis=1))


def _pair(x: Any, y: Any, name: str, config: DataConfig) -> Part:
    """As in scikit-learn, `x` and `y` go together by position, whatever their indices."""
    if isinstance(y, list | tuple | pd.Series):
        y = sets if (sets := _as_sets(listed := list(y))) is not listed else y
    if not isinstance(x, pd.DataFrame):
        return _arrays(x, {} if y is None else {"label": y}, name, config)
    if y is None:
        return _table(x, name)
    labels, column = _values(y, f"The y of {name}"), column_for("label", config)
    _require_count(len(x), labels, "y", name)
    if labels.size != len(x):
        raise InputError(
            f"The y of {name} has shape {labels.shape}. Give one label for each row. For multi-label data, "
            "give one DataFrame, and list its label columns in data.label."
        )
    if any(header_key(str(other)) == header_key(column) for other in x.columns):
        raise InputError(f"The x of {name} has a column '{column}'. Drop it, or give the DataFrame alone.")
    return _table(x.assign(**{column: labels.ravel()}), name)


def _arrays(x: Any, others: dict[str, Any], name: str, config: DataConfig) -> Part:
    has_masks = any(_is_mask(next(iter(values), None)) for values in others.values() if np.iterable(values))
    originals = [np.asarray(pil.shrunk(one, config, has_masks)) for one in x] if pil.are_pictures(x) else []
    inputs = pil.stacked(originals, config.image_size) if originals else as_array(x, f"The x of {name}")
    found = {"inputs": inputs}
    if not 2 <= inputs.ndim <= 5 or inputs.dtype.kind not in "biuf" or not inputs.size:
        raise InputError(
            f"The x of {name} holds {inputs.dtype} values in the shape {inputs.shape}, where feal takes "
            "numbers, with samples along the first of 2 to 5 axes. Give text or paths as a DataFrame."
        )
    for role, given in others.items():
        shown = "y" if role == "label" else role
        values = _values(given, f"The {shown} of {name}")
        _require_count(len(inputs), values, shown, name)
        found["mask" if role == "label" and values.ndim > 2 else role] = values
    return Part(name, arrays=found, originals=originals)


def _is_mask(value: Any) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) > 1


def _require_count(count: int, values: Array, role: str, name: str) -> None:
    if values.shape[:1] != (count,):
        raise InputError(f"{name} has {count} samples, but its {role} has the shape {values.shape}.")


def _values(given: Any, name: str) -> Array:
    if isinstance(given, list | tuple) and given and isinstance(given[0], Image.Image):
        return pil.masks(given)
    if isinstance(given, list | tuple) and any(isinstance(value, str) for value in given):
        given = np.array(given, object)  # NumPy would spell a NaN among text as "nan".
    values = as_array(given, name)
    return np.where(pd.isna(values), "", values).astype(str) if values.dtype == object else values


def as_array(given: Any, name: str) -> Array:
    if hasattr(given, "detach"):
        tensor = given.detach().cpu()
        return np.asarray(tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor)
    if isinstance(given, list | tuple):
        given = [as_array(value, name) for value in given]
        if (odd := next((i for i, v in enumerate(given) if v.shape != given[0].shape), None)) is not None:
            raise InputError(
                f"{name} has the shape {given[0].shape} in item 0, but {given[odd].shape} in item {odd}. "
                "Bring all to one shape."
            )
    return np.asarray(given.toarray() if hasattr(given, "toarray") else given)


def _item_columns(data: Any, name: str, config: DataConfig) -> dict[str, list[Any]] | list[list[Any]]:
    """Turn the items of a map-style data set into columns: by key, or as x and y."""
    if not len(data):
        raise InputError(f"{name} holds no samples.")
    features = data.features if hasattr(data, "with_format") else {}
    if features and data.format["type"] not in (None, "custom", "torch"):
        data = data.with_format(None, columns=data.format["columns"])
    for key, feature in features.items():
        if type(feature).__name__ == "Image" and not feature.decode:
            data = data.cast_column(key, type(feature)())
    with _repeatable():
        rows = data if features else map(data.__getitem__, range(len(data)))
        items = [_shrunk(item, config) for item in rows]
    if all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        return [list(column) for column in zip(*items, strict=True)]
    if not all(isinstance(item, Mapping) and item.keys() == items[0].keys() for item in items):
        raise InputError(f"The items of {name} should all be pairs (x, y), or dicts with the same keys.")
    columns = {str(key): [item[key] for item in items] for key in items[0]}
    for key in columns.keys() & features.keys():
        if names := getattr(features[key], "names", None):  # A ClassLabel, whose -1 is "no label".
            columns[key] = [None if code is None or code < 0 else names[code] for code in columns[key]]
    if (key := role_column("label", columns, config)) and config.task != "classification":
        names = getattr(getattr(features.get(key), "feature", None), "names", None)
        columns[key] = _as_sets(columns[key], names)
    return columns


def _as_sets(labels: list[Any], names: list[str] | None = None) -> list[Any]:
    """Write lists of names, or of the indices of labels, as text. Other labels are left as they are."""
    given = [label for label in labels if label is not None]
    if not all(isinstance(label, list | tuple | set) or np.ndim(label) == 1 for label in given):
        return labels
    has_words = any(isinstance(item, str) for label in given for item in label)
    widths = set(map(len, given))
    if not (names or len(widths) > 1 or (has_words and widths != {1})):
        return labels
    items = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    if any(any(map(np.ndim, label)) or len(set(label)) < len(label) for label in filter(None, items)):
        return labels
    return [None if label is None else str([names[i] if names else i for i in label]) for label in items]


def _shrunk(item: Any, config: DataConfig) -> Any:
    """Photographs are brought to their stored size one by one, since together they may not fit in memory."""
    if isinstance(item, tuple | list) and len(item) == 2:
        return pil.shrunk(item[0], config, _is_mask(item[1])), pil.shrunk(item[1], config, True, True)
    if isinstance(item, Mapping):
        masks = [role_column(role, map(str, item), config) for role in ("mask", "label")]
        has_mask = any(_is_mask(value) for key, value in item.items() if key in masks)
        return {key: pil.shrunk(value, config, has_mask, key in masks) for key, value in item.items()}
    return item


@contextmanager
def _repeatable() -> Iterator[None]:
    """A random torch transform must give the same samples when the run is resumed."""
    if not (torch := sys.modules.get("torch")):
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _named_columns(columns: dict[str, list[Any]], name: str, config: DataConfig) -> Part:
    """With one column of images or vectors, that is the input. With none, the columns are a table."""
    wide = [key for key, cells in columns.items() if isinstance(cells[0], Image.Image) or np.ndim(cells[0])]
    wide = [key for key in wide if key not in config.ignore]
    if not wide:
        cells = {k: [v.item() if hasattr(v, "detach") else v for v in vs] for k, vs in columns.items()}
        return _table(pd.DataFrame(cells), name)
    usual = ("label", "mask", "site", "split", "group", "id")
    roles = {role: key for role in usual if (key := role_column(role, columns, config))}
    inputs = [key for key in wide if key not in roles.values() and key in (config.features or wide)]
    if len(inputs) != 1:
        raise InputError(
            f"{name} has arrays or images in {wide}. Name the one to learn from in data.features, and any "
            "masks in data.mask. To use several images of a sample, give each an item, with a 'patient'."
        )
    others = {role: columns[key] for role, key in roles.items()}
    spare = [key for key in columns if key not in (*roles.values(), *wide)]
    others |= {identifiers.PREFIX + key: columns[key] for key in spare if identifiers.is_named_as_ids(key)}
    part = _arrays(columns[inputs[0]], others, name, config)
    if unused := [key for key in columns if key not in (*roles.values(), *inputs, *config.ignore)]:
        part.notes.append(f"The model learns from '{inputs[0]}', and not from {', '.join(unused[:10])}.")
    return part


def column_for(role: str, config: DataConfig) -> str:
    """Return the name under which the table reader will take a column for this role."""
    name = getattr(config, role)
    return name if isinstance(name, str) and name not in ("auto", "none") else role


def role_column(role: str, columns: Iterable[str], config: DataConfig) -> str | None:
    by_key = {header_key(column): column for column in columns}
    names = [name] if (name := column_for(role, config)) == getattr(config, role) else roles.USUAL[role]
    return next((by_key[key] for key in map(header_key, names) if key in by_key), None)


def joined_frames(parts: list[Part], config: DataConfig) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Join the parts as one table. Return it, its categorical columns, and warnings."""
    frames: list[pd.DataFrame] = []
    notes: list[str] = []
    for part in parts:
        assert part.frame is not None
        frame = _with_index(part.frame, part, config, notes)
        for role, key in part.known.items():
            column = column_for(role, config)
            replaced = [name for name in frame.columns if header_key(name) == header_key(column)]
            frame = frame.drop(columns=replaced).assign(**{column: key})
        frames.append(frame)
    categorical = [name for frame in frames for name, kind in frame.dtypes.items() if kind == "category"]
    return pd.concat(frames, ignore_index=True), list(dict.fromkeys(map(str, categorical))), notes


def index_levels(frame: pd.DataFrame) -> dict[str, int]:
    return {str(name): place for place, name in enumerate(frame.index.names) if name is not None}


def with_levels(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    return frame.assign(**{name: frame.index.get_level_values(index_levels(frame)[name]) for name in names})


def index_labels(index: "pd.Index[Any]") -> list[str]:
    return ["/".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in index]


def _with_index(frame: pd.DataFrame, part: Part, config: DataConfig, notes: list[str]) -> pd.DataFrame:
    """Levels of the index that are named as a role become columns, and the others are the ids."""
    levels = index_levels(frame)
    with_role = {name for role in roles.USUAL if (name := role_column(role, levels, config))}
    with_role |= {name for name in levels if re.search(r"(?i)(\b|_)id$", name) and not frame.index.is_unique}
    frame = with_levels(frame, with_role - {*frame})
    if role_column("id", frame.columns, config) or config.id != "auto":
        return frame
    ids = pd.Series(index_labels(frame.index))
    site = None if "site" in part.known else role_column("site", frame.columns, config)
    if pd.DataFrame({"id": ids, "site": frame[site].to_numpy() if site else ""}).duplicated().any():
        notes.append(f"The index of {part.name} repeats, so rows are named by their place, from 0.")
        ids = pd.Series(range(len(frame))).astype(str)
    split = part.known.get("split")
    return frame.assign(id=(f"{split}/" + ids if split else ids).to_numpy())
