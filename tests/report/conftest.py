"""Folders of runs and benchmarks, written from records without any training."""

import numpy as np
import pytest

from feal.config import Experiment
from feal.maths import dirichlet
from feal.metrics import classification
from feal.schema import Schema
from feal.storage import store
from feal.storage.folders import BenchmarkFolder, RunFolder
from feal.storage.records import (
    BenchmarkRecord,
    Cost,
    CycleRecord,
    Diagnostics,
    LabelCounts,
    RunRecord,
    Score,
    SiteRecord,
    TrialRecord,
)

LABELS = 10
"""Per site and cycle."""


def _scores(curve_value, tested, classes, segments, variants):
    """Site number i is 0.01·i under the pooled score, and an uncalibrated score is 0.1 under a calibrated."""
    for calibrated in variants if tested else ():
        for i, site in enumerate(["", *tested]):
            value = curve_value - 0.01 * (i % 20) - 0.1 * (calibrated != variants[-1])
            values = {"accuracy": 0.9, "uar": value, "ece": 0.05, "auroc_far": 0.875}
            if segments:
                values = {"dice": value, "hd95": 12.5}
                for c, name in enumerate(classes[1:], 1):
                    values |= {f"dice_{name}": value / c, f"hd95_{name}": 10.0 * c}
            yield from (Score(site=site, calibrated=calibrated, metric=m, value=v) for m, v in values.items())


def _diagnostics(calibrated, classes, rng):
    batch = rng.dirichlet(np.full(classes, 0.3), 200), rng.integers(classes, size=200)
    tally = classification.Recall().tally(*batch) | classification.CalibrationError().tally(*batch)
    shifts = {"validation": 0, "test": 0.1, "ood/far": 2}
    return Diagnostics(
        calibrated=calibrated,
        **{name: array.tolist() for name, array in tally.items()},
        uncertainty="differential entropy",
        percentiles={
            name: np.sort(rng.normal(shift - 9, size=101)).tolist() for name, shift in shifts.items()
        },
        auroc_error={"far": 0.00042},
    )


def _views(folder, cycle, classes, segments, evidential, rng):
    alpha = np.exp(rng.uniform(0, 5, (30, classes)))
    arrays = {
        "aleatoric": dirichlet.aleatoric(alpha),
        "epistemic": dirichlet.epistemic(alpha),
        "chosen": np.arange(30) < 4,
        "thumbnails": rng.integers(256, size=(3, 8, 8, 1), dtype=np.uint8),
    } | ({} if segments else {"alpha": alpha})
    ids = ['"><script>window.hacked=1</script>', "b", "c", "d"]
    store.write_arrays(folder / f"query-{cycle}.safetensors", arrays, {"ids": ids})
    if segments:
        truth = np.zeros((2, 12, 16), dtype=np.uint8)
        truth[0, :6, 3:9] = classes - 1
        arrays = {"images": np.zeros((2, 12, 16, 1), np.uint8), "truth": truth, "predicted": truth[::-1]}
        arrays |= {name: rng.random(truth.shape) for name in ("aleatoric", "epistemic")[: 1 + evidential]}
        store.write_arrays(folder / "outlines.safetensors", arrays, {"ids": ["a", "b"]})


def write_run(
    path,
    curve=(0.5, 0.7, 0.8),
    sites=("north", "south"),
    classes=("a", "b", "c"),
    untested=(),
    segments=False,
    views=False,
    settings=None,
    title="made up",
    warnings=(),
    secure=False,
    sharing=None,
    **last_cycle,
):
    """With `secure`, the server has no site's counts. Only the sites `sharing` send scores, if given."""
    folder, rng = RunFolder(path), np.random.default_rng(0)
    experiment = Experiment.load(None, {"query.cycles": max(len(curve), 1), **(settings or {})})
    task = "segmentation" if segments else "classification"
    record = RunRecord(
        experiment=experiment,
        title=title,
        agreed=Schema(task=task, modality="image", shape=(1, 8, 8), classes=list(classes)),
        sites={s: SiteRecord(fingerprint="", pool=5000, test=0 if s in untested else 50) for s in sites},
        plugins={},
        versions={"feal": "0"},
        warnings=list(warnings),
    )
    for site in record.sites.values() if secure else ():
        site.test = None
    _save(folder.run_file, record)
    variants = (False, True) if experiment.calibration.enabled else (False,)
    tested, counts = [s for s in sites if s not in untested], np.zeros((len(sites), len(classes)), dtype=int)
    for cycle, value in enumerate(curve, 1):
        counts += rng.multinomial(LABELS, np.ones(len(classes)) / len(classes), len(sites))
        labels = {"labels": LABELS * cycle, "training": LABELS * cycle, "remaining": 1}
        record = CycleRecord(
            cycle=cycle,
            holdings={
                site: LabelCounts(**labels, training_counts=held, validation_counts=[0] * len(classes))
                for site, held in zip(sites, counts.tolist(), strict=True)
            },
            omega=rng.uniform(1, 3, len(classes)).tolist() if experiment.calibration.enabled else None,
            scores=list(_scores(value, tested, classes, segments, variants)),
            diagnostics=[_diagnostics(v, len(classes), rng) for v in variants if tested and not segments],
            costs={"query": Cost(seconds=0.5, bytes_to_sites=2_000_000), "train": Cost(seconds=2)},
            **(last_cycle if cycle == len(curve) else {}),
        )
        if secure:
            record.class_counts, record.tested = (record.training_counts(), record.validation_counts()), 150
            for held in record.holdings.values():
                held.training_counts = held.validation_counts = []
        if sharing is not None:
            known = [Score(site=s, calibrated=True, metric="query_precision", value=0.5) for s in sites]
            record.present = list(sites)
            record.scores = known + [s for s in record.scores if s.site in ("", *sharing)]
        _save(folder.cycle_file(cycle), record)
    for site in sites if views else ():
        evidential = experiment.model.evidential
        _views(folder.site(site) / "views", len(curve), len(classes), segments, evidential, rng)
    return path


def write_benchmark(path, finals, unfinished=(), key="query.budget", **options):
    """`finals` maps a strategy, or (strategy, value of `key`), to each seed's final score, curve or None."""
    trials = [TrialRecord(varied={}, folder="nowhere", **trial) for trial in unfinished]
    for cell, values in finals.items():
        strategy, varied = (cell, {}) if isinstance(cell, str) else (cell[0], {key: cell[1]})
        for seed, value in enumerate(values):
            if value is not None:
                folder = f"trials/{len(trials)}"
                is_whole = strategy == "all-labels" or isinstance(value, list)
                curve = np.atleast_1d(value) if is_whole else (0.4, (0.4 + value) / 2, value)
                write_run(path / folder, **{"curve": curve, **options})
                trials.append(
                    TrialRecord(strategy=strategy, seed=seed, varied=varied, folder=folder, done=True)
                )
    _save(BenchmarkFolder(path).benchmark_file, BenchmarkRecord(experiment=Experiment(), trials=trials))
    return path


def _save(file, record):
    store.write_json(file, record.model_dump(mode="json"))


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    return lambda **options: write_run(tmp_path_factory.mktemp("run"), **options)


@pytest.fixture(scope="session")
def make_benchmark(tmp_path_factory):
    return lambda finals, **options: write_benchmark(tmp_path_factory.mktemp("benchmark"), finals, **options)
