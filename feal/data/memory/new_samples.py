"""A DataFrame or an array that is given to a trained model."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from feal.data import cache
from feal.data.dataset import Dataset, Request
from feal.data.layouts import arrays, series, tabular
from feal.data.media import images
from feal.data.memory import pictures, pieces
from feal.data.tables.reader import header_key
from feal.data.tables.roles import id_columns
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Schema

NAME = "The input"


def as_array(given: Any, schema: Schema) -> Array:
    """Of a tensor, a list, or PIL images, which are sized one by one as their files would be."""
    wanted = schema.encoded or schema
    listed = [given] if isinstance(given, Image.Image) else given
    if (
        wanted.modality == "image"
        and pictures.are_pictures(listed)
        and not any(map(pictures.is_deep, listed))
    ):
        upright = map(ImageOps.exif_transpose, listed)
        return np.stack([images.fit(image, wanted.shape).transpose(1, 2, 0) for image in upright])
    return pieces.as_array(given, NAME)


def read(given: pd.DataFrame | Array, request: Request) -> Dataset:
    if not given.size:
        raise InputError(f"{NAME} has the shape {given.shape}, and holds no samples.")
    if not isinstance(given, pd.DataFrame):
        if given.dtype.kind not in "biuf" or not given.ndim:
            raise InputError(f"{NAME} is not an array of numbers. Give text or paths as a DataFrame.")
        parts = {"": {"inputs": arrays.InMemory(given)}}
        return arrays.read(NAME, NAME, cache.digest(given, given.shape, given.dtype.str), parts, "", request)
    frame = _with_levels(given, request)
    if request.like and request.like.modality == "signal":
        columns = [tabular.cells_of(values) for _, values in frame.items()]
        rows = enumerate(map(list, zip(*columns, strict=True)), 1)
        return series.read_new(NAME, list(frame.columns), rows, request)
    return tabular.read_frame(frame, NAME, NAME, Path.cwd(), request)


def _with_levels(frame: pd.DataFrame, request: Request) -> pd.DataFrame:
    """A level of the index may be one of the model's columns."""
    frame = frame.set_axis([str(column) for column in frame.columns], axis=1)
    wanted = set(request.config.features or ()) - set(map(header_key, frame.columns))
    levels = {str(name): place for place, name in enumerate(frame.index.names) if name is not None}
    used = {name: place for name, place in levels.items() if header_key(name) in wanted}
    return frame.assign(**{name: frame.index.get_level_values(place) for name, place in used.items()})


def index_ids(frame: pd.DataFrame, request: Request) -> list[str] | None:
    """The labels of an index that is the caller's own, unless a column names the rows."""
    index, wanted = frame.index, request.model_input
    keys = set(map(header_key, id_columns(request)))
    if (
        not wanted
        or wanted.modality in ("image", "volume", "audio")
        or keys & {header_key(str(c)) for c in frame}
    ):
        return None
    if index.name is None and index.equals(pd.RangeIndex(len(frame))):
        return None
    if levels := [name for name in index.names if header_key(str(name)) in keys]:
        index = index.get_level_values(levels[0])
    return ["/".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in index]
