"""A data set is loaded by its layout's reader, and then checked and tidied alike for all layouts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data import labels, layouts, patients, provenance
from feal.data.dataset import Dataset, Derived, OnProgress, ReadRequest
from feal.data.inputs import Features
from feal.data.labels import open_set
from feal.data.labels.notations import MINUS_ONE_IS_A_CLASS
from feal.data.sample_table import SPLIT_WORDS, put, repeated_ids, respell, where
from feal.data.tables import checks
from feal.errors import InputError, did_you_mean
from feal.schema import name_key
from feal.schema.geometry import GEOMETRIES
from feal.targets import TARGETS


def load(
    config: DataConfig, on_progress: OnProgress | None = None, derived: Derived | None = None
) -> Dataset:
    """Read `config.source`. `on_progress(done, total)` is called while files are decoded, the first time."""
    if config.task != "auto" and (stored_as := TARGETS[config.task].stored_as) != config.task:
        dataset = load(config.model_copy(update={"task": stored_as}), on_progress, derived)
        return replace(dataset, named_task=config.task)
    config = open_set.for_reading(config)
    dataset = layouts.read(request := replace(ReadRequest.of(config, on_progress), derived=derived))
    if config.task == "segmentation" and not dataset.masks:
        raise InputError(f"data.task is segmentation, but {config.source} holds no images with masks.")
    if config.unit == "volume" and dataset.modality != "volume":
        raise InputError(
            f"data.unit is volume, but {config.source} holds {GEOMETRIES[dataset.modality].plural}."
        )
    if not len(dataset):
        raise InputError(f"{config.source} holds no slice with foreground. Set data.empty_slices = true.")
    _require_columns(dataset.table, request.config)
    dataset = replace(dataset, guesses=dict(derived.guesses) if derived else {})
    if "-1" in open_set.names(config):
        dataset.guesses[MINUS_ONE_IS_A_CLASS] = True
    dataset = open_set.marked(labels.tidied(dataset, config, request.multilabel), config)
    table, notes = dataset.table.copy(), list(dataset.warnings)
    _tidy_split(table, config, notes)
    if "split" in table and (count := int((is_val := table["split"] == "val").sum())):
        table, unused = table[~is_val].copy(), [*dataset.account.unused, f"{count:,} validation samples"]
        dataset = replace(dataset, account=replace(dataset.account, unused=unused))
    _tidy_sites(table, config, notes)
    if isinstance(dataset.inputs, Features) and dataset.inputs.headers:
        notes += checks.warnings(dataset.inputs, table)
    dataset = patients.grouped(replace(dataset, table=table, warnings=notes), config)
    _require_unique_ids(dataset.table)
    return replace(dataset, reading=provenance.line(dataset, config))


def _require_columns(table: pd.DataFrame, config: DataConfig) -> None:
    for role in ("label", "site", "split", "group"):
        if (name := getattr(config, role)) not in ("auto", "none", role) and role not in table:
            raise InputError(
                f"data.{role} names the column '{name}', but {config.source} has no such column."
            )


def _tidy_sites(table: pd.DataFrame, config: DataConfig, notes: list[str]) -> None:
    if "site" not in table:
        return
    table["origin"] = table["site"]
    if config.site == "none" or (table["site"] == "").all():
        del table["site"]
    elif "" in respell(table, "site", None, notes):
        # A test set may be the whole federation's, but a few blanks among the sites' own are a mistake.
        blank, is_test = table["site"] == "", table.get("split", pd.Series("", table.index)) == "test"
        of_sites = is_test & ~blank & ~table["site"].map(config.holds_out)
        is_shared = config.test_set == "shared" or not of_sites.any()
        if (lacking := blank & ~(is_test & is_shared)).any():
            remedy = ' For one test set, set data.test_set = "shared".' * bool(is_test[lacking].all())
            raise InputError(f"{where(table, lacking)} has no site. Name one, or set data.site=none.{remedy}")


def _tidy_split(table: pd.DataFrame, config: DataConfig, notes: list[str]) -> None:
    """Write each sample's side as `train` or `test`, or as `val` if it is to be left out."""
    spare = "val" if config.validation == "unused" else "train"
    if config.split == "none" or "split" not in table or (table["split"] == "").all():
        if config.test_split is not None and config.split != "none":
            raise InputError(
                f"data.test_split is set, but {config.source} has no split. Name its column with data.split."
            )
        if "split" in table:
            del table["split"]
        return
    if config.test_split is not None:
        _test_on(table, str(config.test_split), spare)
        return
    table.loc[(table["split"] == "") & (table["label"] == ""), "split"] = "train"
    codes, typed = pd.factorize(table["split"].to_numpy(object))
    if unknown := [text for text in typed if text.casefold() not in SPLIT_WORDS]:
        raise InputError(
            f"{where(table, table['split'] == unknown[0])}: the split is '{unknown[0][:60]}'. "
            "Write train or test, name the test set's value in data.test_split, or set data.split=none."
        )
    sides = [SPLIT_WORDS[text.casefold()] for text in typed]
    validation = spare if "test" in sides else "test"
    if "val" in sides and validation == "test":
        notes.append("The data has no test split, so its validation split serves as one.")
    put(table, "split", np.array([validation if side == "val" else side for side in sides], object)[codes])


def _test_on(table: pd.DataFrame, value: str, validation: str) -> None:
    codes, typed = pd.factorize(table["split"].to_numpy(object))
    wanted, *keys = (SPLIT_WORDS.get(key, key) for key in map(name_key, [value, *typed]))
    if wanted not in keys:
        hint = did_you_mean(value, filter(None, typed))
        raise InputError(f"data.test_split is '{value}', but no sample has that split. {hint}")
    sides = {"val": validation} | {wanted: "test"}
    put(table, "split", np.array([sides.get(key, "train") for key in keys], object)[codes])


def _require_unique_ids(table: pd.DataFrame) -> None:
    if (blank := table["id"] == "").any():
        raise InputError(f"{where(table, blank)} has no id. Give it one, or set data.id=none.")
    if (repeated := repeated_ids(table)).any():
        name = table["id"][repeated].iloc[0]
        raise InputError(
            f"{where(table, repeated)}: '{name}' is listed twice. Remove the repeat, and write a sample's "
            "several labels in one row, as a|b. If the column names patients, give it as data.group; if it "
            "names neither, set data.id=none."
        )
