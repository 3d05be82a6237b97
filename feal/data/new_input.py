"""This module reads samples from outside a run as its model takes them: files, DataFrames or arrays."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from feal.config.data import DataConfig
from feal.data import cache, layouts
from feal.data.dataset import Dataset, OnProgress, ReadRequest
from feal.data.inputs import Features
from feal.data.layouts import arrays, series, tabular
from feal.data.media import images
from feal.data.memory import parts, pil
from feal.data.tables.reader import header_key
from feal.data.tables.roles import id_columns
from feal.errors import InputError, abridged, listed
from feal.maths.arrays import Array
from feal.schema import Column, Schema
from feal.schema.geometry import GEOMETRIES


@dataclass(frozen=True)
class Photos:
    """These are the pixels of PIL images, each (H, W[, 3]) at its own size."""

    pixels: list[Array]


NewInput: TypeAlias = str | Path | pd.DataFrame | Array | Photos
_KINDS = {"audio": "audio", "table": "rows of features"}
_CARRIED_OVER = {
    "missing",
    "decimal",
    "bit_depth",
    "intensity",
    "intensity_rule",
    "fit",
    "volume_size",
    "mask_grid",
}
IN_MEMORY = "The input"


def load_like(
    source: NewInput, schema: Schema, config: DataConfig, on_progress: OnProgress | None = None
) -> Dataset:
    """Read new input for a trained model, in the order given and with any labels ignored.

    `config` is the training data's. Of it, the way to read numbers and pixels carries over, and so do the
    names of the columns of ids and files, where the input has them.
    """
    names = [] if schema.encoded else [column.name for column in schema.columns]
    name = str(source) if isinstance(source, str | Path) else IN_MEMORY
    settings = DataConfig(
        source=name,
        label="none",
        path="none" if names else "auto",
        features=names or None,
        **config.model_dump(include=_CARRIED_OVER),
    )
    request = ReadRequest(settings, on_progress, schema, {"id": config.id, "path": config.path})
    if isinstance(source, str | Path):
        dataset = _without_padding(layouts.read(request))
    else:
        dataset = _read_in_memory(source, request)
    _require_fit(name, dataset, request, names)
    table = dataset.table.drop(columns=["label", "split", "group"], errors="ignore")
    table["origin"] = dataset.column("site")
    repeats = table.groupby(["origin", "id"], sort=False).cumcount().to_numpy()
    table.loc[repeats > 0, "id"] += np.array([f"#{n + 1}" for n in repeats[repeats > 0]], object)
    if isinstance(source, pd.DataFrame) and (ids := _index_ids(source, request)):
        table = table.drop(columns="origin").assign(id=np.array(ids, object))
    notes = list(dataset.warnings)
    if isinstance(features := dataset.inputs, Features):
        for place, column in enumerate(schema.columns):
            notes += _surprises(features, place, dataset.rows, column)
    return replace(dataset, table=table, warnings=notes)


def _without_padding(dataset: Dataset) -> Dataset:
    """Where rows have ids, one without an id or a value is a spreadsheet's leftover."""
    nameless = dataset.rows[dataset.column("id") == ""]
    if not isinstance(dataset.inputs, Features) or len(nameless) == len(dataset):
        return dataset
    empty = np.isnan(dataset.inputs.values[nameless]).all(axis=1)
    return replace(dataset, table=dataset.table.drop(index=nameless[empty]))


def _require_fit(name: str, dataset: Dataset, request: ReadRequest, columns: list[str]) -> None:
    wanted = request.model_input
    assert wanted is not None
    if dataset.modality != wanted.modality:
        holds, takes = (_KINDS.get(k, GEOMETRIES[k].plural) for k in (dataset.modality, wanted.modality))
        raise InputError(f"{name} holds {holds}, but the model takes {takes}.")
    if isinstance(dataset.inputs, Features) and dataset.inputs.names != columns:
        takes = f"{len(columns)}" if columns[0].isdigit() else f"a table with the columns {abridged(columns)}"
        raise InputError(f"{name} has {dataset.shape[0]} unnamed features, but the model takes {takes}.")
    if not columns and dataset.shape[0] != wanted.shape[0]:
        raise InputError(f"{name} has {dataset.shape[0]} channels, but the model takes {wanted.shape[0]}.")


