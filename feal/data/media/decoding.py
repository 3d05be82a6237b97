"""From a table that names image, volume or audio files to a data set, decoding each file once."""

import math
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from feal.data import cache, files, formats
from feal.data.dataset import Account, Dataset, Masks, Request, where
from feal.data.inputs import Pictures
from feal.data.media import audio, images, masks, volumes
from feal.data.media.mask_tally import Tally
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED, Sound

T = TypeVar("T")


@dataclass(frozen=True)
class _Decoded:
    """One file: several slices of a volume, and otherwise one picture."""

    pixels: Array
    mask: masks.Mask | None = None
    dim: bool = False


def read(
    title: str,
    table: pd.DataFrame,
    request: Request,
    notes: list[str],
    account: Account,
    shuffle: bool = False,
) -> Dataset:
    """`table` holds absolute paths. `shuffle` orders the samples by a hash of their files' content."""
    config = request.config
    table = table.reset_index(drop=True)
    if config.task == "classification" or config.mask == "none" or request.like:
        table = table.drop(columns=["mask", "more_masks"], errors="ignore")
    elif config.task == "segmentation" and "mask" not in table:
        table["mask"] = pd.Series("", table.index, object)
    decoder = _Decoder(table, request, shuffle)
    entry = cache.entry(decoder.subject(), decoder.version(), decoder.build)
    arrays, facts = entry.arrays, entry.facts
    if decoder.kind == files.VOLUMES:
        table = _sliced(table, facts["slices"])
    if shuffle:
        table = table.iloc[np.argsort(arrays["file_digests"].repeat(facts["slices"]), kind="stable")]
    stored = None
    if "mask" in table:
        stored = Masks.cached(entry, decoder.legend)
        notes = [*notes, *facts["mask_notes"]]
        table["label"] = pd.Series(np.where(table["mask"] == "", "", "mask"), table.index, object)
        if decoder.kind == files.VOLUMES and not config.empty_slices:
            table = table[(table["mask"] == "") | _has_foreground(stored)]
    if facts["dim"]:
        notes = [
            *notes,
            f"{facts['dim']} 16-bit images are nearly black. If they use 12 bits, set data.bit_depth.",
        ]
    if merged := sum(len(own) > 1 for own in decoder.masks or ()):
        notes = [
            *notes,
            f"{merged} images have several masks, which are merged: a pixel is foreground if any marks it. "
            "To use just one of them, set data.mask.",
        ]
    pictures = Pictures(arrays["inputs"], decoder.sound)
    return Dataset(title, table, pictures, arrays["digests"], stored, notes, account=account)


def _sliced(table: pd.DataFrame, counts: list[int]) -> pd.DataFrame:
    sliced = table.loc[table.index.repeat(counts)].reset_index(drop=True)
    sliced["volume"] = sliced["path"]
    sliced["id"] = sliced["id"] + np.array([f"#{i:03d}" for count in counts for i in range(count)], object)
    return sliced


def _has_foreground(stored: Masks) -> Array:
    return np.array([not np.isin(stored.at(row), (0, IGNORED)).all() for row in range(len(stored.digests))])


