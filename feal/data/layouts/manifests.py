"""This module finds the files that a manifest's cells mean, and merges its rows for one file."""

import filecmp
import os
import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from feal.data import files
from feal.data.dataset import ReadRequest
from feal.data.layouts import naming
from feal.data.sample_table import where
from feal.data.tables.identifiers import PREFIX
from feal.data.tables.reader import Table
from feal.data.tables.roles import SEVERAL_FILES
from feal.errors import InputError
from feal.schema import name_key
from feal.targets import LabelSet
from feal.targets.multilabel import NONE

_LISTED = re.compile(r"""\.\w{3,4}['"]?[,;| ]""")
_BOX = re.compile(r"(?i)bbox|[xy]_?(min|max)|polygon")


def narrowed(paths: list[str], role: str, hints: Iterable[str]) -> list[str]:
    """Keep those files of one name that best fit `hints`: a row's label, site, split and table."""
    if len(paths) < 2:
        return paths
    said = {naming.side(word)[0] or word for hint in hints for word in naming.split_up(hint)}

    def in_masks(folders: list[str]) -> bool:
        return any(naming.mentions(naming.MASK_WORDS, folder) for folder in folders)

    scores: list[Callable[[list[str]], int]] = [
        lambda folders: in_masks(folders) == (role == "mask"),
        lambda folders: sum((naming.side(w)[0] or w) in said for w in naming.split_up("/".join(folders))),
        lambda folders: all(naming.side(folder)[0] != "test" for folder in folders),
    ]
    shared = len(os.path.commonprefix([path.split("/") for path in paths]))  # noqa: RUF071
    for score in scores:
        points = [score(path.split("/")[shared:-1]) for path in paths]
        paths = [path for path, earned in zip(paths, points, strict=True) if earned == max(points)]
    return paths[:1] if all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]) else paths


def resolved(table: pd.DataFrame, finder: files.Finder, name: str, column: str) -> pd.DataFrame:
    """Put absolute paths in place of the cells of `column`, in the table called `name`."""
    _require_files(table, finder, column)
    if (blank := np.flatnonzero(table["path"] == "")).size:
        raise InputError(
            f"{where(table, blank[0])} names no file in column '{column}'. Fill in its path, or remove the "
            "row. To read the table as features, set data.path=none."
        )
    hints = table[[role for role in ("label", "site", "split") if role in table]].to_numpy(object).tolist()

    def find(role: str, place: int, cell: str) -> str:
        found = narrowed(finder.matches(cell), role, (name, *hints[place]))
        if len(found) > 1:
            raise InputError(
                f"{where(table, place)}: '{cell}' may be {found[0]} or {found[1]}. Add its folder. "
                + SEVERAL_FILES
            )
        return found[0] if found else finder.find(cell)

    for role in {"path", "mask"}.intersection(table):
        cells = enumerate(table[role].tolist())
        table[role] = pd.Series([cell and find(role, i, cell) for i, cell in cells], table.index, object)
    if "mask" in table and (same := np.flatnonzero(table["path"] == table["mask"])).size:
        raise InputError(f"{where(table, same[0])}: the image and its mask are one file. Is one missing?")
    return table


def _require_files(table: pd.DataFrame, finder: files.Finder, column: str) -> None:
    cells = [(place, cell) for place, cell in enumerate(table["path"]) if cell]
    for place, cell in cells:
        has_several = sum(map(cell.lower().count, files.MEDIA)) > 1 and _LISTED.search(cell)
        if has_several and not finder.matches(cell):
            raise InputError(f"{where(table, place)}: column '{column}' lists several files. {SEVERAL_FILES}")
    if cells and not any(finder.matches(cell) for _, cell in cells):
        raise InputError(
            f"{where(table, cells[0][0])}: {finder.find(cells[0][1])} does not exist, nor do the other files "
            f"in column '{column}'. Put them beside the table, or set data.path=none to read it as features."
        )


def one_row_each(table: pd.DataFrame, head: Table, request: ReadRequest, notes: list[str]) -> pd.DataFrame:
    """Rows that give one file several findings, or several readers' opinions, become one sample."""
    same = [role for role in ("path", "start", "end", "site", "split", "group") if role in table]
    if "mask" in table or "label" not in table or not table.duplicated(same).any():
        return table
    merged, said = _merged(table, same, "label")
    differing = {place for place, texts in enumerate(said) if len(set(map(name_key, texts))) > 1}
    if not differing and not table.duplicated([*same, "id"]).any():
        return table
    has_boxes = request.config.task == "auto" and any(map(_BOX.match, head.header))
    for place in sorted(differing):
        if not (request.multilabel or has_boxes) or not all(map(LabelSet.named_in, said[place])):
            raise InputError(
                f"{where(merged, place)}: '{merged['id'][place]}' is listed twice or more, as "
                f"'{said[place][0]}' and '{said[place][1]}'. Write a manifest with one row for each file: "
                "the class that its readers agree on, or all its findings joined as a|b."
                + " With data.task=multilabel, feal joins them."
                * (not request.multilabel and not has_boxes)
            )
    labels = [_union(texts) if place in differing else "".join(texts[:1]) for place, texts in enumerate(said)]
    merged["label"] = pd.Series(labels, dtype=object)
    notes.append(
        f"{len(table):,} rows name {len(merged):,} files. Each file is one sample, with every label that any "
        "of its rows gives."
    )
    return merged


def _merged(table: pd.DataFrame, same: list[str], role: str) -> tuple[pd.DataFrame, list[tuple[str, ...]]]:
    """Keep the first of the rows that are alike in `same`, and list all that they say for `role`."""
    numbers = table.groupby(same, sort=False).ngroup()
    said = [tuple(dict.fromkeys(filter(None, cells))) for _, cells in table[role].groupby(numbers)]
    return table[~numbers.duplicated()].reset_index(drop=True), said


def _union(texts: Iterable[str]) -> str:
    """A label that no row has is absent if some row says so, and otherwise not known."""
    rows = [text.split("|") for text in texts]
    parts = dict.fromkeys(part for row in rows for part in row)
    known = [part for part in parts if not part.endswith("?") or all(part in row for row in rows)]
    return "|".join(known) or NONE


def without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """Rows that give one image several masks become one sample."""
    if not (repeated := table.duplicated("path")).any():
        return table
    if (crossing := repeated & ~table.duplicated(["path", "file"])).any():
        place = int(np.flatnonzero(crossing)[0])
        first = table["file"][table["path"] == table["path"].iloc[place]].iloc[0]
        raise InputError(
            f"{where(table, place)} names a file that {first} lists too. Give just one of the tables."
        )
    if "mask" not in table:
        return table
    same = [role for role in table if role not in ("mask", "row", "label") and not role.startswith(PREFIX)]
    merged, masks = _merged(table, same, "mask")
    merged["mask"] = pd.Series([paths[0] if paths else "" for paths in masks], dtype=object)
    merged["more_masks"] = [paths[1:] for paths in masks]
    return merged
