"""From the cells of a manifest to the files that they mean."""

import filecmp
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from feal.data import files
from feal.data.dataset import where
from feal.data.layouts import words
from feal.errors import InputError


def narrowed(paths: list[str], role: str, hints: Iterable[str]) -> list[str]:
    """Of files with one name, those that best fit `hints`: a row's label, site, split and table."""
    if len(paths) < 2:
        return paths
    said = {words.side(word)[0] or word for hint in hints for word in words.split_up(hint)}

    def in_masks(folders: list[str]) -> bool:
        return any(words.mentions(words.MASK_WORDS, folder) for folder in folders)

    scores: list[Callable[[list[str]], int]] = [
        lambda folders: in_masks(folders) == (role == "mask"),
        lambda folders: sum((words.side(w)[0] or w) in said for w in words.split_up("/".join(folders))),
        lambda folders: all(words.side(folder)[0] != "test" for folder in folders),
    ]
    shared = min(
        i for i, parts in enumerate(zip(*(p.split("/") for p in paths), strict=False)) if len(set(parts)) > 1
    )
    for score in scores:
        points = [score(path.split("/")[shared:-1]) for path in paths]
        paths = [path for path, own in zip(paths, points, strict=True) if own == max(points)]
    return paths[:1] if all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:]) else paths


def resolved(table: pd.DataFrame, finder: files.Finder, name: str) -> pd.DataFrame:
    """The samples of the table called `name`, with absolute paths."""
    if (blank := np.flatnonzero(table["path"] == "")).size:
        raise InputError(f"{where(table, blank[0])} names no file. Fill in its path, or remove the row.")
    hints = table[[role for role in ("label", "site", "split") if role in table]].to_numpy(object).tolist()

    def find(role: str, place: int, cell: str) -> str:
        found = narrowed(finder.matches(cell), role, (name, *hints[place]))
        if len(found) > 1:
            raise InputError(
                f"{where(table, place)}: '{cell}' may be {found[0]} or {found[1]}. Add its folder."
            )
        return found[0] if found else finder.find(cell)

    for role in {"path", "mask"}.intersection(table):
        cells = enumerate(table[role].tolist())
        table[role] = pd.Series([cell and find(role, i, cell) for i, cell in cells], table.index, object)
    if "mask" in table and (same := np.flatnonzero(table["path"] == table["mask"])).size:
        raise InputError(f"{where(table, same[0])}: the image and its mask are one file. Is one missing?")
    return table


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
    same = [role for role in table if role not in ("mask", "row", "label")]
    numbers = table.groupby(same, sort=False).ngroup()
    own = [tuple(dict.fromkeys(filter(None, cells))) for _, cells in table["mask"].groupby(numbers)]
    merged = table[~numbers.duplicated()].reset_index(drop=True)
    merged["mask"] = pd.Series([paths[0] if paths else "" for paths in own], dtype=object)
    merged["more_masks"] = [paths[1:] for paths in own]
    return merged
