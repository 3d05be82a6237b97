"""One line tells how the data was read, so that a wrong reading is seen before anything is learnt."""

from collections import Counter
from pathlib import Path

import pandas as pd

from feal.config.data import DataConfig
from feal.data import files, unsupported
from feal.data.dataset import Dataset
from feal.errors import listed
from feal.schema.geometry import Slice

MOST_NAMED = 6


def line(dataset: Dataset, config: DataConfig) -> str:
    table, account = dataset.table, dataset.account
    geometry = dataset.geometry
    samples = geometry.counted(len(table))
    if isinstance(geometry, Slice):
        samples += f" of {table['volume'].nunique():,} volumes"
    if geometry.has_pixels and (geometry.channels not in (1, 3) or "more_paths" in table):
        samples += f" with {geometry.channels} channels"

    def source(role: str, otherwise: str) -> str:
        is_used = role in table and (table[role] != "").any()
        return account.taken.get(role, "the data's own") if is_used else otherwise

    tested = f", tested on '{config.test_split}'" * (config.test_split is not None and "split" in table)
    parts = {
        "Samples": f"{samples} {account.samples}".strip(),
        "spans": f"{account.taken['start']} to {account.taken['end']}" if "recording" in table else "",
        "labels": source("label", "none"),
        "sites": source("site", "none given"),
        "split": source("split", "drawn") + tested,
        "groups": source("group", ""),
        "unused": ", ".join(account.unused) or "nothing",
    }
    return " ".join("; ".join(f"{name}: {text}" for name, text in parts.items() if text).split()) + "."


def unused_files(root: Path, names: list[str], dataset: Dataset) -> list[str]:
    used = set(dataset.account.files)
    for column in {"path", "mask", "file", "more_paths", "more_masks"}.intersection(dataset.table):
        cells = pd.unique(dataset.table[column].to_numpy(object))
        used.update((path for cell in cells for path in cell) if column.startswith("more_") else cells)
    start = len(f"{root}/")
    inside = {path[start:].replace("\\", "/") for path in used if path}
    return [name for name in names if name not in inside and name.rpartition("/")[0] not in inside]


def summarised(names: list[str]) -> list[str]:
    """Return the top folders with the most of these files, and then the loose ones."""
    counts = Counter(name.partition("/")[0] for name in names if "/" in name)
    only = {name.partition("/")[0]: name for name in names}
    folders = [f"{n:,} files in {top}/" if n > 1 else only[top] for top, n in counts.most_common()]
    loose = [name for name in names if "/" not in name]
    if len(counts) > MOST_NAMED:
        folders = [f"{counts.total():,} files in {len(counts):,} folders, such as {only[next(iter(counts))]}"]
    return folders + [listed(loose)] * bool(loose)


def unread_media(names: list[str]) -> list[str]:
    unread = (name for name in names if files.has_suffix(name, unsupported.UNREAD_MEDIA))
    counts = Counter(Path(name).suffix.lower() for name in unread)
    return [
        f"{n} {suffix} files are left out: feal does not read that format." for suffix, n in counts.items()
    ]
