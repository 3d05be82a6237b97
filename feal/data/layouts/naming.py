"""This module knows what people mean by the names that they give to folders and tables."""

import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from feal.data import files
from feal.data.sample_table import SPLIT_WORDS, UNLABELLED_WORDS
from feal.data.tables.reader import header_key

IMAGE_FOLDERS = {"images", "image", "imgs", "img", "original", "imagestr", "imagests", "jpegimages"}
MASK_FOLDERS = {
    *("masks", "mask", "labels", "labelstr", "labelsts", "groundtruth", "gt"),
    *("segmentations", "segmentationclass", "annotations"),
}
MASK_WORDS = re.compile(
    r"masks?|labels?|gts?|ground|truths?|groundtruths?|segs?|segmentations?|ann|annot\w*|manual"
)
IMAGE_WORDS = re.compile(r"images?|imgs?|imaging|originals?|inputs?|volumes?|scans?|frames")
_FILLER = re.compile(
    rf"{MASK_WORDS.pattern}|{IMAGE_WORDS.pattern}|(meta)?data(set)?|set|split|dir|list|files|audio"
)
_CASE = re.compile(
    r"(?i)(?<![a-z])(case|pat|patient|pt|sub|subj|subject|participant|study|exam|tcga|brats)(?![a-z])"
)
_SITE = re.compile(
    r"(?i)site|cent(er|re)|hospital|client|domain|clinic|institut|vendor|scanner|node|lab(?![a-z])"
)
_VISIT = re.compile(r"(?i)(study|exam|visit|ses|session|series|scan|day|week)[ _.-]?\d.*|ses-\w+|anat")
_PART = re.compile(r"parts?|batch|folds?|chunk|shard|archive|disc|disk|subset|folder|images?|imgs?")
_DIAGNOSIS = re.compile(r"benign|malignant|normal|abnormal|healthy|ill|sick|covid|pneumonia|glioma")
_SIDES = {word: side for word, side in SPLIT_WORDS.items() if word not in UNLABELLED_WORDS}
SHARD = re.compile(r"(?:(.+)-\d{5}-of-\d{5}|part[-.]\d).*\.parquet")
"""One of the pieces in which Hugging Face, Spark or Dask saves a table."""


@lru_cache(maxsize=1 << 16)
def split_up(name: str) -> tuple[str, ...]:
    """`JPEGImages` is `jpeg` and `images`; `part_01` is `part` and `01`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced.casefold()))


def is_image_folder(name: str) -> bool:
    return header_key(name) in IMAGE_FOLDERS


def is_mask_folder(name: str) -> bool:
    return header_key(name) in MASK_FOLDERS


def mentions(words: re.Pattern[str], name: str) -> bool:
    return any(map(words.fullmatch, split_up(name)))


@lru_cache(maxsize=1 << 16)
def side(name: str) -> tuple[str, str]:
    """Return the split that a name speaks of, or "", and what else it says: nothing in `train_images`."""
    if name.casefold() in _SIDES:
        return _SIDES[name.casefold()], ""
    if nnunet := re.fullmatch(r"(?:images|labels)(tr|ts)", name.casefold()):
        return {"tr": "train", "ts": "test"}[nnunet[1]], ""
    words = split_up(name)
    if len(found := [word for word in words if word in _SIDES and word not in ("pool", "dev")]) != 1:
        return "", name
    if all(word in found or word.isdigit() or _FILLER.fullmatch(word) for word in words):
        return _SIDES[found[0]], ""
    return _SIDES[found[0]], re.sub(rf"(?i)[ _.-]*{found[0]}", "", name, count=1).strip(" _.-")


def are_numbered(names: Collection[str]) -> bool:
    """Tell whether names could be those of cases: each has a digit, and none says that it is a site."""
    return len(names) > 1 and all(re.search(r"\d", name) and not _SITE.search(name) for name in names)


def are_cases(names: Collection[str]) -> bool:
    return are_numbered(names) and all(map(_CASE.search, names))


def are_patients(names: Collection[str]) -> bool:
    """Unlike cases, these are never a patient's studies."""
    return are_cases(names) and not any(map(is_visit, names))


def is_visit(name: str) -> bool:
    return bool(_VISIT.fullmatch(name))


def are_sites(names: Collection[str]) -> bool:
    return all(map(_SITE.search, names))


def are_parts(names: Collection[str]) -> bool:
    """Tell whether the names differ only in a number, as those of one download's parts do."""
    stems = {tuple(word for word in split_up(name) if not word.isdigit()) for name in names}
    return len(names) > 1 and len(stems) == 1 and any(map(_PART.fullmatch, stems.pop()[-1:]))


def are_diagnoses(names: Collection[str]) -> bool:
    return any(_DIAGNOSIS.fullmatch(name.casefold()) for name in names)


def table_names(paths: list[Path]) -> list[str]:
    """Tables in one folder go by their own names, and others by their folders'."""
    paths = list(map(files.unzipped, paths))
    in_one_folder = len({path.parent for path in paths}) == 1
    stems = [(shard[1] or "") if (shard := SHARD.fullmatch(path.name)) else path.stem for path in paths]
    return [
        stem if in_one_folder else path.parent.name + (f"_{stem}" if stem.casefold() in SPLIT_WORDS else "")
        for path, stem in zip(paths, stems, strict=True)
    ]


def sites_and_splits(names: list[str]) -> list[dict[str, str]]:
    """Read what the names of several tables say: `north`, `north_test` or `train_labels`."""
    said, has_tests = [], any(side(name)[0] == "test" for name in names)
    for name in names:
        site, _, last = name.replace("-", "_").rpartition("_")
        split, rest = side(name) if has_tests else ("", name)
        split, rest = (last, name[: len(site)]) if last.casefold() in SPLIT_WORDS else (split, rest)
        said.append({"site": rest, "split": split})
    tested = {part["site"] for part in said if SPLIT_WORDS.get(part["split"].casefold()) == "test"}
    trained = {part["site"] for part in said if SPLIT_WORDS.get(part["split"].casefold()) != "test"}
    if len(trained) == 1 and tested - trained:
        # No site has only test samples, so the rest of these names says something else.
        return [{"site": "", "split": part["split"] or "train"} for part in said]
    return said
