"""The site and split that a table's name gives, where a data set has several tables."""

import re
from pathlib import Path

from feal.data import files
from feal.data.dataset import SPLIT_WORDS
from feal.data.layouts import words

SHARD = re.compile(r"(?:(.+)-\d{5}-of-\d{5}|part[-.]\d).*\.parquet")
"""One of the pieces in which Hugging Face, Spark or Dask saves a table."""


def of(paths: list[Path]) -> list[str]:
    """Tables in one folder go by their own names, and others by their folders'."""
    paths = list(map(files.unzipped, paths))
    in_one_folder = len({path.parent for path in paths}) == 1
    stems = [(shard[1] or "") if (shard := SHARD.fullmatch(path.name)) else path.stem for path in paths]
    return [
        stem if in_one_folder else path.parent.name + (f"_{stem}" if stem.casefold() in SPLIT_WORDS else "")
        for path, stem in zip(paths, stems, strict=True)
    ]


def sites_and_splits(names: list[str]) -> list[dict[str, str]]:
    """What the names of several tables say: `north`, `north_test` or `train_labels`."""
    said, has_tests = [], any(words.side(name)[0] == "test" for name in names)
    for name in names:
        site, _, last = name.replace("-", "_").rpartition("_")
        split, rest = words.side(name) if has_tests else ("", name)
        split, rest = (last, name[: len(site)]) if last.casefold() in SPLIT_WORDS else (split, rest)
        said.append({"site": rest, "split": split})
    tested = {own["site"] for own in said if SPLIT_WORDS.get(own["split"].casefold()) == "test"}
    trained = {own["site"] for own in said if SPLIT_WORDS.get(own["split"].casefold()) != "test"}
    if len(trained) == 1 and tested - trained:
        # No site has only test samples, so the rest of these names says something else.
        return [{"site": "", "split": own["split"] or "train"} for own in said]
    return said
