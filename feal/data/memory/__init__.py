"""A caller's data is held as a reader that gives the same samples again, here or on a worker.

A run stores a digest of its reader, which covers the names of these classes and of their fields.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from feal.config import objects
from feal.config.data import DataConfig
from feal.data import cache
from feal.data.dataset import Dataset, ReadRequest
from feal.data.layouts import arrays, naming, tabular
from feal.data.memory import flower_datasets, pil
from feal.data.memory.parts import Part, joined_frames, part_of
from feal.data.sample_table import SPLIT_WORDS
from feal.errors import InputError
from feal.maths.arrays import Array, Arrays

NAME, TITLE = "data", "data in memory"


@dataclass(frozen=True, eq=False)
class HeldTable:
    """This reader holds DataFrames as one table."""

    frame: pd.DataFrame
    categorical: list[str]
    folder: Path
    """Where a manifest's relative paths start."""
    notes: list[str]
    sites: list[str]
    """The dicts' keys that were taken for sites."""

    def __call__(self, request: ReadRequest) -> Dataset:
        _refuse_splits_as_sites(self.sites, request.config)
        request = request.with_settings(categorical=request.config.categorical + self.categorical)
        dataset = tabular.read_frame(self.frame, NAME, TITLE, self.folder, request)
        return replace(dataset, warnings=self.notes + dataset.warnings)


@dataclass(frozen=True, eq=False)
class HeldArrays:
    """This reader holds arrays by site or split, and then by role."""

    parts: dict[str, Arrays]
    hint: str
    notes: list[str]
    sites: list[str]
    originals: dict[str, list[Array]]
    """By part, PIL images before they were given one shape, which may not be the study's."""

    def __call__(self, request: ReadRequest) -> Dataset:
        _refuse_splits_as_sites(self.sites, request.config)
        parts: dict[str, dict[str, arrays.AnyArray]] = {name: dict(part) for name, part in self.parts.items()}
        version = objects.digest_in(request.config.source)
        if self.originals and pil.keeps_grids(request.config):
            for name, pixels in self.originals.items():
                parts[name]["inputs"] = arrays.one_by_one(pixels, parts[name]["inputs"].shape)
        elif self.originals and request.derived and len(shape := request.derived.shape) == 3:
            version = cache.digest(version, shape)
            for name, pixels in self.originals.items():
                parts[name]["inputs"] = pil.refitted(pixels, shape)
        dataset = arrays.read(TITLE, NAME, version, parts, self.hint, request)
        return replace(dataset, warnings=self.notes + dataset.warnings)


def hold(data: object, config: DataConfig) -> HeldTable | HeldArrays:
    """A data set's items are read here, once. `objects.refer` makes the result a `data.source`."""
    given = list(_parts(data, NAME, {}, config))
    if not given:
        raise InputError("data is an empty dict. Give it each site's samples under the site's name.")
    notes = list(dict.fromkeys(note for part in given for note in part.notes))
    sites = list(dict.fromkeys(part.known["site"] for part in given if part.known.get("site")))
    if all(part.frame is not None for part in given):
        frame, categorical, more = joined_frames(given, config)
        return HeldTable(frame, categorical, Path.cwd(), notes + more, sites)
    _require_alike(given)
    if is_pil := all(part.originals for part in given):
        pil.unify([part.arrays for part in given], config.image_size)
    parts = {part.name: _columns(part) for part in given}
    originals = {part.name: part.originals for part in given if is_pil}
    return HeldArrays(parts, "images" * is_pil, notes, sites, originals)


def _parts(data: object, name: str, known: dict[str, str], config: DataConfig) -> Iterator[Part]:
    """A dict's keys are sites, unless all are words such as `train` and `test`."""
    if partitions := flower_datasets.partitions_of(data, name, config):
        for keys, inner in partitions.parts:
            if keys.keys() & known.keys():
                raise InputError(f"{name} has its own sites or splits. Give it alone, without the dict.")
            part = part_of(inner, name + "".join(f"[{key!r}]" for key in keys.values() if key), config)
            yield replace(part, known=known | keys, notes=partitions.notes + part.notes)
        return
    if not isinstance(data, Mapping):
        yield replace(part_of(data, name, config), known=known)
        return
    role = "split" if all(str(key).casefold() in SPLIT_WORDS for key in data) else "site"
    if role in known:
        raise InputError(f"{name} is a dict of {list(data)[:5]}. Give (x, y), a DataFrame or a data set.")
    for key, inner in data.items():
        yield from _parts(inner, f"{name}[{key!r}]", known | {role: str(key)}, config)


def _refuse_splits_as_sites(keys: list[str], config: DataConfig) -> None:
    said = {key: naming.side(key) for key in keys}
    for key, (side, rest) in said.items():
        # `Test Valley` is a site, but `north_test` beside `north` or `north_train` is not.
        has_twin = any(rest == other for name, (_, other) in said.items() if name != key)
        if config.infer and side and (has_twin or not rest):
            raise InputError(
                f"data has the key '{key}' among its sites, so it would be trained on as one. Give each site "
                "its split, as in {'north': {'train': …, 'test': …}}. If it is a site, rename it; "
                "data.hold_out can then keep it for testing."
            )


def _require_alike(given: list[Part]) -> None:
    def form(part: Part) -> str:
        if part.frame is not None:
            return "a table"
        masks = " with masks" * ("mask" in part.arrays)
        if part.originals:
            return f"PIL images{masks}"
        inputs = part.arrays["inputs"]
        # An image's type says which value is white.
        kind = "floats" if inputs.dtype.kind == "f" else inputs.dtype.name
        return f"samples of shape {inputs.shape[1:]}{f' as {kind}' * (inputs.ndim > 2)}{masks}"

    if odd := next((part for part in given if form(part) != form(given[0])), None):
        raise InputError(
            f"{given[0].name} holds {form(given[0])}, but {odd.name} holds {form(odd)}. Give them alike."
        )


def _columns(part: Part) -> dict[str, Array]:
    """A sample without an id is known by its place in the part, from 0."""
    count, split = len(part.arrays["inputs"]), part.known.get("split", "")
    ids = np.array([f"{split}/{place}" if split else str(place) for place in range(count)])
    keys = {role: np.full(count, key) for role, key in part.known.items()}
    return {"id": ids, "split": np.full(count, "")} | part.arrays | keys
