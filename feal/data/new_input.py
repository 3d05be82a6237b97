"""Samples from outside a run, read as its model takes them."""

from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data import layouts, reading
from feal.data.dataset import Dataset, OnProgress, Request
from feal.data.inputs import Features
from feal.data.memory import new_samples
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Column, Schema

NewInput: TypeAlias = str | Path | pd.DataFrame | Array
_KINDS = reading.KINDS | {"audio": "audio", "table": "rows of features"}
_CARRIED_OVER = {"missing", "decimal", "bit_depth", "intensity"}


def load_like(
    source: NewInput, schema: Schema, config: DataConfig, on_progress: OnProgress | None = None
) -> Dataset:
    """New input for a trained model, in the order given and with any labels ignored.

    `config` is the training data's. Of it, the way to read numbers and pixels carries over, and so do the
    names of the columns of ids and files, where the input has them.
    """
    names = [] if schema.encoded else [column.name for column in schema.columns]
    name = str(source) if isinstance(source, str | Path) else new_samples.NAME
    settings = DataConfig(
        source=name,
        label="none",
        path="none" if names else "auto",
        features=names or None,
        **config.model_dump(include=_CARRIED_OVER),
    )
    request = Request(settings, on_progress, schema, {"id": config.id, "path": config.path})
    if isinstance(source, str | Path):
        dataset = _without_padding(layouts.read(request))
    else:
        dataset = new_samples.read(source, request)
    _require_fit(name, dataset, request, names)
    table = dataset.table.drop(columns=["label", "split", "group"], errors="ignore")
    table["origin"] = dataset.column("site")
    repeats = table.groupby(["origin", "id"], sort=False).cumcount().to_numpy()
    table.loc[repeats > 0, "id"] += np.array([f"#{n + 1}" for n in repeats[repeats > 0]], object)
    if isinstance(source, pd.DataFrame) and (ids := new_samples.index_ids(source, request)):
        table = table.drop(columns="origin").assign(id=np.array(ids, object))
    notes = list(dataset.warnings)
    if isinstance(features := dataset.inputs, Features):
        found = (_surprise(features, place, dataset.rows, own) for place, own in enumerate(schema.columns))
        notes += filter(None, found)
    return replace(dataset, table=table, warnings=notes)


def _without_padding(dataset: Dataset) -> Dataset:
    """Where rows have ids, one without an id or a value is a spreadsheet's leftover."""
    nameless = dataset.rows[dataset.column("id") == ""]
    if not isinstance(dataset.inputs, Features) or len(nameless) == len(dataset):
        return dataset
    empty = np.isnan(dataset.inputs.values[nameless]).all(axis=1)
    return replace(dataset, table=dataset.table.drop(index=nameless[empty]))


def _require_fit(name: str, dataset: Dataset, request: Request, columns: list[str]) -> None:
    wanted = request.model_input
    assert wanted is not None
    if dataset.modality != wanted.modality:
        raise InputError(
            f"{name} holds {_KINDS[dataset.modality]}, but the model takes {_KINDS[wanted.modality]}."
        )
    if isinstance(dataset.inputs, Features) and dataset.inputs.names != columns:
        listed = ", ".join(columns[:10])
        takes = f"{len(columns)}" if columns[0].isdigit() else f"a table with the columns {listed}"
        raise InputError(f"{name} has {dataset.shape[0]} unnamed features, but the model takes {takes}.")
    if not columns and dataset.shape[0] != wanted.shape[0]:
        raise InputError(f"{name} has {dataset.shape[0]} channels, but the model takes {wanted.shape[0]}.")


def _surprise(features: Features, place: int, rows: Array, column: Column) -> str | None:
    """A warning about a column that is empty, or holds words that the model has no input for."""
    values = features.values[rows, place]
    values = values[~np.isnan(values)]
    subject = f"Column '{column.title}'"
    if not len(values):
        if features.headers and not features.headers[place]:
            return None  # The reader has said that the input lacks it.
        return f"{subject} is empty in all {len(rows)} rows, and is imputed."
    if column.categories is None:
        return None
    words, typed = features.categories[column.name], features.spellings[column.name]
    counts = np.bincount(values.astype(np.intp), minlength=len(words))
    unknown = [i for i in np.argsort(-counts, kind="stable") if words[i] not in column.categories]
    if not unknown:
        return None
    found = reading.listed([f"'{typed[i][:60]}' ({counts[i]})" for i in unknown])
    known = reading.listed([f"'{word}'" for word in column.categories])
    return (
        f"{subject} has values that the model does not know in {counts[unknown].sum()} of {len(rows)} rows: "
        f"{found}. They count as missing. It knows {known}, in any letter case."
    )
