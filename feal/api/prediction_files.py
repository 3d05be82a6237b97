"""`feal predict` writes a table of predictions, and any masks beside it."""

import csv
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import pandas as pd

from feal.api.prediction import Model
from feal.data import Samples
from feal.errors import InputError
from feal.progress import Event, Progress
from feal.storage import outputs, store

REMEDY = "Move it away, or choose another --out."
_COLUMN = re.compile(r"id|prediction|mask|probability_.*|aleatoric|epistemic|abstain|prediction_set|coverage")


def write(model: Model, source: Path, out: Path, progress: Progress) -> str:
    """Write the table as CSV, and any masks beside it as files on their images' grids."""
    output, files = _output(out, source), dict[Path, bytes]()

    def warn(note: str) -> None:
        progress(Event(text=f"Warning: {note}"))

    with model._samples(source, progress, warn) as samples:
        places = {sample: place for place, sample in enumerate(samples.ids)}
        frames = list[pd.DataFrame]()
        for frame in model._frames(samples, progress, warn):
            if model._runner.target.per_pixel:
                masks = list(_mask_files(frame, samples, places, model._record.agreed.mask_values, out))
                output.require((out.parent / name for name, _ in masks), REMEDY)
                files |= {out.parent / name: content for name, content in masks}
                frame["mask"] = [name for name, _ in masks]
            frames.append(frame)
    table = pd.concat(frames, ignore_index=True)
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
        return {out, *(out.parent / store.unguard(row["mask"]) for row in rows if row.get("mask"))}


def _mask_files(
    frame: pd.DataFrame, samples: Samples, places: Mapping[str, int], values: list[list[str]], out: Path
) -> Iterator[tuple[str, bytes]]:
    """Give the path from the table's folder, and the content, of each mask of a batch."""
    for sample, mask in zip(frame["id"], frame["mask"], strict=True):
        content, suffix = samples.native(places[sample]).mask_file(mask, values)
        stem = sample.removesuffix(".nii.gz")
        yield f"{out.stem}_masks/{store.folder_name(sample if stem in places else stem)}{suffix}", content
