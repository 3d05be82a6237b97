"""This module tells which of a folder's files are masks, and which image each belongs to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from feal.config.data import DataConfig
from feal.data import files
from feal.data.layouts import naming
from feal.data.media import images, volumes
from feal.errors import InputError
from feal.schema import natural_order

_MASK_WORD = re.compile(
    r"(?:^|[ _.-])(?:masks?|segmentations?|[a-z]{0,2}seg|gt|labels?|groundtruth)(?![a-z])"
)
_IMAGE_WORD = re.compile(rf"(?:^|[ _.-])(?:{naming.IMAGE_WORDS.pattern}|vol)(?![a-z])")
_CHANNEL = re.compile(
    r"(.+)_(00[0-9]{2})|(?:(.*)[ _.-])?(t[12](?:ce|gd|[cnfw])?|flair|pd|adc|dwi|hbv|ct|pe?t|suv|cbf|cbv|tmax)"
)
_EDGES = " _.-"
FEW_SHADES = 32
MANY_SHADES = 256
FILES_TRIED = 5


@dataclass(frozen=True)
class _File:
    name: str

    @cached_property
    def folders(self) -> list[str]:
        return self.name.split("/")[:-1]

    @cached_property
    def stem(self) -> str:
        return files.stem(self.name).casefold()

    @cached_property
    def place(self) -> tuple[str, ...]:
        """Its folders without the words for image and mask, so that a pair's two files have the same."""
        said = (word for folder in self.folders for word in naming.split_up(folder))
        roles = (naming.MASK_WORDS, naming.IMAGE_WORDS)
        return tuple(word for word in said if not any(role.fullmatch(word) for role in roles))

    @cached_property
    def side(self) -> str:
        return next(filter(None, (naming.side(folder)[0] for folder in self.folders)), "")


@dataclass
class Pairs:
    """Pairs give each sample's masks and further channels, by the name of its first file."""

    masks: dict[str, list[str]]
    channels: dict[str, list[str]] = field(default_factory=dict)
    """A sample's further files, where each channel has its own."""
    every_mask: set[str] = field(default_factory=set)
    found_by: str = ""


def pair(root: Path, names: list[str], config: DataConfig, wanted: bool = True) -> Pairs | None:
    """Pair images and masks, if the files are such. Masks that are not `wanted` are only told apart."""
    every = [_File(name) for name in names]
    for found_by, is_mask, is_image, is_certain in _conventions(every, config):
        marked = [file for file in every if is_mask(file)]
        images = [file for file in every if not is_mask(file) and is_image(file)]
        if not marked or not images:
            continue
        matching = _Matching(images, marked)
        owned = [mask.name for mask in marked if matching.owners[mask]]
        if not (wanted and (is_certain or matching.is_side_by_side)):
            # Classes may be called `with_mask` and `without`, and number their files alike.
            likely = 2 * len(owned) >= len(marked)
            if not likely or not look_like_masks(root, owned):
                continue
        if wanted:
            matching.check(root)
        return Pairs(*matching.samples(root), {mask.name for mask in marked}, found_by)
    if config.mask not in ("auto", "none", "mask"):
        raise InputError(f"In {root}, no file has '{config.mask}' in its path, which data.mask names.")
    return None


_Test = Callable[[_File], bool]


def _conventions(every: list[_File], config: DataConfig) -> Iterator[tuple[str, _Test, _Test, bool]]:
    """Yield ways of marking masks, plainest first: a name, tests for mask and image, and if it is sure."""

    def in_images(file: _File) -> bool:
        return any(map(naming.is_image_folder, file.folders))

    def in_masks(file: _File) -> bool:
        return any(map(naming.is_mask_folder, file.folders))

    def hinted(file: _File) -> bool:
        return any(naming.mentions(naming.MASK_WORDS, folder) for folder in file.folders)

    def named(file: _File) -> bool:
        return bool(_MASK_WORD.search(file.stem))

    def chosen(file: _File) -> bool:
        return files.has_part(file.name, config.path)

    is_chosen = config.path not in ("auto", "none")
    some_images = chosen if is_chosen else in_images
    any_image = chosen if is_chosen else lambda _: True
    if config.mask not in ("auto", "none"):
        yield (
            f"files with '{config.mask}' in their path",
            lambda file: files.has_part(file.name, config.mask),
            some_images if any(map(some_images, every)) else lambda file: not (hinted(file) or named(file)),
            True,
        )
    yield "a folder of masks", in_masks, some_images, True
    yield "files named as masks", named, any_image, False
    yield "a folder of masks", in_masks, any_image, False
    yield "a folder of masks", hinted, some_images, False
    yield "a folder of masks", hinted, any_image, False


