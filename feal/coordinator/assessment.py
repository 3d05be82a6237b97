"""The end of a cycle: ω from the sites' validation counts, and metrics from their test tallies."""

from collections.abc import Mapping

import numpy as np
import torch

from feal import metrics, models, tasks
from feal.coordinator.federation import Federation, differing_layout
from feal.federation import messages
from feal.maths import calibration
from feal.maths.arrays import Array, Arrays
from feal.metrics import novelty
from feal.storage import store
from feal.storage.records import Diagnostics, RunRecord, Score


def validate(
    run: RunRecord, federation: Federation, weights: Arrays, candidates: Array, metric: str
) -> Array:
    """The pooled validation metric under each candidate ω."""
    record = federation.record
    request = messages.Calibrate(cycle=record.cycle, candidates=candidates.tolist(), arrays=weights)
    sites = [site for site in federation.present if any(record.holdings[site].validation_counts)]
    layout, step = validation_layout(run, candidates), f"the validation of cycle {record.cycle}"
    replies = federation.ask(
        dict.fromkeys(sites, request), messages.Sums, step, lambda r: differing_layout(r.arrays, layout)
    )
    if not (counts := summed(replies)):
        return np.zeros(len(candidates))
    return tasks.task_for(run.experiment, run.agreed).validation_score(counts, metric)


def validation_layout(run: RunRecord, candidates: Array) -> Arrays:
    """Arrays of the names, shapes and types that a site's validation counts must have."""
    return tasks.task_for(run.experiment, run.agreed).validation_counts(*_blank_sample(run), candidates)


def _blank_sample(run: RunRecord) -> tuple[Array, Array]:
    pixels = (2, 2) if run.agreed.task == "segmentation" else ()
    return np.ones((1, len(run.agreed.classes), *pixels)), np.zeros((1, *pixels), np.int64)


def _faulty_tallies(run: RunRecord, calibrated: bool, reply: messages.Sums) -> str | None:
    """A site sends histograms of the sets that it has, and either all of a test set's tally or none."""
    task, histogram = tasks.task_for(run.experiment, run.agreed), np.zeros(novelty.BINS, np.int32)
    layout = {name: histogram for name in reply.arrays if "/uncertainty/" in name}
    if len(layout) < len(reply.arrays):
        tally = task.tally([_blank_sample(run)], None) | (
            {} if task.per_pixel else {"uncertainty/test": histogram}
        )
        variants = ("plain", "calibrated") if calibrated else ("plain",)
        layout |= {f"{variant}/{name}": array for variant in variants for name, array in tally.items()}
    return differing_layout(reply.arrays, layout)


def calibrate(run: RunRecord, federation: Federation, weights: Arrays) -> list[float]:
    record, headline = federation.record, tasks.task_for(run.experiment, run.agreed).headline
    counts = np.array(record.training_counts()), np.array(record.validation_counts())
    config = run.experiment.calibration
    omega = calibration.search(
        lambda candidates: validate(run, federation, weights, candidates, headline),
        calibration.ceilings(*counts, config.min_labels),
        config.min_gain,
    )
    return [float(weight) for weight in omega]


def evaluate(run: RunRecord, federation: Federation, weights: Arrays) -> float | None:
    """Fills in the record's scores and diagnostics, and returns the uncertainty above which to abstain."""
    record, task = federation.record, tasks.task_for(run.experiment, run.agreed)
    request = messages.Evaluate(cycle=record.cycle, omega=record.omega, arrays=weights)
    replies = federation.ask(
        dict.fromkeys(federation.present, request),
        messages.Sums,
        f"the evaluation of cycle {record.cycle}",
        lambda reply: _faulty_tallies(run, record.omega is not None, reply),
    )
    with torch.random.fork_rng([]):
        scale = models.build(run.experiment.model, run.agreed).uncertainty_scale(len(run.agreed.classes))
    everything, threshold = summed(replies), None
    record.scores, record.diagnostics = [], []
    for calibrated in (False, True) if record.omega else (False,):
        variant = "calibrated" if calibrated else "plain"
        pooled = store.part(everything, variant)
        tallies = {"": pooled, **{site: store.part(reply.arrays, variant) for site, reply in replies.items()}}
        novel = store.part(pooled, "uncertainty/ood")
        for site, tally in tallies.items():
            if all(name.startswith("uncertainty/") for name in tally):
                continue  # No test set.
            values = task.scores(tally, np.array(record.training_counts()))
            values |= {
                f"auroc_{n}": novelty.auroc(tally["uncertainty/test"], h)[0] for n, h in sorted(novel.items())
            }
            record.scores += [
                Score(site=site, calibrated=calibrated, metric=m, value=v) for m, v in values.items()
            ]
        if "recall" in pooled:
            record.diagnostics.append(_diagnostics(pooled, calibrated, scale))
        if (familiar := pooled.get("uncertainty/validation")) is not None:
            threshold = float(scale.quantiles(familiar, np.array(run.experiment.calibration.abstain)))
    _note_absent_classes(run, federation)
    return threshold


def summed(replies: Mapping[str, messages.Sums]) -> Arrays:
    return metrics.total(reply.arrays for reply in replies.values())


def _diagnostics(pooled: Arrays, calibrated: bool, scale: novelty.Scale) -> Diagnostics:
    histograms = store.part(pooled, "uncertainty")
    return Diagnostics(
        calibrated=calibrated,
        recall=pooled["recall"].tolist(),
        confidence=pooled["confidence"].tolist(),
        uncertainty=scale.name,
        percentiles={
            n: scale.quantiles(h, np.linspace(0, 1, 101)).tolist() for n, h in sorted(histograms.items())
        },
        auroc_error={
            n: novelty.auroc(histograms["test"], h)[1] for n, h in store.part(histograms, "ood").items()
        },
    )


def _note_absent_classes(run: RunRecord, federation: Federation) -> None:
    record, classes = federation.record, run.agreed.classes
    if unseen := [name for name, count in zip(classes, record.training_counts(), strict=True) if not count]:
        federation.note(f"Cycle {record.cycle}: no site has a training label of {_listed(unseen)} yet.")
    for diagnostics in record.diagnostics if record.cycle == 1 else ():
        if untested := [name for name, n in zip(classes, diagnostics.recall[1], strict=True) if not n]:
            federation.note(f"No test set has {_listed(untested)}, so the metrics cover the other classes.")


def _listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:5]) + (
        f" or {len(names) - 5} more" if len(names) > 5 else ""
    )