class _Decoder:
    def __init__(self, table: pd.DataFrame, request: Request, hash_files: bool) -> None:
        self._hash_files = hash_files
        self._table, self._request, config = table, request, request.config
        self._paths: list[str] = table["path"].tolist()
        self._channels = _with_more(table, "path")
        self.masks = _with_more(table, "mask") if "mask" in table else None
        self._spans = table[["start", "end"]].to_numpy(float).tolist() if "start" in table else None
        self.legend = masks.Legend.of(config)
        self.kind = files.kind(self._paths[0])
        if odd := [i for i, path in enumerate(self._paths) if files.kind(path) != self.kind]:
            raise InputError(
                f"{where(table, odd[0])}: {self._paths[odd[0]]} is not of the same kind as {self._paths[0]}. "
                "Keep images, volumes and recordings in separate data sets."
            )
        self.sound = None
        if self.kind == files.AUDIO:
            own = Sound(sample_rate=config.sample_rate, seconds=config.clip_seconds, mels=config.mels)
            self.sound = (request.like and request.like.sound) or own
            if self.masks is not None:
                raise InputError("Recordings cannot be segmented. Set data.task = 'classification'.")
        wanted = request.model_input
        self._shape = wanted.shape if wanted and wanted.modality == "image" else None

    def subject(self) -> list[object]:
        config = self._request.config
        settings = [self._shape or config.image_size, config.bit_depth, repr((self.legend, self.sound))]
        return ["media", config.source, self.masks is None, self._hash_files, settings]

    def version(self) -> str:
        named = [(i, path) for i, own in enumerate(self._channels) for path in own]
        named += [(i, path) for i, own in enumerate(self.masks or ()) for path in own]
        stamps = [_stamp(path) for _, path in named]
        if missing := [own for own, stamp in zip(named, stamps, strict=True) if stamp is None]:
            place, path = missing[0]
            more = f", nor do {len(missing) - 1} more files" if len(missing) > 1 else ""
            raise InputError(
                f"{where(self._table, place)}: {path} does not exist{more}. Mend or remove the row."
            )
        for path in {path[path.rfind(".") :][:8]: path for _, path in named}.values():
            formats.refuse(Path(path))
        return cache.digest(named, self._spans, stamps)

    def build(self, writer: cache.Writer) -> dict[str, Any]:
        shape = self._shape or ()
        if not shape and not self.sound:
            native = volumes.native_shape if self.kind == files.VOLUMES else images.native_shape
            shapes = self._each(lambda i: native(self._paths[i]))
            shape = images.common_shape(shapes, self._request.config.image_size)
            shape = (len(self._channels[0]), *shape[1:]) if len(self._channels[0]) > 1 else shape
        tally, slices, dim = Tally(self.legend), [], 0
        for i, decoded in enumerate(self._each(lambda i: self._decode(i, shape))):
            writer.append("inputs", decoded.pixels)
            writer.append("digests", self._digests(decoded.pixels))
            if self.masks is not None:
                blank = np.zeros((len(decoded.pixels), *shape[1:]), np.uint8)
                places = tally.encode(decoded.mask, self.masks[i][0]) if decoded.mask else blank
                writer.append("masks", places)
                writer.append("mask_digests", cache.row_digests(places))
            if self._hash_files:
                writer.append("file_digests", cache.file_digest(self._paths[i]))
            slices.append(len(decoded.pixels))
            dim += decoded.dim
            self._request.report(i + 1, len(self._paths))
        return {"slices": slices, "dim": dim, **tally.facts()}

    def _digests(self, pixels: Array) -> Array:
        if self.kind != files.VOLUMES:
            return cache.row_digests(pixels)
        # Two volumes are not tied together by the blank slices at their ends.
        return cache.row_digests(pixels[None]) + np.arange(len(pixels), dtype=np.uint64)

    def _each(self, work: Callable[[int], T]) -> Iterator[T]:
        """`work` on each row, in order, on several threads and never far ahead."""

        def located(place: int) -> T:
            try:
                return work(place)
            except InputError as error:
                if "row" not in self._table:
                    raise
                raise InputError(f"{where(self._table, place)}: {error}") from None

        threads = min(8, os.cpu_count() or 1)
        ahead = threads * (1 if self.kind == files.VOLUMES else 16)
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(self._paths), ahead):
                yield from pool.map(located, range(start, min(start + ahead, len(self._paths))))

    def _decode(self, place: int, shape: tuple[int, ...]) -> _Decoded:
        paths, mask_paths = self._channels[place], self.masks[place] if self.masks else ()
        if self.sound:
            clip = audio.read_clip(paths[0], self.sound, *(self._spans[place] if self._spans else ()))
            return _Decoded(audio.spectrogram(clip, self.sound)[None])
        if odd := [other for other in mask_paths if files.kind(other) != self.kind]:
            raise InputError(f"The mask {odd[0]} is not the same kind of file as {paths[0]}.")
        if self.kind == files.VOLUMES:
            return _volume(paths, mask_paths, shape, self.legend)
        return _picture(paths, mask_paths, shape, self.legend, self._request.config.bit_depth)


def _with_more(table: pd.DataFrame, role: str) -> list[tuple[str, ...]]:
    """Each sample's files in this role."""
    more = table[f"more_{role}s"].tolist() if f"more_{role}s" in table else [()] * len(table)
    return [(first, *rest) if first else () for first, rest in zip(table[role].tolist(), more, strict=True)]


def _picture(
    paths: Sequence[str], mask_paths: Sequence[str], shape: tuple[int, ...], legend: masks.Legend, bit_depth: int
) -> _Decoded:
    each = shape if len(paths) == 1 else (1, *shape[1:])
    planes, dim = zip(*(images.read_image(path, each, bit_depth) for path in paths), strict=True)
    pixels = _with_channels(np.concatenate(planes)[None], shape[0], paths[0])
    found = []
    for mask_path in mask_paths:
        mask, size = masks.read_file(mask_path, legend), images.native_shape(paths[0])[1:]
        if not math.isclose(size[0] / size[1], mask.places.shape[0] / mask.places.shape[1], rel_tol=0.02):
            raise _misfit(mask_path, mask.places.shape, size)
        found.append(replace(mask, places=mask.places[None]).resized(shape[1:]))
    return _Decoded(pixels, masks.merged(found, legend), any(dim))


def _volume(
    paths: Sequence[str], mask_paths: Sequence[str], shape: tuple[int, ...], legend: masks.Legend
) -> _Decoded:
    channels = [channel for path in paths for channel in volumes.read_channels(path)]
    if len({channel.shape for channel in channels}) > 1:
        raise InputError(f"The channels {', '.join(paths)} differ in size. Resample them to one grid.")
    pixels = np.stack([images.resize(channel, shape[1:]) for channel in channels], axis=1)
    found = []
    for mask_path in mask_paths:
        mask = volumes.read_mask(mask_path, paths[0])
        if mask.places.shape != channels[0].shape:
            raise _misfit(mask_path, mask.places.shape, channels[0].shape)
        found.append(mask.resized(shape[1:]))
    return _Decoded(_with_channels(pixels, shape[0], paths[0]), masks.merged(found, legend))


def _with_channels(pixels: Array, count: int, path: str) -> Array:
    """Grey may stand for colour, but no scan for another."""
    if (pixels.shape[1], count) == (1, 3):
        return pixels.repeat(3, axis=1)
    if pixels.shape[1] != count:
        raise InputError(
            f"{path} gives {pixels.shape[1]} channels where {count} are needed. Give each of them."
        )
    return pixels


def _misfit(path: str, mask: tuple[int, ...], image: tuple[int, ...]) -> InputError:
    sizes = ["×".join(map(str, shape)) for shape in (mask, image)]
    return InputError(
        f"The mask {path} is {sizes[0]}, but its image is {sizes[1]}. Check that they are a pair."
    )


def _stamp(path: str) -> tuple[int, ...] | None:
    """None if it is not a file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return cache.marks(status) if stat.S_ISREG(status.st_mode) else None
