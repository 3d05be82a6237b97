"""A run's final model is applied to new inputs here. It needs only the model file."""

import csv
import io
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from feal.api import site_models
from feal.assembly import runner_for
from feal.config import Experiment
from feal.config.parsing import LOCAL_WEIGHTS
from feal.data import NewInput, Samples, as_array, cache
from feal.data.inputs import blocks
from feal.data.media.placement import enlarged
from feal.errors import InputError, listed
from feal.evaluation.delivery import Delivery
from feal.evaluation.uncertainty import Uncertainty
from feal.maths import dirichlet, familiarity
from feal.maths.arrays import Array, Arrays
from feal.models import runtime
from feal.progress import Event, Progress, silent
from feal.schema import Schema
from feal.site.setup import new_inputs
from feal.storage.folders import RunFolder
from feal.storage.records import ModelRecord, Region

Inputs: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Array
Code: TypeAlias = str | Callable[..., object] | None
Warn: TypeAlias = Callable[[str], None]

MOST_DEVIATIONS = 1000
ROUNDING = 1e-5
"""The share by which a probability may differ from that of the same input in another batch."""
_WILD = f"a value over {MOST_DEVIATIONS:,} deviations from the training mean"


class Model:
    """This is a trained model with its preprocessing, class names and ω. `feal.load` makes one."""

    def __init__(self, record: ModelRecord, weights: Arrays, device: str, about_sets: str = "") -> None:
        self._record = record
        self._experiment = record.experiment.updated({"device": device})
        self._runner = runner_for(self._experiment, record.agreed)
        self._network = self._runner.load(weights)
        self._uncertainty = Uncertainty(self._runner, self._experiment.calibration)
        self.classes: list[str] = list(record.agreed.classes)
        self.about_sets = about_sets
        """For which samples the prediction sets have their coverage, or why there are none."""

    def predict(self, inputs: Inputs) -> pd.DataFrame:
        """Give a row for each sample of a file, a folder, a DataFrame of features or an array, in order.

        The columns are `id`, `prediction`, `probability_CLASS` for each class, `aleatoric`, `epistemic` and
        `abstain`; and with enough test or audit labels, `prediction_set` and its `coverage` (`about_sets`).
        In multi-label data, `prediction` is as `a|b` or `none`, and there are no sets.
        In segmentation they are `id`, `mask`, an array of class indices, and the two uncertainties as means
        over pixels. A mask spans its sample, upright, on the sample's own grid; but if the run gave
        `data.image_size` or `data.volume_size`, it has that size.

        What looks wrong with the input, such as a category that the model does not know, is a `UserWarning`.
        """
        notes: list[str] = []
        with self._samples(inputs, silent, notes.append) as samples:
            frames = self._frames(samples, silent, notes.append, self._has_given_size)
            table = pd.concat(frames, ignore_index=True)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return table

    @property
    def _has_given_size(self) -> bool:
        data = self._experiment.data
        return bool(data.image_size or data.volume_size or data.mask_grid == "model")

    @contextmanager
    def _samples(self, inputs: Inputs, progress: Progress, warn: Warn) -> Iterator[Samples]:
        """New inputs are seen once, so they are kept out of the lasting cache."""
        with cache.scratch():
            schema = self._record.agreed
            dataset = new_inputs(_readable(inputs, schema), self._experiment, schema, progress)
            for warning in dataset.warnings:
                warn(warning)
            yield dataset.everything()

    def _frames(
        self, samples: Samples, progress: Progress, warn: Warn, at_model_size: bool
    ) -> Iterator[pd.DataFrame]:
        samples = self._runner.read_by(self._network, samples)
        empty, wild = _beyond_judging(samples, self._record.agreed)
        with runtime.threads(self._experiment.threads):
            for rows in self._runner.blocks(len(samples)):
                raw, features = self._outputs(samples, rows)
                wild[rows] |= ~np.isfinite(raw).reshape(len(rows), -1).all(axis=1)
                raw[wild[rows]], features[wild[rows]] = 1, 0
                frame = self._frame(samples.subset(rows).ids, raw, features)
                if self._runner.target.per_pixel:
                    masks = map(partial(self._mask, samples, at_model_size), rows, raw)
                    frame.insert(1, "mask", pd.Series(list(masks), dtype=object))
                else:
                    frame["abstain"] |= empty[rows] | wild[rows]
                yield frame
                progress(Event(text="Predicting", done=rows[-1] + 1, total=len(samples)))
        for chosen, fault in ((empty, "no value that the model can use"), (wild, _WILD)):
            if chosen.any():
                names = listed([f"'{name}'" for name in samples.names[chosen]])
                share = f"{chosen.sum()} of {len(samples)} samples"
                warn(f"The model abstains on {share}, which hold {fault}: {names}.")

    def _mask(self, samples: Samples, at_model_size: bool, row: int, raw: Array) -> Array:
        delivery = Delivery.of(self._runner, self._network, samples, row, raw)
        size = self._record.agreed.shape[1:] if at_model_size else delivery.placement.native
        return enlarged(delivery.mask(self._record.omega), size)

    def _outputs(self, samples: Samples, rows: Array) -> tuple[Array, Array]:
        """Give α and features. Every batch is filled up, as kernels round differently at different sizes."""
        full = samples.subset(np.resize(rows, self._runner.block_size))
        with np.errstate(over="ignore", invalid="ignore"):
            ((_, raw, features),) = self._runner.outputs(self._network, full)
        return raw[: len(rows)], features[: len(rows)]

    def _frame(self, ids: list[str], raw: Array, features: Array) -> pd.DataFrame:
        runner, record = self._runner, self._record
        alpha, evidence = runner.calibrated(raw, record.omega), runner.for_novelty(raw, record.omega)
        uncertainties = self._uncertainties(alpha, evidence)
        if runner.target.per_pixel:
            return pd.DataFrame({"id": ids, **uncertainties})
        p = runner.target.by_class(dirichlet.mean(alpha))
        columns = {f"probability_{name}": p[:, c] for c, name in enumerate(self.classes)}
        best = list(map(runner.target.coding.text, runner.target.decide(alpha)))
        limit = np.inf if record.abstain_above is None else record.abstain_above
        abstain = self._uncertainty.measure(self._network, evidence, features)[0] > limit
        if record.regions:
            abstain |= np.all([_distance(features, area) > area.radius for area in record.regions], axis=0)
        frame = pd.DataFrame({"id": ids, "prediction": best, **columns, **uncertainties, "abstain": abstain})
        if record.set_from is not None:
            inside = p >= np.minimum(record.set_from * (1 - ROUNDING), p.max(axis=1, keepdims=True))
            frame["prediction_set"] = [_joined(compress(self.classes, row)) for row in inside]
            frame["coverage"] = record.experiment.calibration.coverage
        return frame

    def _uncertainties(self, alpha: Array, evidence: Array) -> Arrays:
        """A softmax has one entropy, which stands as the aleatoric part."""
        if self._runner.evidential:
            both = {"aleatoric": dirichlet.aleatoric(alpha), "epistemic": dirichlet.epistemic(evidence)}
        else:
            both = {"aleatoric": dirichlet.entropy(evidence), "epistemic": np.full(len(alpha), np.nan)}
        return {name: values.reshape(len(alpha), -1).mean(axis=1) for name, values in both.items()}


