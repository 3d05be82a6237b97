"""This module makes a data set from a table that names media files, and decodes each file once."""

import os
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from feal import machine
from feal.data import cache, files, limits, unsupported
from feal.data.dataset import Account, Dataset, Masks, ReadRequest
from feal.data.inputs import Pictures
from feal.data.media import audio, dicom, file_warnings, images, masks, scans, storing, volumes
from feal.data.media.cases import Case, CaseReader
from feal.data.media.intensity import CaseFacts, ImageSurvey
from feal.data.media.native import NativeImage, NativeVolume
from feal.data.sample_table import put, where
from feal.errors import InputError, listed
from feal.maths.arrays import Array
from feal.schema import IGNORED, Sound, planning

T = TypeVar("T")
LARGE_FILE = 16 << 20
_BY_SLICE = (
    "Each slice is a sample with its volume's label, and is paid for on its own. To label and predict each "
    "scan as one, set data.unit=volume."
)


def read(
    title: str,
    table: pd.DataFrame,
    request: ReadRequest,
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
        put(table, "mask", "")
    is_whole = request.wants_volumes
    decoder = (_VolumeDecoder if is_whole else _Decoder)(table, request, shuffle)
    entry, survey, reader = decoder.decoded()
    arrays, facts = entry.arrays, entry.facts
    # An id that all files share was put there by an anonymiser.
    if "group" not in table and config.group == "auto" and len(set(facts.get("patients", ()))) > 1:
        put(table, "group", facts["patients"])
        account = replace(account, taken=account.taken | {"group": "DICOM's patient ids"})
    if left_out := facts.get("left_out"):
        account = replace(account, unused=[*account.unused, listed(left_out)])
    stacked = (np.array(facts["slices"]) > 1) | (decoder.kind == files.VOLUMES and not is_whole)
    if stacked.any():
        table = _sliced(table, facts["slices"], stacked)
        notes = notes + [_BY_SLICE] * ("mask" not in table and not request.like)
    if shuffle:
        table = table.iloc[np.argsort(arrays["file_digests"].repeat(facts["slices"]), kind="stable")]
    stored = None
    if "mask" in table:
        stored = Masks.cached(entry, decoder.legend)
        notes = [*notes, *facts["mask_notes"]]
        put(table, "label", np.where(table["mask"] == "", "", "mask"))
        if stacked.any() and not config.empty_slices:
            is_empty = np.array([stored.classes_in(row) <= {0, IGNORED} for row in table.index])
            table = table[(table["mask"] == "") | ~is_empty]
    notes = [*notes, *file_warnings.notes(facts["remarks"])]
    if reader:
        pictures = storing.pictures(entry, reader)
    else:
        pictures = Pictures(arrays["inputs"], decoder.sound, intensity=request.scale.levels)
    survey = survey and survey.sliced(facts["slices"])
    return Dataset(title, table, pictures, arrays["digests"], stored, notes, account=account, survey=survey)


def _sliced(table: pd.DataFrame, counts: list[int], stacked: Array) -> pd.DataFrame:
    sliced = table.loc[table.index.repeat(counts)].reset_index(drop=True)
    sliced["volume"] = sliced["path"]
    numbers = np.array([f"#{i:03d}" for count in counts for i in range(count)], object)
    sliced["id"] += np.where(stacked.repeat(counts), numbers, "")
    return sliced


class _Decoder:
    """A decoder turns each file into samples: an image, a clip, or every slice of a scan."""

    grid = NativeImage

    def __init__(self, table: pd.DataFrame, request: ReadRequest, hash_files: bool) -> None:
        self._hash_files = hash_files
        self._table, self._request, config = table, request, request.config
        self._paths: list[str] = table["path"].tolist()
        self._channels = _with_more(table, "path")
        self.masks = _with_more(table, "mask") if "mask" in table else None
        self._spans = table[["start", "end"]].to_numpy(float).tolist() if "start" in table else None
        self.legend = masks.Legend.of(config)
        self.kind = files.kind(self._paths[0])
        if not request.plainly and all(map(scans.is_volume, self._paths)):
            self.kind = files.VOLUMES
        elif odd := [i for i, path in enumerate(self._paths) if files.kind(path) != self.kind]:
            raise InputError(
                f"{where(table, odd[0])}: {self._paths[odd[0]]} is not of the same kind as {self._paths[0]}. "
                "Keep images, volumes and recordings in separate data sets."
            )
        self.sound = None
        if self.kind == files.AUDIO:
            asked = Sound(sample_rate=config.sample_rate, seconds=config.clip_seconds, mels=config.mels)
            self.sound = (request.like and request.like.sound) or asked
            if self.masks is not None:
                raise InputError("Recordings cannot be segmented. Set data.task = 'classification'.")

    def decoded(self) -> tuple[cache.CacheEntry, ImageSurvey | None, CaseReader | None]:
        """Decode on the model's or the study's grid and scale, or else on those that suit all files."""
        version, subject = self._version(), [*self._files(), self._hash_files]
        if self.sound:
            return cache.entry([*subject, repr(self.sound)], version, self._build_clips), None, None
        request, survey, has_masks = self._request, None, self.masks is not None
        wanted, scale, config = request.model_input, request.scale, request.config
        if request.like and wanted and wanted.has_pixels:
            shape, plan = wanted.shape, request.like.plan
        else:
            about = [*self._files(), config.intensity_rule, bool(config.intensity)]
            survey = ImageSurvey.cached(about, version, self._each(self._surveyed))
            if request.derived and request.derived.shape:
                shape, plan = request.derived.shape, request.derived.plan
            else:
                shape, scale = self.grid.stored_shape(survey.shapes(), config), survey.scale(scale)
                plan = planning.plan(
                    planning.histograms(survey.cases, shape[0], len(shape) - 1), config, has_masks
                )
        reader = request.reader(shape, scale, plan, has_masks)
        return cache.entry([*subject, repr(reader)], version, partial(self._build, reader)), survey, reader

    def _files(self) -> list[object]:
        return ["media", self._request.config.source, self.masks is None]

    def _version(self) -> str:
        named = [(i, path) for i, paths in enumerate(self._channels) for path in paths]
        named += [(i, path) for i, paths in enumerate(self.masks or ()) for path in paths]
        stamps = [_stamp(path) for _, path in named]
        if missing := [paths for paths, stamp in zip(named, stamps, strict=True) if stamp is None]:
            place, path = missing[0]
            more = f", nor do {len(missing) - 1} more files" if len(missing) > 1 else ""
            raise InputError(
                f"{where(self._table, place)}: {path} does not exist{more}. Mend or remove the row."
            )
        for path in {path[path.rfind(".") :][:8]: path for _, path in named}.values():
            unsupported.refuse(Path(path))
        return cache.digest(named, self._spans, stamps)

    def _build(self, reader: CaseReader, writer: cache.Writer) -> dict[str, Any]:
        spaced = isinstance(self._request.config.spacing, list)
        limits.require_room((reader.channels, *reader.grid.size), len(self._paths), spaced)
        stored, slices, left_out = storing.CaseWriter(writer, reader), [], []
        for place, case in enumerate(self._each(lambda place: self._decode(place, reader))):
            stored.add(case)
            if self.masks is not None:
                stored.add_mask(case, next(iter(self.masks[place]), ""))
            slices.append(len(case.pixels))
            left_out += case.left_out
            self._finish(place, writer)
        return {
            "slices": slices,
            "patients": dicom.patients(self._paths),
            "left_out": left_out,
        } | stored.facts()

    def _build_clips(self, writer: cache.Writer) -> dict[str, Any]:
        def spectrogram(place: int) -> Array:
            assert self.sound
            clip = audio.read_clip(
                self._paths[place], self.sound, *(self._spans[place] if self._spans else ())
            )
            return audio.spectrogram(clip, self.sound)[None]

        for place, pixels in enumerate(self._each(spectrogram)):
            writer.add_inputs(pixels)
            self._finish(place, writer)
        return {"slices": [1] * len(self._paths), "remarks": {}}

    def _finish(self, place: int, writer: cache.Writer) -> None:
        if self._hash_files:
            writer.append("file_digests", cache.file_digest(_files_of(self._paths[place])[0]))
        self._request.report(place + 1, len(self._paths))

    def _surveyed(self, place: int) -> CaseFacts:
        paths, config = self._channels[place], self._request.config
        as_scan = config.intensity_rule != "bytes"
        is_scan = scans.is_scan(paths[0]) if as_scan else self.kind == files.VOLUMES
        channels, *size = self.grid(paths[0], as_scan=as_scan).shape()
        found = (images.read(p).numbers for p in paths if self.kind != files.VOLUMES and images.header(p)[1])
        deep = [values for values in found if values is not None]
        facts = CaseFacts.of([len(paths) if len(paths) > 1 else channels, *size], deep, are_files=True)
        if is_scan:
            steps = [None if np.isnan(step) else step for step in scans.spacing(paths[0])]
            facts = facts._replace(spacing=steps, is_scan=True)
        is_stack = any(len(values) > 1 for values in deep)
        if not as_scan or config.intensity or not (is_scan or is_stack or config.intensity_rule != "auto"):
            return facts
        values = scans.read(paths).channels if config.intensity_rule != "mri" else ()
        return scans.surveyed(facts, values, config, is_scan and all(map(scans.says_ct, paths)))

    def _each(self, work: Callable[[int], T]) -> Iterator[T]:
        """Do `work` on each row, in order, on several threads and never far ahead."""

        def located(place: int) -> T:
            try:
                return work(place)
            except InputError as error:
                if "row" not in self._table:
                    raise
                raise InputError(f"{where(self._table, place)}: {error}") from None

        # Memory that a thread has used for a large scan is never given to the training that follows.
        if self.kind == files.VOLUMES and sum(map(os.path.getsize, _files_of(self._paths[0]))) > LARGE_FILE:
            yield from map(located, range(len(self._paths)))
            return
        threads = min(2 if self.kind == files.VOLUMES else 8, machine.own_cores())  # A scan can take 1 GB.
        count, at_once = len(self._paths), 1 if self.kind == files.VOLUMES else 16
        tasks = [range(start, min(start + at_once, count)) for start in range(0, count, at_once)]
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(tasks), threads):
                for done in pool.map(lambda task: list(map(located, task)), tasks[start : start + threads]):
                    yield from done

    def _decode(self, place: int, reader: CaseReader) -> Case:
        return reader.read(self._channels[place], self.masks[place] if self.masks else ())


