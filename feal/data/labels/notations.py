"""This module reads labels as programs write them: lists and dicts as text, and -1 for no label."""

import ast
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.labels import multilabel
from feal.data.sample_table import where
from feal.errors import InputError
from feal.schema import name_key
from feal.targets.multilabel import NONE, LabelSet

MINUS_ONE_IS_A_CLASS = "-1 is a class"
_BRACKETED = re.compile(r"(?s)\[.*\]|\{.*\}|\(.*\)")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"][^,'"]*)""")


def plain(dataset: Dataset, config: DataConfig, listed: list[str] | None) -> Dataset:
    """Rewrite each label as a class's name, as `a|b`, or as empty. What `data.classes` lists stays."""
    if not config.infer or config.label == "none" or dataset.masks or dataset.multilabel:
        return dataset
    codes, typed = pd.factorize(dataset.column("label"))
    known = {"", "?", *map(name_key, listed or ())}
    texts = [text for text in typed if name_key(text) not in known]
    notes = list(dataset.warnings)
    try:
        sets = {} if config.task == "classification" else _sets(texts, config, listed, notes)
    except _Unclear as error:
        raise InputError(
            f"{where(dataset.table, dataset.column('label') == error.args[0])}: the label "
            f"{error.args[0][:60]} is a list or dict that does not plainly name classes. Write a manifest "
            "with one class in each row, or several as a|b."
        ) from None
    several = any(len(names) != 1 for names in sets.values())
    if several and config.task == "auto" and notes == dataset.warnings:
        notes.append(
            "The labels are read as lists, which makes the data multi-label. If each is a plain class, set "
            "data.task=classification."
        )
    written = {text: "|".join(names) or NONE for text, names in sets.items()}
    is_one_class = not several and config.task != "multilabel"
    if is_one_class and (marks := _unlabelled(texts, list(typed), listed, dataset.guesses)):
        written |= dict.fromkeys(marks, "")
        notes.append(
            f"{np.isin(dataset.column('label'), marks).sum()} samples have the label -1, which is read as "
            "no label. If it is a class, list the classes in data.classes."
        )
    if not written:
        return dataset
    labels = np.array([written.get(text, text) for text in typed], object)[codes]
    table = dataset.table.assign(label=pd.Series(labels, dataset.table.index, object))
    return replace(dataset, table=table, warnings=notes, multilabel=several)


class _Unclear(Exception):
    """This error holds a label that cannot be read."""


def _unlabelled(
    texts: list[str], every: list[str], listed: list[str] | None, guesses: dict[str, bool]
) -> list[str]:
    """List the spellings of -1, unless it is one of the classes -1 and 1, or on a scale that has -2."""
    others = set(map(name_key, listed or every)) - {"", "?", "-1"}
    is_class = not listed and (others == {"1"} or any(re.match(r"-\d", key) for key in others))
    marks = [text for text in texts if name_key(text) == "-1"]
    return [] if marks and guesses.setdefault(MINUS_ONE_IS_A_CLASS, is_class) else marks


def _sets(
    texts: list[str], config: DataConfig, listed: list[str] | None, notes: list[str]
) -> dict[str, list[str]]:
    """Return the names in each text that lists some."""
    bracketed = list(filter(_BRACKETED.fullmatch, texts))
    if dicts := {text: _dict(text) for text in bracketed if text[0] == "{" and ":" in text}:
        return _of_dicts(dicts, notes) | {text: [] for text in bracketed if not _items(text)}
    # Without quotation marks, (0, 10] and [10, 20] are ranges, and [other] is a name.
    if bracketed and (len(bracketed) == len(texts) or any(text[1] in "'\"" for text in bracketed)):
        lists = {text: _items(text) for text in bracketed}
        return _of_flags(lists, listed) or lists
    if any(map(multilabel.is_list, texts)):
        return {}
    for separator in ";,":
        lists = {text: [part.strip() for part in text.split(separator) if part.strip()] for text in texts}
        if _are_lists(list(lists.values()), config, listed):
            return {text: list(filter(LabelSet.named_in, names)) for text, names in lists.items()}
    return {}


def _are_lists(lists: list[list[str]], config: DataConfig, listed: list[str] | None) -> bool:
    """`Carcinoma, ductal` is one class. The parts of a list also occur apart, unless lists were asked for."""
    longer = [parts for parts in lists if len(parts) > 1]
    if listed:
        known = set(map(name_key, listed))
        return bool(longer) and all(name_key(part) in known for parts in longer for part in parts)
    seen = Counter(part for parts in lists for part in parts)
    alone = {parts[0] for parts in lists if len(parts) == 1}
    plain = sum(min(map(seen.__getitem__, parts)) > 1 and not alone.isdisjoint(parts) for parts in longer)
    return plain >= 2 or (config.task == "multilabel" and bool(longer))


def _items(text: str) -> list[str]:
    """Split a list as Python, JSON or NumPy writes it. NumPy leaves out the commas."""
    inner = re.sub(r"np\.\w+\((.*?)\)", r"\1", text[1:-1])
    if re.search(r"[\[{]", re.sub(r"'[^']*'|\"[^\"]*\"", "", inner)):
        raise _Unclear(text)
    if re.fullmatch(r"[\d\s.,-]*", inner):
        items = [name_key(item.removesuffix(".")) for item in inner.replace(",", " ").split()]
        if any("." in item for item in items):
            raise _Unclear(text)
        return items
    with suppress(ValueError):
        return [str(item) for item in json.loads(f"[{inner}]")]
    return ["".join(found).strip() for found in _ITEM.findall(inner)]


def _of_flags(lists: dict[str, list[str]], listed: list[str] | None) -> dict[str, list[str]] | None:
    """Lists of 0 and 1, all of one length, have a place for each label."""
    widths = set(map(len, lists.values()))
    if len(widths) > 1 or widths <= {0, 1}:
        return None
    if not all(name_key(item) in multilabel.FLAGS for items in lists.values() for item in items):
        return None
    names = listed if listed and {len(listed)} == widths else list(map(str, range(widths.pop())))
    return {
        text: [name for name, item in zip(names, items, strict=True) if multilabel.FLAGS[name_key(item)]]
        for text, items in lists.items()
    }


def _dict(text: str) -> dict[str, str]:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(found := parse(text), dict):
                return {str(key): name_key(str(value)) for key, value in found.items()}
    raise _Unclear(text)


def _of_dicts(dicts: dict[str, dict[str, str]], notes: list[str]) -> dict[str, list[str]]:
    """The values say whether each key is present, or else a dict has only the keys that are."""
    values = {value for entries in dicts.values() for value in entries.values()}
    if values <= multilabel.FLAGS.keys():
        return {text: [key for key in found if multilabel.FLAGS[found[key]]] for text, found in dicts.items()}
    are_numbers = all(re.fullmatch(r"[\d.]+", value) for value in values)
    if not are_numbers or len(set(map(frozenset, dicts.values()))) == 1:
        raise _Unclear(next(iter(dicts)))
    notes.append(
        "The labels are dicts. Each key is read as a label that is present, whatever its number. To decide "
        "otherwise, write each sample's labels as a|b."
    )
    return {text: list(entries) for text, entries in dicts.items()}
