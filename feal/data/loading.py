"""Loading a data set: its layout's reader, then the checks and tidying that all layouts share."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from feal.config.data import MAX_SITES, DataConfig
from feal.data import layouts, patients, provenance
from feal.data.dataset import SPLIT_WORDS, Dataset, Derived, OnProgress, ReadRequest, where
from feal.data.inputs import Features
from feal.data.labels import multilabel, notations
from feal.data.tables import checks
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.schema import MAX_CLASSES, merged_names, name_key, plain_name
from feal.targets import TARGETS


def load(
    config: DataConfig, on_progress: OnProgress | None = None, derived: Derived | None = None
) -> Dataset:
    """Read `config.source`. `on_progress(done, total)` is called while files are decoded, the first time."""
    if config.task != "auto" and (stored_as := TARGETS[config.task].stored_as) != config.task:
        dataset = load(config.model_copy(update={"task": stored_as}), on_progress, derived)
        return replace(dataset, named_task=config.task)
    dataset = layouts.read(request := replace(ReadRequest.of(config, on_progress), derived=derived))
    if config.task == "segmentation" and not dataset.masks:
        raise InputError(f"data.task is segmentation, but {config.source} holds no images with masks.")
    if config.unit == "volume" and dataset.modality != "volume":
        raise InputError(
            f"data.unit is volume, but {config.source} holds {provenance.KINDS[dataset.modality]}."
        )
    if not len(dataset):
        raise InputError(f"{config.source} holds no slice with foreground. Set data.empty_slices = true.")
    _require_columns(dataset.table, request.config)
    listed = _fixed_classes(config)
    dataset = replace(dataset, guesses=dict(derived.guesses) if derived else {})
    dataset = notations.plain(dataset, config, listed)
    if (
        request.multilabel
        or dataset.multilabel
        or multilabel.are_meant(dataset.column("label"), config, listed)
    ):
        dataset = multilabel.tidied(dataset, config, listed)
    table, notes, classes = dataset.table.copy(), list(dataset.warnings), listed or dataset.classes
    _tidy_sites(table, config, notes)
    if dataset.multilabel:
        notes += _near_spellings(dataset.classes or [])
    else:
        _tidy_labels(table, config, None if dataset.masks else classes, notes)
    _tidy_split(table, config, notes)
    if dataset.masks and classes and len(dataset.masks.classes) > len(classes):
        found = ", ".join(same[0] for same in dataset.masks.classes)
        raise InputError(f"data.classes names {len(classes)} classes, but the masks hold {found}.")
    if isinstance(dataset.inputs, Features) and dataset.inputs.headers:
        notes += checks.warnings(dataset.inputs, table)
    dataset = patients.grouped(replace(dataset, table=table, warnings=notes, classes=classes), config)
    _require_unique_ids(dataset.table)
    return replace(dataset, reading=provenance.line(dataset, config))


def _fixed_classes(config: DataConfig) -> list[str] | None:
    if config.classes is None:
        return None
    names = [plain_name(str(name)) for name in config.classes]
    if len(set(map(name_key, names)) - {""}) < max(2, len(names)) or len(names) > MAX_CLASSES:
        raise InputError(f"data.classes should list from 2 to {MAX_CLASSES} different names.")
    return names


def _require_columns(table: pd.DataFrame, config: DataConfig) -> None:
    for role in ("label", "site", "split", "group"):
        if (name := getattr(config, role)) not in ("auto", "none", role) and role not in table:
            raise InputError(
                f"data.{role} names the column '{name}', but {config.source} has no such column."
            )


def _put(table: pd.DataFrame, role: str, names: list[str], codes: Array) -> None:
    table[role] = pd.Series(np.array(names, object)[codes], table.index, object)


def _respell(table: pd.DataFrame, role: str, known: list[str] | None, notes: list[str]) -> list[str]:
    """Give each name one spelling, and return the names."""
    codes, typed = pd.factorize(table[role].to_numpy(object))
    limit = MAX_CLASSES if role == "label" else MAX_SITES
    chosen = merged_names(typed[: 20 * limit])
    if len(chosen.keys() - {""}) > limit or len(typed) > 20 * limit:
        raise InputError(
            f"The data has over {limit:,} different values of '{role}', which is the limit. "
            f"Check that data.{role} names the right column."
        )
    chosen |= {name_key(name): name for name in known or ()}
    names = [chosen[name_key(text)] for text in typed]
    spellings: dict[str, list[str]] = {}
    for name, text in zip(names, typed, strict=True):
        spellings.setdefault(name, []).append(text)
    for name, texts in sorted(spellings.items()):
        if len(texts) > 1 and name:
            listed = " and ".join(f"'{text}'" for text in sorted(texts))
            notes.append(f"The {role}s {listed} are merged as '{name}'.")
    _put(table, role, names, codes)
    return list(spellings)


def _first(table: pd.DataFrame, chosen: "pd.Series[bool]") -> str:
    return where(table, int(np.flatnonzero(chosen)[0]))


def _tidy_sites(table: pd.DataFrame, config: DataConfig, notes: list[str]) -> None:
    if "site" not in table:
        return
    table["origin"] = table["site"]
    if config.site == "none" or (table["site"] == "").all():
        del table["site"]
    elif "" in _respell(table, "site", None, notes):
        raise InputError(
            f"{_first(table, table['site'] == '')} has no site. Name one, or set data.site=none."
        )


def _tidy_labels(
    table: pd.DataFrame, config: DataConfig, classes: list[str] | None, notes: list[str]
) -> None:
    if "label" not in table or (config.label == "none" and "mask" not in table):
        table["label"] = pd.Series("", table.index, object)
    table.loc[table["label"] == "?", "label"] = ""
    names = _respell(table, "label", classes, notes)
    for name in names if classes else ():
        if name and name not in (classes or ()):
            hint = did_you_mean(name, classes or ())
            raise InputError(
                f"{_first(table, table['label'] == name)}: '{name}' is not in data.classes. {hint}"
            )
    if names == [""] and config.classes is None:
        raise InputError(
            f"{config.source} has no labels. If that is meant, list the classes in data.classes."
        )
    if config.classes is None and config.task != "classification":
        notes += filter(None, [multilabel.lists_of_others(names)])
    notes += _near_spellings(names)
    if len(names) > 20 and 2 * len(names) > len(table):
        notes.append(f"There are {len(names)} classes for {len(table)} samples. Check data.label.")
    if "" in names:
        notes.append(f"{(table['label'] == '').sum()} of {len(table)} samples have no label.")


def _near_spellings(names: list[str]) -> list[str]:
    plain = {re.sub(r"<[^<>]*>|[.*_\s]", "", name.casefold()): name for name in names}
    return [
        f"The class '{name}' is nearly spelt like another. If they are one, mend the labels."
        for name in names
        if name not in plain.values() and not any(map(str.isdigit, name))
    ]


def _tidy_split(table: pd.DataFrame, config: DataConfig, notes: list[str]) -> None:
    if config.split == "none" or "split" not in table or (table["split"] == "").all():
        if config.test_split is not None and config.split != "none":
            raise InputError(
                f"data.test_split is set, but {config.source} has no split. Name its column with data.split."
            )
        if "split" in table:
            del table["split"]
        return
    if config.test_split is not None:
        _test_on(table, str(config.test_split))
        return
    table.loc[(table["split"] == "") & (table["label"] == ""), "split"] = "train"
    codes, typed = pd.factorize(table["split"].to_numpy(object))
    if unknown := [text for text in typed if text.casefold() not in SPLIT_WORDS]:
        raise InputError(
            f"{_first(table, table['split'] == unknown[0])}: the split is '{unknown[0][:60]}'. "
            "Write train or test, name the test set's value in data.test_split, or set data.split=none."
        )
    sides = [SPLIT_WORDS[text.casefold()] for text in typed]
    validation = "train" if "test" in sides else "test"
    if "val" in sides and validation == "test":
        notes.append("The data has no test split, so its validation split serves as one.")
    _put(table, "split", [validation if side == "val" else side for side in sides], codes)


def _test_on(table: pd.DataFrame, value: str) -> None:
    codes, typed = pd.factorize(table["split"].to_numpy(object))
    wanted, *keys = (SPLIT_WORDS.get(key, key) for key in map(name_key, [value, *typed]))
    if wanted not in keys:
        hint = did_you_mean(value, filter(None, typed))
        raise InputError(f"data.test_split is '{value}', but no sample has that split. {hint}")
    _put(table, "split", ["test" if key == wanted else "train" for key in keys], codes)


def _require_unique_ids(table: pd.DataFrame) -> None:
    if (blank := table["id"] == "").any():
        raise InputError(f"{_first(table, blank)} has no id. Give it one, or set data.id=none.")
    repeated = table.duplicated([name for name in ("origin", "id") if name in table])
    if repeated.any():
        name = table["id"][repeated].iloc[0]
        raise InputError(
            f"{_first(table, repeated)}: '{name}' is listed twice. Remove the repeat, and write a sample's "
            "several labels in one row, as a|b. If the column names patients, give it as data.group; if it "
            "names neither, set data.id=none."
        )
