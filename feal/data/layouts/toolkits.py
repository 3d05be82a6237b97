"""This module reads the layouts of nnU-Net, the Decathlon, Pascal VOC, MONAI Label and CVAT."""

import json
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from feal.data import files
from feal.data.dataset import Dataset, ReadRequest
from feal.data.layouts import folders, naming
from feal.data.tables.rows import FileRows
from feal.errors import InputError
from feal.schema import name_key
from feal.text import encoding_of

_DRAFT = re.compile(r"(^|/)labels/original/")
_CROPPED = re.compile(r"(?i)(.*?)(?<![^/])rois/(images?|masks?)/")
_COLOUR_MAP = re.compile(r"(?i)(label|class)\w*(map|dict|colou?r)\w*\.(txt|csv)")
_RGB = r"(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})"
_NAME_FIRST = re.compile(rf"(?P<name>[^:,;\t]*[^\d\s:,;][^:,;\t]*|\d+(?=:))[:,;\s]+{_RGB}(:.*)?")
_NAME_LAST = re.compile(rf"{_RGB}[,;\s]+(?P<name>.+)")


def distinct(names: list[str]) -> list[str]:
    """Leave out a second copy of the data, and MONAI Label's proposed masks."""
    everything = set(names)
    outer = {name.partition("/")[0] for name in names}
    copies = {top for top in outer if len(outer) < folders.MANY_FOLDERS and _is_copy(top, everything)}
    # Fed-Fundus has each eye whole, and cropped to its disc in ROIs/, which is what its papers use.
    cropped = {(found[1], found[2][0].lower()) for found in map(_CROPPED.match, names) if found}
    whole = tuple(folder for folder, kind in cropped if kind == "i" and (folder, "m") in cropped)
    return [
        name
        for name in names
        if name.partition("/")[0] not in copies
        and not _DRAFT.search(name)
        and (not name.startswith(whole) or _CROPPED.match(name))
    ]


def _is_copy(top: str, names: set[str]) -> bool:
    """Tell whether a folder is an archive that was unpacked within itself."""
    inner = {name.partition("/")[2] for name in names if name.startswith(f"{top}/")}
    return 2 * len(inner) == len(names) and inner <= names and all("/" in name for name in inner)


def read(root: Path, names: list[str], request: ReadRequest) -> Dataset | None:
    """Read the layouts that keep their classes or their split in a file."""
    config = request.config
    if request.like or config.task == "classification" or config.mask == "none":
        return None
    dataset: Dataset | None = None
    homes = {folder: _homes(names, folder) for folder in ("imagesTr", "JPEGImages")}
    request, maps = with_colour_map(root / min(homes["JPEGImages"], default="."), request)
    if len(homes["imagesTr"]) == 1 and (file := root / homes["imagesTr"].pop() / "dataset.json").is_file():
        request = _with_labels(file, request)
        dataset = folders.tree_of(root, names, request).read(request).noting([file])
        return replace(dataset, classes=list(map(str, request.config.classes or ())) or None)
    if len(homes["JPEGImages"]) == 1:
        dataset = _voc(root, root / homes["JPEGImages"].pop() / "ImageSets/Segmentation", names, request)
    if maps and not dataset and (tree := folders.tree_of(root, names, request)).segmented:
        dataset = tree.read(request)
    if maps and dataset:
        return replace(dataset.noting(maps), classes=list(map(str, request.config.classes or ())))
    return dataset


def _homes(names: list[str], folder: str) -> set[str]:
    parents = map(PurePosixPath, {name.rpartition("/")[0] for name in names})
    return {str(parent.parent) for parent in parents if parent.name == folder}


def _with_labels(file: Path, request: ReadRequest) -> ReadRequest:
    """Name the classes as dataset.json does: by value in the Decathlon, and by name in nnU-Net 2."""
    try:
        labels = dict(json.loads(file.read_bytes()).get("labels", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} is not a data set's description in JSON: {error}. Mend or remove it."
        ) from None
    named = {str(key): str(value) for key, value in labels.items()}
    if not all(map(str.isdigit, named)):
        named = {value: key for key, value in named.items()}
    config = request.config
    # nnU-Net's regions overlap, so they cannot be classes.
    if config.classes or config.mask_values or len(named) < 2 or not all(map(str.isdigit, named)):
        return request
    named = {"0": "background"} | dict(sorted(named.items(), key=lambda item: int(item[0])))
    return request.with_settings(classes=list(named.values()), mask_values=list(map(int, named)))


def _voc(root: Path, folder: Path, names: list[str], request: ReadRequest) -> Dataset | None:
    lists = [path for side in ("train", "val", "test") if (path := folder / f"{side}.txt").is_file()]
    sides = {cells[0]: naming.side(path.stem)[0] for path in lists for _, cells in FileRows(path)}
    masked = {files.stem(name) for name in names if "SegmentationClass/" in name}
    sides = {stem: side for stem, side in sides.items() if stem in masked}
    if not sides:
        return None
    tree = folders.tree_of(root, [name for name in names if files.stem(name) in sides], request)
    if len(set(sides.values())) > 1:
        tree.columns["split"] = [sides[files.stem(name)] for name in tree.pairs.masks]
    return tree.read(request).noting(lists, split="the lists in ImageSets")


def with_colour_map(root: Path, request: ReadRequest) -> tuple[ReadRequest, list[Path]]:
    """Take the classes and mask values from a colour map in `root`, and return that file too, if any."""
    config = request.config
    if not config.infer or config.mask_values:
        return request, []
    for path in (path for path in files.children(root) if _COLOUR_MAP.fullmatch(path.name)):
        if len(colours := _colours(path)) < 2:
            continue
        indices = {name: index for index, name in enumerate(colours)}
        names = sorted(colours, key=lambda name: (name_key(name) != "background", colours[name] != (0, 0, 0)))
        by_key, listed = {name_key(name): name for name in names}, list(map(str, config.classes or names))
        if len(listed) != len(names):
            raise InputError(
                f"{path} has {len(names)} classes, but data.classes has {len(listed)}. Unset it, or give "
                "each class's colour in data.mask_values."
            )
        if set(map(name_key, listed)) == by_key.keys():
            names = [by_key[name_key(name)] for name in listed]
        values: list[list[str | int]] = []
        for name in names:
            # A mask may hold each class's line number instead of its colour.
            is_free = (indices[name],) * 3 not in colours.values()
            values.append(["#{:02x}{:02x}{:02x}".format(*colours[name]), *[indices[name]] * is_free])
        return request.with_settings(classes=listed, mask_values=values), [path]
    return request, []


def _colours(path: Path) -> dict[str, tuple[int, ...]]:
    """Read a colour map, if each line but a header has a name and a colour, in either order."""
    content = path.read_bytes()
    lines = content.decode(encoding_of(content) or "latin-1").lstrip("\ufeff").splitlines()
    lines = [line for line in map(str.strip, lines) if line.strip(",;") and not line.startswith("#")]
    found = [_NAME_FIRST.fullmatch(line) or _NAME_LAST.fullmatch(line) for line in lines]
    if not all(found[1:]):
        return {}
    return {match["name"].strip('" '): tuple(int(match[part]) for part in "rgb") for match in found if match}