def _surprises(features: Features, place: int, rows: Array, column: Column) -> list[str]:
    values = features.values[rows, place]
    values = values[~np.isnan(values)]
    subject = f"Column '{column.title}'"
    if not len(values):
        is_absent = features.headers and not features.headers[place]  # The reader has said so.
        return [] if is_absent else [f"{subject} is empty in all {len(rows)} rows, and is imputed."]
    if column.categories is None:
        return []
    words, typed = features.categories[column.name], features.spellings[column.name]
    counts = np.bincount(values.astype(np.intp), minlength=len(words))
    unknown = [i for i in np.argsort(-counts, kind="stable") if words[i] not in column.categories]
    if not unknown:
        return []
    found = listed(f"'{typed[i][:60]}' ({counts[i]})" for i in unknown)
    known = listed(f"'{word}'" for word in column.categories)
    return [
        f"{subject} has values that the model does not know in {counts[unknown].sum()} of {len(rows)} rows: "
        f"{found}. They count as missing. It knows {known}, in any letter case."
    ]


def as_array(given: Any, schema: Schema) -> Array | Photos:
    """Convert a tensor, a list, or PIL images, which are sized one by one as their files would be."""
    listed = [given] if isinstance(given, Image.Image) else given
    is_flat = schema.sample_geometry.is_flat
    if is_flat and pil.are_pictures(listed) and all(v.mode not in images.NUMBER_MODES for v in listed):
        return Photos([_pixels(ImageOps.exif_transpose(image)) for image in listed])
    return parts.as_array(given, IN_MEMORY)


def _pixels(image: Image.Image) -> Array:
    channels = 1 if Image.getmodebase(image.mode) == "L" and image.mode != "P" else 3
    pixels = images.fit(image, (channels, image.height, image.width))
    return pixels[0] if channels == 1 else pixels.transpose(1, 2, 0)


def _read_in_memory(given: pd.DataFrame | Array | Photos, request: ReadRequest) -> Dataset:
    if isinstance(given, Photos):
        stored = arrays.one_by_one(given.pixels, (len(given.pixels), *given.pixels[0].shape[:2], 3))
        version = cache.digest(*given.pixels, [one.shape for one in given.pixels])
        return arrays.read(IN_MEMORY, IN_MEMORY, version, {"": {"inputs": stored}}, "", request)
    if not given.size:
        raise InputError(f"{IN_MEMORY} has the shape {given.shape}, and holds no samples.")
    if not isinstance(given, pd.DataFrame):
        if given.dtype.kind not in "biuf" or not given.ndim:
            raise InputError(f"{IN_MEMORY} is not an array of numbers. Give text or paths as a DataFrame.")
        version = cache.digest(given, given.shape, given.dtype.str)
        return arrays.read(IN_MEMORY, IN_MEMORY, version, {"": {"inputs": given}}, "", request)
    frame = given.set_axis([str(column) for column in given.columns], axis=1)
    # A level of the index may be one of the model's columns.
    wanted = set(request.config.features or ()) - set(map(header_key, frame.columns))
    frame = parts.with_levels(
        frame, [name for name in parts.index_levels(frame) if header_key(name) in wanted]
    )
    if request.like and request.like.modality == "signal":
        columns = [tabular.cells_of(values) for _, values in frame.items()]
        rows = enumerate(map(list, zip(*columns, strict=True)), 1)
        return series.read_new(IN_MEMORY, list(frame.columns), rows, request)
    return tabular.read_frame(frame, IN_MEMORY, IN_MEMORY, Path.cwd(), request)


def _index_ids(frame: pd.DataFrame, request: ReadRequest) -> list[str] | None:
    """Take the labels of an index that the caller has set, unless a column names the rows."""
    index, wanted = frame.index, request.model_input
    keys = set(map(header_key, id_columns(request)))
    if not wanted or wanted.is_picture or keys & {header_key(str(c)) for c in frame}:
        return None
    if index.name is None and index.equals(pd.RangeIndex(len(frame))):
        return None
    if levels := [name for name in index.names if header_key(str(name)) in keys]:
        index = index.get_level_values(levels[0])
    return parts.index_labels(index)
