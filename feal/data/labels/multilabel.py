"""This module reads and checks multi-label data, from a column of `a|b` or a matrix of flags."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.sample_table import put, where
from feal.errors import InputError, abridged
from feal.maths.arrays import Array
from feal.schema import IGNORED, MAX_CLASSES, merged_names, name_key, plain_name
from feal.targets import LabelSet

FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}
_UNLABELLED = "If such samples are yet to be labelled, list the labels in data.classes."
_PLAIN = "If each is a plain class, set data.task=classification or list them in data.classes."


def is_list(text: str) -> bool:
    return bool(re.search(r"[^|]\|[^|]", text))


def are_meant(labels: Array, config: DataConfig, classes: list[str] | None) -> bool:
    known = set(map(name_key, classes or ()))
    lists = filter(is_list, pd.unique(labels))
    return config.task == "auto" and any(name_key(text) not in known for text in lists)


def of_flags(flags: Array, names: list[str], source: str) -> list[str]:
    """Write each row of 1, 0 and `IGNORED` as text. A row of which nothing is known has no label."""
    coding = _coding(names, source)
    rows, codes = np.unique(flags, axis=0, return_inverse=True)
    texts = ["" if (row == IGNORED).all() else coding.text(row) for row in rows]
    return list(np.array(texts, object)[codes.ravel()])


def lists_of_others(names: list[str]) -> str | None:
    """Warn of classes such as `a, b` beside `a` and `b`."""
    parts = [set(re.findall(r"[^\s,;+&/'\"\[\]]+", name)) for name in names]
    single = {word for words in parts if len(words) == 1 for word in words}
    if (count := sum(len(words) > 1 and words <= single for words in parts)) < 2:
        return None
    return f"{count} classes seem to be lists of other classes. Write multi-label data as a|b. {_PLAIN}"


def tidied(dataset: Dataset, config: DataConfig, listed: list[str] | None) -> Dataset:
    """Give each set of labels one spelling. `listed` is `data.classes`."""
    table, notes = dataset.table.copy(), list(dataset.warnings)
    cells = dataset.column("label") if config.label != "none" else np.full(len(table), "", object)
    codes, typed = pd.factorize(np.where(cells == "?", "", cells))
    coding = _coding(_names(dataset, list(typed), listed, config.source), config.source)
    targets = np.full((len(typed), len(coding.classes)), IGNORED, np.uint8)
    for code in np.flatnonzero(typed != ""):
        try:
            targets[code] = coding.target(typed[code])
        except InputError as error:
            raise InputError(f"{where(table, codes == code)}: {error}") from None
    targets = targets[codes]
    if "blanks" in table:
        marks, typed = pd.factorize(table.pop("blanks").to_numpy(object))
        is_blank = (coding.targets(typed)[marks] == 1) & (targets == IGNORED)
        notes += _read_blanks(targets, is_blank, coding.classes, config, dataset.guesses)
    elif config.blank == "absent":
        targets[dataset.column("label") == ""] = 0
    texts = np.array(of_flags(targets, coding.classes, config.source), object)
    put(table, "label", texts)
    if (blank := texts == "").any():
        if dataset.classes and not listed:
            table = table[~blank]
            notes.append(f"{blank.sum()} samples have no known label, and are left out. {_UNLABELLED}")
        elif listed or not targets.any(axis=1).all():
            notes.append(f"{blank.sum()} of {len(table)} samples have no label.")
        else:
            raise InputError(
                f"{where(table, blank)} has an empty label. If it has no finding, write none. " + _UNLABELLED
            )
    notes += _one_sided(targets[texts != ""], coding.classes, config.source)
    return replace(dataset, table=table, warnings=notes, classes=coding.classes, multilabel=True)


def _read_blanks(
    targets: Array, blank: Array, names: list[str], config: DataConfig, guesses: dict[str, bool]
) -> list[str]:
    """Set the `blank` entries of `targets` to absent, if that is what they mean. Both are (N, labels)."""
    if not blank.any():
        return []
    start = f"{blank.sum():,} of {blank.size:,} label entries are blank"
    # Where the classes are listed, a row of blanks may be waiting for its annotator.
    waiting = np.asarray(blank.all(axis=1) & (config.blank == "auto" and config.classes is not None))
    blank = blank & ~waiting[:, None]
    only_ticked = np.asarray(blank.any(axis=0) & (targets == 1).any(axis=0) & ~(targets == 0).any(axis=0))
    seem_absent = guesses.setdefault("blanks are absent", bool(only_ticked.any()))
    if config.blank == "unknown" or (config.blank == "auto" and not seem_absent):
        return [
            f"{start}, and are read as unknown: they count in no loss and no score. If a blank means absent, "
            "set data.blank=absent."
        ]
    targets[blank] = 0
    if config.blank == "absent":
        return [f"{start}, and are read as absent, as data.blank says."]
    if not only_ticked.any():
        return [f"{start}, and are read as absent, as they were when the study began."]
    return [
        f"{start}, and are read as absent{', except in rows that are all blank' * bool(waiting.any())}, "
        f"since '{names[only_ticked.argmax()]}' has 1s and blanks but no 0. If a blank means not known, set "
        "data.blank=unknown."
    ]


def _names(dataset: Dataset, typed: list[str], listed: list[str] | None, source: str) -> list[str]:
    if listed and dataset.classes and set(map(name_key, listed)) != set(map(name_key, dataset.classes)):
        raise InputError(f"data.classes should name the label columns of {source}, and no others.")
    if names := listed or dataset.classes:
        return names
    names = list(merged_names(name for text in typed for name in LabelSet.named_in(text)).values())
    if fault := lists_of_others(names):
        raise InputError(f"In {source}, {fault}")
    return names


def _coding(names: list[str], source: str) -> LabelSet:
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            f"{source} has {len(names)} labels, and multi-label data needs 2 to {MAX_CLASSES}. Name a column "
            "of a|b, or a list of columns, in data.label; or list the labels in data.classes."
        )
    names = list(map(plain_name, names))
    keys = set(map(name_key, names))
    for name in names:
        if "|" in name or name_key(name) == "none" or name_key(f"{name}?") in keys:
            raise InputError(
                f"In {source}, the label '{name}' could be misread in a list such as a|b?. Rename it."
            )
    return LabelSet(names)


def _one_sided(targets: Array, names: list[str], source: str) -> list[str]:
    never_absent = ~(targets == 0).any(axis=0)
    if len(targets) and never_absent.all():
        raise InputError(
            f"In {source}, no label is ever absent. Set data.blank=absent if blanks mean that, or "
            "write 0 for absent."
        )
    lacking = np.flatnonzero(never_absent | ~(targets == 1).any(axis=0)) if len(targets) else np.empty(0, int)
    shown = abridged(f"'{names[place]}'" for place in lacking)
    return [f"Labels that are never present, or never absent, cannot be learnt: {shown}."] * bool(shown)
