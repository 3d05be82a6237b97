"""The files that `feal predict` writes: a table of predictions, and any masks beside it."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from feal.api.prediction import Model
from feal.data import Samples
from feal.data.media import answers
from feal.errors import InputError
from feal.progress import Event, Progress
from feal.storage import store


def write(model: Model, source: Path, out: Path, progress: Progress) -> str:
    """`feal predict`: the table as CSV, and any masks beside it as files on their own images' grids."""
    _require_replaceable(out, source)

    def warn(note: str) -> None:
        progress(Event(text=f"Warning: {note}"))

    with model._samples(source, progress, warn) as samples:
        frames = model._frames(samples, progress, warn)
        if model._learner.task.per_pixel:
            frames = _with_mask_files(frames, samples, model._record.agreed.mask_values, out)
        table = pd.concat(frames, ignore_index=True)
    cells = table.astype(object).where(table.notna(), "")
    store.write_csv(out, list(table.columns), cells.itertuples(index=False))
    abstained = f", abstaining on {table['abstain'].sum()}" if "abstain" in table else ""
    return f"Wrote {len(table)} predictions to {out}{abstained}."


def _require_replaceable(out: Path, source: Path) -> None:
    """Earlier predictions may be replaced. A manifest or a site's labels must survive a slip of the hand."""
    if out.is_dir() or out.resolve() == source.resolve():
        kind = "a folder" if out.is_dir() else "the input"
        raise InputError(f"--out {out} is {kind}. Name a new CSV file.")
    if out.is_file():
        with out.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(100)
        if start and not start.startswith(("id,prediction,probability_", "id,mask,aleatoric,")):
            raise InputError(f"--out {out} holds something other than predictions. Name a new CSV file.")


def _with_mask_files(
    frames: Iterator[pd.DataFrame], samples: Samples, values: list[list[str]], out: Path
) -> Iterator[pd.DataFrame]:
    """Save each batch's masks, and put the files' names in their place."""
    originals = dict(zip(samples.ids, samples.paths, strict=True)) if samples.volumes is None else {}
    for frame in frames:
        names = []
        for sample, mask in zip(frame["id"], frame["mask"], strict=True):
            content, suffix = answers.as_file(mask, values, originals.get(sample))
            stem = sample.removesuffix(".nii.gz")
            name = store.folder_name(sample if stem in originals else stem)
            names.append(f"{out.stem}_masks/{name}{suffix}")
            store.write_bytes(out.parent / names[-1], content)
        yield frame.assign(mask=names)
