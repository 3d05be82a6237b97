"""`feal predict` writes a table of predictions, and any masks beside it."""

import csv
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from feal.api.prediction import Model
from feal.data import Samples
from feal.data.media.native import NativeVolume
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.progress import Event, Progress
from feal.schema.geometry import Slice
from feal.storage import outputs, store

REMEDY = "Move it away, or choose another --out."
_COLUMN = re.compile(
    r"id|prediction|(scan_)?mask|probability_.*|aleatoric|epistemic|abstain|prediction_set|coverage"
)


def write(model: Model, source: Path, out: Path, progress: Progress) -> str:
    """Write the table as CSV, and any masks beside it as files on their images' grids."""
    output, files = _output(out, source), dict[Path, bytes]()

    def warn(note: str) -> None:
        progress(Event(text=f"Warning: {note}"))

    with model._samples(source, progress, warn) as samples:
        places = {sample: place for place, sample in enumerate(samples.ids)}
        frames = list[pd.DataFrame]()
        values, per_pixel = model._record.agreed.mask_values, model._runner.target.per_pixel
        scans = _Scans(samples, values, out)
        for frame in model._frames(samples, progress, warn, per_pixel and not samples.delivers):
            if per_pixel:
                masks = list(_mask_files(frame, samples, places, values, out))
                whole = [
                    file
                    for s, mask in frame[["id", "mask"]].to_numpy()
                    for file in scans.add(places[s], mask)
                ]
                output.require((out.parent / name for name, _ in masks + whole), REMEDY)
                files |= {out.parent / name: content for name, content in masks + whole}
                frame["mask"] = [name for name, _ in masks]
            frames.append(frame)
    table = pd.concat(frames, ignore_index=True)
    if any(scans.names):
        table["scan_mask"] = scans.names
    cells = table.astype(object).where(table.notna(), "")
    files[out] = store.csv_lines([table.columns]) + store.csv_lines(cells.itertuples(index=False))
    output.write(files, REMEDY)
    abstained = f", abstaining on {table['abstain'].sum()}" if "abstain" in table else ""
    return f"Wrote {len(table)} predictions to {out}{abstained}."


def _output(out: Path, source: Path) -> outputs.Output:
    """Earlier predictions may be replaced. A manifest or a site's labels must survive a slip of the hand."""
    if out.is_dir() or out.resolve() == source.resolve():
        kind = "a folder" if out.is_dir() else "the input"
        raise InputError(f"--out {out} is {kind}. Name a new CSV file.")

    @cache
    def listed() -> set[Path]:
        return _earlier_files(out) if out.is_file() else set()

    output = outputs.Output(out, lambda file: file in listed() and outputs.not_edited_after(file, out))
    if not output.may_replace(out):
        raise InputError(
            f"--out {out} holds something other than predictions as feal wrote them. Name a new CSV file."
        )
    return output


def _earlier_files(out: Path) -> set[Path]:
    """List `out` and the masks that it names, if it has the columns of predictions and no others."""
    with out.open(encoding="utf-8", errors="replace", newline="") as file:
        if not file.read(100).startswith(("id,prediction,probability_", "id,mask,aleatoric,")):
            return set()
        file.seek(0)
        rows = csv.DictReader(file)
        if not all(map(_COLUMN.fullmatch, rows.fieldnames or ())):
            return set()
        named = (row.get(column) for row in rows for column in ("mask", "scan_mask"))
        return {out, *(out.parent / store.unguard(name) for name in named if name)}


class _Scans:
    """It gathers the masks of a scan's slices, and gives them as one NIfTI file on the scan's grid."""

    def __init__(self, samples: Samples, values: list[list[str]], out: Path) -> None:
        self._samples, self._values, self._out, self._ends = samples, values, out, samples.ends_scan
        self._slices: list[Array] = []
        self.names = [""] * len(samples)
        """For each sample, the path of its scan's mask from the table's folder."""

    def add(self, place: int, mask: Array) -> Iterator[tuple[str, bytes]]:
        samples = self._samples
        if not (isinstance(samples.geometry, Slice) and samples.delivers):
            return
        self._slices.append(mask)
        if not self._ends[place]:
            return
        slices, self._slices, native = self._slices, [], samples.native(place)
        scan = NativeVolume(native.path, as_scan=native.as_scan)
        if scan.is_volume and len(slices) == scan.shape()[1]:
            content, suffix = scan.mask_file(np.stack(slices), self._values)
            stem = store.folder_name(samples.ids[place].rpartition("#")[0].removesuffix(".nii.gz"))
            name = f"{self._out.stem}_masks/{stem}{suffix}"
            name = f"{self._out.stem}_masks/{stem}-{place}{suffix}" if name in self.names else name
            self.names[place + 1 - len(slices) : place + 1] = [name] * len(slices)
            yield name, content


def _mask_files(
    frame: pd.DataFrame, samples: Samples, places: Mapping[str, int], values: list[list[str]], out: Path
) -> Iterator[tuple[str, bytes]]:
    """Give the path from the table's folder, and the content, of each mask of a batch."""
    for sample, mask in zip(frame["id"], frame["mask"], strict=True):
        content, suffix = samples.native(places[sample]).mask_file(mask, values)
        stem = sample.removesuffix(".nii.gz")
        yield f"{out.stem}_masks/{store.folder_name(sample if stem in places else stem)}{suffix}", content
