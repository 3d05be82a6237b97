"""This package holds all that differs, in reading labels, between one class, several labels and a mask.

The column `label` of the sample table holds a class's name, a list such as `a|b`, or the word "mask".
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.labels import multilabel, notations
from feal.data.sample_table import put, respell, where
from feal.errors import InputError, abridged, did_you_mean
from feal.maths.arrays import Array
from feal.schema import MAX_CLASSES, mask_names, merged_names, name_key, plain_name
from feal.targets import LabelSet


@dataclass(frozen=True)
class ClassLabels:
    """These are the labels of a data set whose samples have one class each."""

    dataset: Dataset

    @property
    def texts(self) -> Array:
        return self.dataset.column("label")

    def classes(self, places: Array | slice = slice(None)) -> list[str]:
        """List the classes to learn."""
        return [name for name in self.names(places) if name not in self.dataset.unknown]

    def names(self, places: Array | slice = slice(None)) -> list[str]:
        """List the classes that are fixed, or else those that these samples have, unknown ones included."""
        if self.dataset.classes:
            return self.dataset.classes
        return list(merged_names(filter(None, pd.unique(self.texts[places]))).values())

    def members(self, places: Array) -> dict[str, Array]:
        """Give, for each class, those of these samples that have it."""
        found = pd.Series(places).groupby(self.texts[places]).indices
        return {name: places[found.get(name, [])] for name in self.names()}

    def strata(self, places: Array) -> Array:
        """Number the kinds of sample that a split keeps in proportion."""
        return np.asarray(self._codes[places])

    def ranks(self, places: Array) -> Array:
        """Number the strata in the classes' own order. Any others follow."""
        order = pd.unique(np.array([*self.names(), *pd.unique(self.texts)], object))
        return np.asarray(pd.Index(order).get_indexer(pd.Index(self.texts[places])))

    @cached_property
    def _codes(self) -> Array:
        return np.asarray(pd.factorize(self.texts)[0])

    def unseen(self, pool: Array, test: Array) -> list[str]:
        """Warn of test samples of a class that a fully labelled pool lacks."""
        taught = set(self.texts[pool])
        unseen = Counter(label for label in self.texts[test] if label not in taught)
        if "" in taught or not taught or not unseen:
            return []
        names = abridged(f"'{name}'" for name in sorted(unseen))
        return [
            f"{unseen.total()} test samples are of a class that the training pool lacks: {names}. "
            "Check its spelling, or set data.split=none."
        ]


class LabelSets(ClassLabels):
    """In multi-label data, each sample has any number of the classes."""

    def members(self, places: Array) -> dict[str, Array]:
        codes, present = self._present(places)
        return {name: places[column[codes]] for name, column in zip(self.classes(), present.T, strict=True)}

    def strata(self, places: Array) -> Array:
        """Most sets of labels are too rare to stratify by, so a sample goes by its rarest label, if any."""
        codes, present = self._present(places)
        sizes = np.bincount(codes) @ present
        rarity = np.column_stack([np.where(present, sizes, np.inf), np.full(len(present), len(places) + 1)])
        return np.asarray(rarity.argmin(axis=1)[codes])

    def ranks(self, places: Array) -> Array:
        return self.strata(places)

    def _present(self, places: Array) -> tuple[Array, Array]:
        codes, texts = pd.factorize(self.texts[places])
        return codes, LabelSet(self.classes()).targets(texts) == 1

    def unseen(self, pool: Array, test: Array) -> list[str]:
        return []


class MaskLabels(ClassLabels):
    """In segmentation, a sample has each class that its mask shows."""

    def classes(self, places: Array | slice = slice(None)) -> list[str]:
        assert self.dataset.masks
        return self.dataset.classes or mask_names(self.dataset.masks.classes)

    def members(self, places: Array) -> dict[str, Array]:
        assert self.dataset.masks
        places = places[self.texts[places] != ""]
        shown = [self.dataset.masks.classes_in(row) for row in self.dataset.rows[places]]
        return {name: places[[i in found for found in shown]] for i, name in enumerate(self.classes())}


def labels_of(dataset: Dataset) -> ClassLabels:
    return (MaskLabels if dataset.masks else LabelSets if dataset.multilabel else ClassLabels)(dataset)


def tidied(dataset: Dataset, config: DataConfig, asks_for_sets: bool) -> Dataset:
    """Decide which kind the labels are of, give each one spelling, and check them against `data.classes`."""
    fixed = _fixed_classes(config)
    dataset = notations.plain(dataset, config, fixed)
    if asks_for_sets or dataset.multilabel or multilabel.are_meant(dataset.column("label"), config, fixed):
        dataset = multilabel.tidied(dataset, config, fixed)
        dataset = dataset.warned(_near_spellings(dataset.classes or []))
        return replace(dataset, classes=fixed or dataset.classes)
    table, notes, classes = dataset.table.copy(), list(dataset.warnings), fixed or dataset.classes
    _tidy_labels(table, config, None if dataset.masks else classes, notes)
    if dataset.masks and classes and len(dataset.masks.classes) > len(classes):
        found = ", ".join(same[0] for same in dataset.masks.classes)
        raise InputError(f"data.classes names {len(classes)} classes, but the masks hold {found}.")
    return replace(dataset, table=table, warnings=notes, classes=classes)


def _fixed_classes(config: DataConfig) -> list[str] | None:
    if config.classes is None:
        return None
    names = [plain_name(str(name)) for name in config.classes]
    if len(set(map(name_key, names)) - {""}) < max(2, len(names)) or len(names) > MAX_CLASSES:
        raise InputError(f"data.classes should list from 2 to {MAX_CLASSES} different names.")
    return names


def _tidy_labels(
    table: pd.DataFrame, config: DataConfig, classes: list[str] | None, notes: list[str]
) -> None:
    if "label" not in table or (config.label == "none" and "mask" not in table):
        put(table, "label", "")
    table.loc[table["label"] == "?", "label"] = ""
    names = respell(table, "label", classes, notes)
    if classes and (name := next((name for name in names if name and name not in classes), None)):
        hint = did_you_mean(name, classes)
        raise InputError(f"{where(table, table['label'] == name)}: '{name}' is not in data.classes. {hint}")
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
