"""A run's final model, applied to new inputs. It needs the model file alone."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from PIL import Image, ImageColor

from feal.assembly import learner_for
from feal.data import Samples, cache
from feal.data.media.images import native_shape, resize
from feal.errors import InputError
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.models import runtime
from feal.progress import Event, Progress, silent
from feal.site.setup import new_inputs
from feal.storage import store
from feal.storage.records import ModelRecord, RunFolder

Inputs: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Array
Code: TypeAlias = str | Callable[..., object] | None


class Model:
    """A trained model with its preprocessing, class names and ω. `feal.load` makes one."""

    def __init__(self, record: ModelRecord, weights: Arrays, device: str) -> None:
        self._record = record
        self._experiment = record.experiment.updated({"device": device})
        self._learner = learner_for(self._experiment, record.agreed)
        self._network = self._learner.load(weights)
        self.classes: list[str] = list(record.agreed.classes)

    def predict(self, inputs: Inputs) -> pd.DataFrame:
        """A row for each sample of a file, a folder, a DataFrame of features or an array of samples.

        The columns are `id`, `prediction`, `probability_CLASS` for each class, `aleatoric`, `epistemic` and
        `abstain`. In segmentation they are `id`, `mask`, an array of class indices at the model's image size,
        and the two uncertainties as means over pixels.
        """
        with self._samples(inputs, silent) as samples:
            return pd.concat(self._frames(samples, silent), ignore_index=True)

    @contextmanager
    def _samples(self, inputs: Inputs, progress: Progress) -> Iterator[Samples]:
        """New inputs are seen once, so they are kept out of the lasting cache."""
        with cache.scratch() as folder:
            path = str(_as_file(inputs, folder))
            dataset = new_inputs(path, self._experiment, self._record.agreed, progress)
            for warning in dataset.warnings:
                progress(Event(text=f"Warning: {warning}"))
            yield dataset.everything()

    def _frames(self, samples: Samples, progress: Progress) -> Iterator[pd.DataFrame]:
        learner = self._learner
        limit = np.inf if self._record.abstain_above is None else self._record.abstain_above
        with runtime.threads(self._experiment.threads):
            for rows, raw, features in learner.outputs(self._network, samples):
                alpha = learner.calibrated(raw, self._record.omega)
                evidence = learner.for_novelty(raw, self._record.omega)
                ids, uncertainties = samples.subset(rows).ids, self._uncertainties(alpha, evidence)
                if learner.task.per_pixel:
                    masks = list(alpha.argmax(axis=1).astype(np.uint8))
                    yield pd.DataFrame({"id": ids, "mask": masks, **uncertainties})
                else:
                    p = dirichlet.mean(alpha)
                    columns = {f"probability_{name}": p[:, c] for c, name in enumerate(self.classes)}
                    best = [self.classes[c] for c in p.argmax(axis=1)]
                    abstain = self._network.uncertainty(evidence, features) > limit
                    yield pd.DataFrame(
                        {"id": ids, "prediction": best, **columns, **uncertainties, "abstain": abstain}
                    )
                progress(Event(text="Predicting", done=rows[-1] + 1, total=len(samples)))

    def _uncertainties(self, alpha: Array, evidence: Array) -> Arrays:
        """A softmax has one entropy, which stands as the aleatoric part."""
        if self._learner.evidential:
            both = {"aleatoric": dirichlet.aleatoric(alpha), "epistemic": dirichlet.epistemic(evidence)}
        else:
            both = {"aleatoric": dirichlet.entropy(evidence), "epistemic": np.full(len(alpha), np.nan)}
        return {name: values.reshape(len(alpha), -1).mean(axis=1) for name, values in both.items()}


def load(
    folder: str | os.PathLike[str], *, device: str = "auto", backbone: Code = None, head: Code = None
) -> Model:
    """The final model of the run in `folder`.

    Opening a folder never runs code that it names. If the run used a plug-in as its backbone or head, name
    that again here, as `file.py:name` or as the object itself.
    """
    record, weights = RunFolder(Path(folder).expanduser()).model()
    for part, code in {"backbone": backbone, "head": head}.items():
        used = record.experiment.plugins().get(f"model.{part}")
        if used and code is None:
            raise InputError(
                f"This model is built by the code in {used}, which is run only if you name it: "
                f"pass --{part} FILE.py:NAME, or {part}= to feal.load."
            )
        if code is not None:
            if not used:
                raise InputError(f"This model's {part} is not a plug-in, so it takes no other.")
            record.experiment = record.experiment.updated({f"model.{part}": code})
    return Model(record, weights, device)


def write(model: Model, source: Path, out: Path, progress: Progress) -> str:
    """`feal predict`: the table as CSV, and any masks beside it as PNG files, each as large as its image."""
    _require_replaceable(out, source)
    with model._samples(source, progress) as samples:
        frames = model._frames(samples, progress)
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
        names = [f"{out.stem}_masks/{store.folder_name(sample)}.png" for sample in frame["id"]]
        for name, sample, mask in zip(names, frame["id"], frame["mask"], strict=True):
            shape = native_shape(original)[1:] if (original := originals.get(sample)) else mask.shape
            store.write_bytes(out.parent / name, _png(mask, values, shape))
        yield frame.assign(mask=names)


def _as_file(inputs: Inputs, scratch: Path) -> Path:
    """Data in memory is read as a file would be, so that it is preprocessed by the same code."""
    if isinstance(inputs, pd.DataFrame):
        inputs.to_csv(scratch / "inputs.csv", index=False)
        return scratch / "inputs.csv"
    if isinstance(inputs, str | os.PathLike):
        return Path(inputs).expanduser().absolute()
    np.savez(scratch / "inputs.npz", x=np.asarray(inputs), allow_pickle=False)
    return scratch / "inputs.npz"


def _png(mask: Array, mask_values: list[list[str]], shape: tuple[int, ...]) -> bytes:
    """Each class in the value or colour that the training masks gave it."""
    values = [same[0] for same in mask_values]
    if any(value.startswith("#") for value in values):
        palette = np.array([ImageColor.getrgb(v) if v.startswith("#") else (int(v),) * 3 for v in values])
    else:
        palette = np.array([int(value) for value in values])
    pixels = palette.astype(np.uint8 if palette.max() < 256 else np.uint16)[resize(mask, shape, nearest=True)]
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