class _VolumeDecoder(_Decoder):
    """Each scan is one sample. It is known by its voxels at their original size."""

    grid = NativeVolume

    def _files(self) -> list[object]:
        if self.sound:
            raise InputError(f"{self._request.config.source} holds recordings, where volumes are wanted.")
        return [*super()._files(), "whole"]

    def _decode(self, place: int, reader: CaseReader) -> Case:
        case, path = super()._decode(place, reader), self._paths[place]
        if case.placement.native[0] < 2:
            raise InputError(f"{path} is a single image, where a volume is wanted.")
        is_turned = self.kind == files.VOLUMES and volumes.plane(path) != volumes.plane(self._paths[0])
        return replace(case, remarks=case.remarks + [file_warnings.PLANE] * is_turned)


def _with_more(table: pd.DataFrame, role: str) -> list[tuple[str, ...]]:
    more = table[f"more_{role}s"].tolist() if f"more_{role}s" in table else [()] * len(table)
    return [(first, *rest) if first else () for first, rest in zip(table[role].tolist(), more, strict=True)]


def _stamp(path: str) -> tuple[int, ...] | None:
    """Return what changes when a file or series does, or None if it is neither."""
    try:
        found = [os.stat(file) for file in _files_of(path)]  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return sum(map(cache.marks, found), ()) if stat.S_ISREG(found[0].st_mode) else None


def _files_of(path: str) -> list[str]:
    if not files.is_series(path):
        return [path]
    return [str(file) for file in files.children(Path(path)) if file.is_file()]
