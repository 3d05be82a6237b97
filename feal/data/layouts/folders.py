"""Folders of images or recordings, whose names give the site, split and class, or pair images with masks."""

import re
from pathlib import Path

from feal.data import files
from feal.data.dataset import SPLIT_WORDS, Dataset, Request, sample_table
from feal.data.media import decoding
from feal.data.tables.reader import header_key
from feal.errors import InputError
from feal.schema import name_key

IMAGE_FOLDERS = {"images", "image", "imgs", "img", "original", "imagestr"}
MASK_FOLDERS = {"masks", "mask", "labels", "labelstr", "groundtruth", "gt", "segmentations", "annotations"}
UNLABELLED = ("unlabelled", "unlabeled")
_MASK_ENDING = re.compile(r"(?i)[ _-](mask|segmentation|seg|gt)$")


def read(root: Path, names: list[str], request: Request) -> Dataset:
    """`names` are paths from `root`."""
    config = request.config
    pairs = pair(root, names) if config.mask != "none" and config.task != "classification" else None
    ids = list(pairs or names)
    if request.like:
        return decoding.read(
            root.name, sample_table(id=ids, path=[str(root / name) for name in ids]), request, []
        )
    segmented = pairs is not None or config.task == "segmentation"
    splits, levels = _levels(ids, IMAGE_FOLDERS if segmented else set())
    sites, labels = _sites(root, ids, levels) if segmented else _sites_and_classes(root, ids, levels, request)
    table = sample_table(
        id=ids,
        path=[str(root / name) for name in ids],
        mask=None if pairs is None else [mask and str(root / mask) for mask in pairs.values()],
        label=labels,
        site=sites,
        split=splits if len(set(splits) - {""}) > 1 else None,
    )
    # In path order, a sample's place in the pool would give away its class.
    return decoding.read(root.name, table, request, _doubts(sites, labels), shuffle=not segmented)


def pair(root: Path, names: list[str]) -> dict[str, str] | None:
    """Each image's mask, or "" for none; None if the files are not images and masks."""
    images: dict[tuple[str, ...], str] = {}
    masks: dict[tuple[str, ...], str] = {}
    clashes = []
    folders = {name: [header_key(part) for part in name.split("/")[:-1]] for name in names}
    every = {part for parts in folders.values() for part in parts}
    by_folder = bool(every & IMAGE_FOLDERS and every & MASK_FOLDERS)
    for name, parts in folders.items():
        stem = files.stem(name).casefold()
        is_mask = bool(MASK_FOLDERS.intersection(parts) if by_folder else _MASK_ENDING.search(stem))
        if by_folder and not is_mask and not IMAGE_FOLDERS.intersection(parts):
            continue
        rest = [part for part in parts if part not in IMAGE_FOLDERS | MASK_FOLDERS]
        key = (*rest, _MASK_ENDING.sub("", stem) if is_mask else stem)
        if (other := (masks if is_mask else images).setdefault(key, name)) != name:
            clashes.append((other, name))
    if not masks or not (by_folder or masks.keys() & images.keys()):
        return None
    if clashes:
        raise InputError(f"In {root}, {' and '.join(clashes[0])} have the same name. Keep one of them.")
    if strays := [name for key, name in masks.items() if key not in images]:
        raise InputError(
            f"In {root}, {len(strays)} masks such as {strays[0]} have no image of the same name. "
            "Rename them, pair the files in a manifest, or set data.task=classification."
        )
    return {name: masks.get(key, "") for key, name in images.items()}


def _levels(names: list[str], skipped: set[str]) -> tuple[list[str], list[list[str]]]:
    """Each file's split, and its other folders."""
    splits, levels = [], []
    for name in names:
        parts = [part for part in name.split("/")[:-1] if header_key(part) not in skipped]
        words = [p for p in parts if p.casefold() in SPLIT_WORDS and p.casefold() not in UNLABELLED][:1]
        splits.append(words[0].casefold() if words else "")
        levels.append([part for part in parts if part not in words])
    return splits, levels


def _sites(root: Path, names: list[str], levels: list[list[str]]) -> tuple[list[str] | None, None]:
    """In segmentation, the first level at which folders differ names the sites."""
    for depth in range(max(map(len, levels))):
        sites = [parts[depth] if depth < len(parts) else "" for parts in levels]
        if len(set(sites)) > 1:
            if "" in sites:
                raise InputError(
                    f"In {root}, {names[sites.index('')]} is in no site's folder. Move it to one."
                )
            return sites, None
    return None, None


def _sites_and_classes(
    root: Path, names: list[str], levels: list[list[str]], request: Request
) -> tuple[list[str] | None, list[str]]:
    config = request.config
    classes = {name_key(str(name)) for name in config.classes or ()}
    while max(map(len, levels)) > 1 and all(levels) and len({parts[0] for parts in levels}) == 1:
        levels = [parts[1:] for parts in levels]
    depth = max(map(len, levels))
    found = {name_key(parts[-1]) for parts in levels if parts}
    unlabelled = config.label == "none" or bool(classes and not found & (classes | set(UNLABELLED)))
    if depth == 1 and unlabelled:
        depth = 2 if len(found) > 1 else 0  # The folders are sites, unless there is just one.
        levels = [[*parts, ""][:depth] for parts in levels]
    if depth > 2:
        deepest = names[[len(parts) for parts in levels].index(depth)]
        raise InputError(
            f"In {root}, {deepest} lies too deep for site/class/file. List the files in a manifest."
        )
    loose = [name for name, parts in zip(names, levels, strict=True) if len(parts) < max(1, depth)]
    if loose and not classes and not unlabelled:
        raise InputError(
            f"In {root}, {len(loose)} files such as {loose[0]} are in no class's folder. Move them, list "
            "them in a manifest, or, if they are unlabelled, name the classes in data.classes."
        )
    padded = [[*parts, "", ""] for parts in levels]
    labels = [parts[max(0, depth - 1)] for parts in padded]
    sites = [parts[0] for parts in padded] if depth == 2 else None
    return sites, ["" if label.casefold() in UNLABELLED else label for label in labels]


def _doubts(sites: list[str] | None, labels: list[str] | None) -> list[str]:
    pairs = {(site, name_key(label)) for site, label in zip(sites or (), labels or (), strict=False) if label}
    if len(pairs) <= 1 or len({label for _, label in pairs}) < len(pairs):
        return []
    return ["Folders were read as site/class, but no two sites share a class. A manifest can mend that."]