class _Matching:
    """A matching finds each mask's images by their names and folders."""

    def __init__(self, images: list[_File], marked: list[_File]) -> None:
        self._images = images
        self._by_name: list[dict[str, dict[tuple[str, ...], list[_File]]]] = [{}, {}, {}]
        """By the stem; by the stem without a word for image; and without its channel. Then by place."""
        self._at: dict[tuple[str, ...], list[_File]] = defaultdict(list)
        for image in images:
            keys = (image.stem, _IMAGE_WORD.sub("", image.stem).strip(_EDGES), _channel(image)[0])
            for index, key in zip(self._by_name, keys, strict=True):
                index.setdefault(key, {}).setdefault(image.place, []).append(image)
            self._at[image.place].append(image)
        self._is_one_a_folder = len(self._at) == len(images) > 2
        self._has_channels = False
        self.owners = {mask: self._owners(mask) for mask in marked}

    @property
    def is_side_by_side(self) -> bool:
        return any(owners and owners[0].folders == mask.folders for mask, owners in self.owners.items())

    def _owners(self, mask: _File) -> list[_File]:
        for stem in _image_stems(mask.stem):
            for index in self._by_name:
                places = index.get(stem, {})
                if found := places.get(mask.place) or (self._elsewhere(mask, places) if stem else []):
                    self._has_channels |= index is self._by_name[-1]
                    return found
        return self._at.get(mask.place, []) if self._is_one_a_folder else []

    def _elsewhere(self, mask: _File, places: dict[tuple[str, ...], list[_File]]) -> list[_File]:
        """For a mask in a separate tree, find the image of its name whose folders are the most alike."""
        if mask.place in self._at:
            return []
        shared = {
            place: len(set(place) & set(mask.place))
            for place, found in places.items()
            if found[0].side == mask.side or not (found[0].side and mask.side)
        }
        most = max(shared.values(), default=0)
        best = [place for place, count in shared.items() if count == most]
        return places[best[0]] if len(best) == 1 else []

    def check(self, root: Path) -> None:
        if strays := [mask.name for mask, owners in self.owners.items() if not owners]:
            raise InputError(
                f"In {root}, {len(strays)} masks such as {strays[0]} have no image of the same name. Rename "
                "them, pair the files in a manifest, or name a part of the images' path with data.path."
            )
        seen: dict[object, str] = {}
        for file in (*self._images, *self.owners):
            key = (file in self.owners, file.place, file.stem)
            if (other := seen.setdefault(key, file.name)) != file.name:
                raise InputError(
                    f"In {root}, {other} and {file.name} have the same name. Keep one of them, or choose a "
                    f"folder with data.{'mask' if file in self.owners else 'path'}."
                )

    def samples(self, root: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        owned: dict[str, list[str]] = defaultdict(list)
        for mask, owners in self.owners.items():
            for image in owners:
                owned[image.name].append(mask.name)
        # Where a case's mask does not name its image, what lies in folders below them is no sample.
        unnamed = (mask for mask, owners in self.owners.items() if owners and not _image_stems(mask.stem)[1])
        cases, kinds = {tuple(mask.folders) for mask in unnamed}, {files.kind(name) for name in owned}
        below = {image for image in self._images if image.folders and tuple(image.folders[:-1]) in cases}
        kept = [
            image.name
            for image in self._images
            if image.name in owned or (files.kind(image.name) in kinds and image not in below)
        ]
        channels = stacked(root, kept) if self._has_channels else {name: [] for name in kept}
        return {name: owned.get(name, []) for name in channels}, channels


def _image_stems(stem: str) -> list[str]:
    """Return what a mask's image may be called, the likeliest first."""
    word = next(reversed(list(_MASK_WORD.finditer(stem))), None)
    if word is None:
        return [stem, re.sub(r"(?<=.)[ _.-]\d*[a-z][a-z\d]*$", "", stem)]
    before, after = stem[: word.start()], stem[word.end() :]
    return [stem, before, before + after] if before else [stem, after.strip(_EDGES), ""]


def _channel(file: _File) -> tuple[str, str]:
    """Return a file's case and channel, as in nnU-Net's `case_0001` or BraTS's `case_flair`."""
    found = _CHANNEL.fullmatch(file.stem)
    return (found[1] or found[3] or "", found[2] or found[4]) if found else (file.stem, "")


def channel_sets(names: list[str]) -> dict[str, dict[str, str]]:
    """Return the files of each case by channel, under the name of the first."""
    cases: dict[object, dict[str, str]] = defaultdict(dict)
    for file in map(_File, names):
        case, channel = _channel(file)
        cases[*file.folders, case][channel] = file.name
    ordered = ({key: found[key] for key in sorted(found, key=natural_order)} for found in cases.values())
    return {next(iter(found.values())): found for found in ordered}


def stacked(root: Path, names: list[str]) -> dict[str, list[str]]:
    cases = channel_sets(names)
    fullest = max(cases.values(), key=len)
    if odd := [name for name, found in cases.items() if found.keys() != fullest.keys()]:
        raise InputError(
            f"In {root}, the case of {odd[0]} has not just the channels {', '.join(fullest)}, as others "
            "have. Complete or remove it, or choose one channel with data.path."
        )
    return {name: list(found.values())[1:] for name, found in cases.items()}


def look_like_masks(root: Path, names: list[str]) -> bool:
    return max(shades(root, names)) <= FEW_SHADES


def shades(root: Path, names: list[str]) -> list[int]:
    return [_shades(str(root / name)) for name in names[:: 1 + (len(names) - 1) // FILES_TRIED]]


def _shades(path: str) -> int:
    try:
        if files.is_volume(path):
            return len(volumes.read_mask(path, None).values)
        with images.opened(path) as image:
            small = image.resize((128, 128), Image.Resampling.NEAREST)
            if small.mode in images.NUMBER_MODES:
                return len(np.unique(np.asarray(small)))
            rgb = small.convert("RGB")
    except InputError:
        return MANY_SHADES
    count = len(rgb.getcolors(MANY_SHADES) or range(MANY_SHADES))
    # JPEG and smoothed edges add shades to a mask, but few that are far from black and white.
    pixels = np.asarray(rgb)
    is_two_tone = ((pixels < 24) | (pixels > 231)).mean() > 0.97 and pixels.min() < 24 < 231 < pixels.max()
    return min(count, 2) if is_two_tone else count
