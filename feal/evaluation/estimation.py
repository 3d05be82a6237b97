"""The server estimates scores and thresholds from coarse histograms, and bounds the scores' errors."""

import math
from dataclasses import dataclass

import numpy as np

from feal.evaluation.examination import PREDICTED, SHARED, VALIDATION, Examine, Examiner
from feal.evaluation.reading import PERCENT, Reading, named_curves
from feal.evaluation.series import CONFIDENCE, PROBABILITY_LEVELS, TRUE_CLASS, SeriesMaker
from feal.maths.arrays import Array, Arrays, part
from feal.metrics import coarse, ranking
from feal.metrics.classification import CONFIDENCE_BINS, ECE_BINS
from feal.storage.records import Limits

CONFIDENCE_STEPS = 10
"""A site rounds each bin's summed confidence to one part in so many, lest it show which samples made it."""

Scores = dict[str, float]


@dataclass(frozen=True)
class Estimator:
    """It reads one variant's summed sketches and histograms."""

    examiner: Examiner
    sketches: Arrays
    edges: dict[str, list[int]]
    sites: int

    def reading(self, pooled: Arrays, request: Examine) -> Reading:
        examiner, sketched = self.examiner, part(self.sketches, "0")
        abstain = np.array(examiner.experiment.calibration.abstain)
        above = {name: float(self._quantiles(s, abstain)) for name, s in sketched.items() if s.any()}
        limits = Limits(abstain_above=above.get(VALIDATION), shared_abstain_above=above.get(SHARED))
        if not pooled["tested"]:
            return Reading(pooled, {}, limits)
        if examiner.runner.target.per_pixel:
            return Reading(pooled, {"": examiner.values(pooled, pooled, {})}, limits)
        if examiner.runner.target.one_class:
            limits.set_from = self._set_threshold(pooled)
        tallies = [
            (pooled[f"bins/{name}"], pooled[f"order/{name}"]) for name in SeriesMaker(examiner).classes
        ]
        pooled[ranking.EXACT], errors = self._ranking([coarse.estimate(*tally) for tally in tallies])
        pooled[CONFIDENCE], errors["ece"] = self._calibration(pooled[f"bins/{CONFIDENCE}"])
        detected, further = self._detection(pooled, request)
        reading, errors = (
            Reading(pooled, {"": examiner.values(pooled, pooled, detected)}, limits),
            errors | further,
        )
        subjects = [*request.novel, examiner.errors]
        reading.diagnose(
            uncertainty=examiner.uncertainty.scales[0].name,
            percentiles={
                name: self._quantiles(sketch, PERCENT)
                for name, sketch in sorted(sketched.items())
                if sketch.any() and name not in (SHARED, PREDICTED)
            },
            auroc_error={name: errors[f"auroc_{name}"] for name in subjects if f"auroc_{name}" in errors},
            roc=named_curves(
                examiner.runner.schema.classes, (coarse.roc_curve(*t, PERCENT) for t in tallies)
            ),
            error_bounds={name: bound for name, bound in errors.items() if name in reading.scores[""]},
        )
        return reading

    def _quantiles(self, sketch: Array, shares: Array) -> Array:
        return self.examiner.uncertainty.scales[0].at(coarse.quantiles(sketch, shares))

    def _ranking(self, estimates: list[coarse.Estimate | None]) -> tuple[Array, Scores]:
        """Give each class's areas as `Ranking` has them, and the bounds on the errors of its scores."""
        areas = np.array([[*each.values[:2], 1] if each else [0, 0, 0] for each in estimates])
        classes = zip(self.examiner.runner.schema.classes, estimates, strict=True)
        known = {name: each for name, each in classes if each}
        if not known:
            return areas, {}
        mean = coarse.Estimate(*np.mean(list(known.values()), axis=0))
        errors = dict(zip(("auroc", "average_precision"), mean.error.tolist(), strict=False))
        if self.examiner.runner.target.multilabel:
            errors |= {f"auroc_{name}": float(each.error[0]) for name, each in known.items()}
        return areas, errors

    def _detection(self, pooled: Arrays, request: Examine) -> tuple[Scores, Scores]:
        """Give the scores of detection, and the bounds on their errors."""
        uncertainty, scores, errors = self.examiner.uncertainty, Scores(), Scores()
        for name, contest in SeriesMaker(self.examiner).detections(request).items():
            if found := coarse.estimate(
                uncertainty.oriented(pooled[f"bins/{name}"]), pooled[f"order/{name}"]
            ):
                names = uncertainty.metric_names(contest.subject, contest.score)
                scores |= zip(names, found.values.tolist(), strict=True)
                errors |= zip(names, found.error.tolist(), strict=True)
        return scores, errors

    def _calibration(self, binned: Array) -> tuple[Array, float]:
        """Give `CalibrationError`'s tally with each bin at its lower edge, and the bound on ECE's error.

        A bin joins some of ECE's ten, whose gaps may cancel. At worst, all its hits have its lowest
        confidence and all its misses its highest.
        """
        starts = np.array([0, *self.edges[CONFIDENCE]])
        ends = np.append(starts[1:], ECE_BINS)
        samples, steps, hits = binned[:, : len(starts)]
        low, high = starts / ECE_BINS, ends / ECE_BINS
        confidence = np.clip(steps / CONFIDENCE_STEPS, samples * low, samples * high)
        tally = np.zeros((3, CONFIDENCE_BINS))
        tally[:, starts * (CONFIDENCE_BINS // ECE_BINS)] = samples, confidence, hits
        hidden = hits * (1 - low) + (samples - hits) * high - np.abs(hits - confidence)
        rounding = np.minimum(samples, self.sites).sum() / (2 * CONFIDENCE_STEPS)
        return tally, float((hidden[ends - starts > 1].sum() + rounding) / max(samples.sum(), 1))

    def _set_threshold(self, pooled: Arrays) -> float | None:
        """Round `ranking.set_threshold`'s down to an edge, so that the sets cover at least as often."""
        counts, coverage = pooled[f"bins/{TRUE_CLASS}"], self.examiner.experiment.calibration.coverage
        needed = math.ceil((counts.sum() + pooled["groups"][1]) * coverage - 1e-9)
        above = zip(self.edges[TRUE_CLASS], counts.sum() - counts.cumsum(), strict=False)
        enough = [edge for edge, samples in above if samples >= needed]
        return ranking.probability_at(enough[-1] / PROBABILITY_LEVELS) if enough else None
