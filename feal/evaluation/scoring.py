"""The sites tally their test sets under a cycle's model, and the server turns the tallies into scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from feal.config import Experiment
from feal.evaluation.coarse import CoarseTally, Sketching
from feal.evaluation.examination import CALIBRATED, Examine, Examiner
from feal.evaluation.fine import Evaluate, FineTally
from feal.evaluation.reading import Reading
from feal.federation.federation import Federation
from feal.federation.statistic import Statistic
from feal.maths.arrays import Arrays
from feal.metrics import Metric
from feal.models import ModelRunner
from feal.storage.records import CycleRecord, Limits, Score


class Evaluation:
    """It scores by coarse bins at real centres and in a rehearsal, and otherwise by fine ones."""

    def __init__(self, runner: ModelRunner, metrics: Sequence[Metric], experiment: Experiment) -> None:
        self.examiner = Examiner(runner, metrics, experiment)
        self.examiner.uncertainty.check()
        self._fine, self._coarse = FineTally(self.examiner), CoarseTally(Sketching(self.examiner))
        self.statistics: list[Statistic[Any]] = [self._fine, self._coarse.sketching, self._coarse]

    def evaluate(self, federation: Federation, weights: Arrays) -> Limits:
        """Fill in the cycle's scores and diagnostics, and return the delivered model's limits."""
        request = self.request_for(federation.record, weights)
        regions = not self.examiner.experiment.data.unknown  # An open set's pool holds what is unfamiliar.
        return self.score(federation, dict.fromkeys(federation.present, request), regions)

    def request_for(self, record: CycleRecord, weights: Arrays) -> Examine:
        return Examine(
            cycle=record.cycle,
            omega=record.omega,
            novel=self.examiner.novel,
            all_labels=record.all_labels,
            arrays=weights,
        )

    def score(self, federation: Federation, requests: Mapping[str, Examine], regions: bool = False) -> Limits:
        """Do the same, where each site may be sent a different model."""
        record, step = federation.record, f"the evaluation of cycle {federation.record.cycle}"
        if federation.guarded:
            readings = self._coarse.read(federation, requests, step)
        else:
            fine = {site: Evaluate(**dict(request), regions=regions) for site, request in requests.items()}
            readings = self._fine.read(federation, fine, step)
        record.scores, record.diagnostics, limits = [], [], Limits()
        for variant, reading in readings.items():  # The last variant is the delivered one.
            self._enter(record, reading, variant == CALIBRATED)
            limits = reading.limits
        _note_absent_classes(federation, self.examiner.runner.schema.classes)
        return limits

    def _enter(self, record: CycleRecord, reading: Reading, calibrated: bool) -> None:
        precision = _query_precision(record) if self.examiner.experiment.data.unknown else {}
        record.scores += [
            Score(site=site, calibrated=calibrated, metric=name, value=value)
            for site in reading.scores | precision
            for name, value in (reading.scores.get(site, {}) | precision.get(site, {})).items()
        ]
        if reading.diagnostics:
            record.diagnostics.append(reading.diagnostics.model_copy(update={"calibrated": calibrated}))
        if "" in reading.scores:
            pooled, metrics = reading.pooled, self.examiner.metrics
            record.intervals = {name: ends for m in metrics for name, ends in m.intervals(pooled).items()}
            record.tested, record.patients = int(pooled["tested"]), round(float(pooled["groups"][0]))


def _query_precision(record: CycleRecord) -> dict[str, dict[str, float]]:
    """Give the share of the answers so far that are of a known class, pooled and by site."""
    counts = {site: (held.labels + held.held_back, held.unknown) for site, held in record.holdings.items()}
    counts[""] = sum(known for known, _ in counts.values()), sum(unknown for _, unknown in counts.values())
    return {site: {"query_precision": k / (k + u)} for site, (k, u) in counts.items() if k + u}


def _note_absent_classes(federation: Federation, classes: list[str]) -> None:
    record = federation.record
    if unseen := [name for name, count in zip(classes, record.fitted_counts(), strict=False) if not count]:
        federation.note(f"Cycle {record.cycle}: no site has a training label of {_listed(unseen)} yet.")
    for diagnostics in record.diagnostics if record.cycle == 1 else ():
        if untested := [name for name, n in zip(classes, diagnostics.recall[1], strict=True) if not n]:
            federation.note(f"No test set has {_listed(untested)}, so the metrics cover the other classes.")


def _listed(names: list[str]) -> str:
    more = f" or {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(f"'{name}'" for name in names[:5]) + more