def _joined(names: Iterable[str]) -> str:
    """Join names with bars. One that holds a bar or a quotation mark is quoted, as in CSV."""
    csv.writer(line := io.StringIO(), delimiter="|").writerow(names)
    return line.getvalue().removesuffix("\r\n")


def _distance(features: Array, region: Region) -> Array:
    with np.errstate(over="ignore"):
        return familiarity.distances(features, np.array(region.mean), np.array(region.variance))


def _beyond_judging(samples: Samples, schema: Schema) -> tuple[Array, Array]:
    """Mark the rows or signals that are wholly imputed, and those with a value far from any in training.

    A network grows surer as its input grows, so its own uncertainty would pass the latter.
    """
    empty, wild = np.zeros((2, len(samples)), bool)
    if samples.shown is None:
        for rows in blocks(np.arange(len(samples)), math.prod(schema.shape)):
            with np.errstate(over="ignore", invalid="ignore"):
                inputs = samples.inputs.batch(samples.rows[rows], schema).reshape(len(rows), -1)
            empty[rows], wild[rows] = ~inputs.any(axis=1), ~(np.abs(inputs) <= MOST_DEVIATIONS).all(axis=1)
    return empty, wild


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "auto",
    backbone: Code = None,
    head: Code = None,
    site: str | os.PathLike[str] | None = None,
) -> Model:
    """Load the final model of the run in `folder`.

    Opening a folder never runs code that it names. If the run used a plug-in as its backbone or head, name
    that again here, as `file.py:name` or as the object itself.

    `site` gives the prediction sets that were calibrated at that site, and its personal model if it has one.
    It is a name in a simulation, or a state folder at a real centre. A site that took no part gets the shared
    model and no sets, with a warning. Under `train.sharing = "local"` there is no shared model, and a site
    must be named.
    """
    run, record, weights, about_sets = site_models.read(
        RunFolder(Path(folder).expanduser()), None if site is None else os.fspath(site)
    )
    if record.experiment.model.backbone.startswith(LOCAL_WEIGHTS):
        record.experiment = _with_local_weights(record.experiment, run, backbone)
        backbone = None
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
    return Model(record, weights, device, about_sets)


def _with_local_weights(experiment: Experiment, run: RunFolder, backbone: Code) -> Experiment:
    """A model file has only the name of timm's folder. The caller, or else the run, knows where that lies."""
    if backbone is None and run.run_file.is_file():
        backbone = run.run().experiment.model.backbone
    return experiment.updated({"model.backbone": backbone}) if backbone else experiment


def _readable(inputs: Inputs, schema: Schema) -> NewInput:
    if isinstance(inputs, str | os.PathLike):
        return Path(inputs).expanduser().absolute()
    if isinstance(inputs, pd.Series):
        return inputs.to_frame().T if inputs.index.inferred_type == "string" else inputs.to_numpy()
    return inputs if isinstance(inputs, pd.DataFrame) else as_array(inputs, schema)
