"""A series is one value for each of a site's samples, placed on a fixed grid so that it can be binned."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from feal.evaluation.examination import PREDICTED, TEST, Examine, Examiner, Findings, true_probabilities
from feal.maths.arrays import Array
from feal.metrics import novelty, ranking
from feal.metrics.classification import ECE_BINS, CalibrationError, confidence_bins

CONFIDENCE, TRUE_CLASS = "confidence", "true-class"
PROBABILITY_LEVELS = 1024


class Series(NamedTuple):
    values: Array
    levels: Array
    patients: Array
    is_positive: Array
    """Whether each sample is what the values are to tell apart, such as a member of the class."""


class Contest(NamedTuple):
    """A series is to tell positives from negatives. Its bins are drawn from the sketch called `binned_as`."""

    binned_as: str
    subject: str = ""
    score: int = 0
    """For a detection, what is to be detected, and by which score of uncertainty."""


@dataclass(frozen=True)
class SeriesMaker:
    """It names the series of an experiment, and makes them from a site's findings."""

    examiner: Examiner

    @cached_property
    def classes(self) -> list[str]:
        return [f"class/{c}" for c in range(len(self.examiner.runner.schema.classes))]

    def sketched(self, request: Examine) -> dict[str, int]:
        """Give the number of levels of each series that is sketched."""
        if not (watched := self.examiner.watched(request)):
            return {}
        probabilities = [*self.classes, *[TRUE_CLASS] * self.examiner.runner.target.one_class]
        uncertainties = [f"0/{name}" for name in watched]
        uncertainties += [contest.binned_as for contest in self.detections(request).values()]
        sizes = dict.fromkeys(probabilities, PROBABILITY_LEVELS) | dict.fromkeys(uncertainties, novelty.BINS)
        return sizes | {CONFIDENCE: ECE_BINS}

    def detections(self, request: Examine) -> dict[str, Contest]:
        found: dict[str, Contest] = {}
        for score in range(len(self.examiner.uncertainty.names)):
            found |= {f"{score}/ood/{n}": Contest(f"{score}/{TEST}", n, score) for n in request.novel}
            found[f"{score}/{PREDICTED}"] = Contest(f"{score}/{PREDICTED}", self.examiner.errors, score)
        return found

    def contests(self, request: Examine) -> dict[str, Contest]:
        if not self.examiner.watched(request):
            return {}
        return {name: Contest(name) for name in self.classes} | self.detections(request)

    def make(self, findings: Findings) -> dict[str, Series]:
        """A series of uncertainty is called SCORE/SET, by the score's number."""
        examiner, target = self.examiner, self.examiner.runner.target
        if target.per_pixel:
            return {}
        alpha, targets, patients = findings.alpha, findings.targets, findings.patients[TEST]
        ranked = next(metric for metric in examiner.metrics if isinstance(metric, ranking.Ranking))
        made = {}
        for name, p, truth in zip(
            self.classes, *map(np.transpose, ranked.columns(alpha, targets)), strict=True
        ):
            known = truth <= 1
            made[name] = _of_probabilities(p[known], patients[known], truth[known] == 1)
        if target.one_class:
            made[TRUE_CLASS] = _of_probabilities(true_probabilities(findings), patients, targets >= 0)
        calibration = next(metric for metric in examiner.metrics if isinstance(metric, CalibrationError))
        confidence, is_right, rows = calibration.judged(alpha, targets)
        made[CONFIDENCE] = Series(confidence, confidence_bins(confidence, ECE_BINS), patients[rows], is_right)
        for name, scores in findings.uncertainty.items():
            owners = findings.patients[name]
            flags = (
                target.is_wrong(alpha, targets) if name == PREDICTED else np.full(len(owners), name != TEST)
            )
            for score, (scale, values) in enumerate(zip(examiner.uncertainty.scales, scores, strict=True)):
                made[f"{score}/{name}"] = Series(values, scale.levels(values), owners, flags)
        return made


def contestants(made: dict[str, Series], name: str, contest: Contest) -> Series:
    """Give a contest's samples. Those of an unfamiliar set, which a site may lack, join the test set's."""
    parts = [made[key] for key in dict.fromkeys((contest.binned_as, name)) if key in made]
    return Series(*map(np.concatenate, zip(*parts, strict=True)))


def _of_probabilities(p: Array, patients: Array, is_positive: Array) -> Series:
    levels = np.minimum(ranking.position(p) * PROBABILITY_LEVELS, PROBABILITY_LEVELS - 1).astype(int)
    return Series(p, levels, patients, is_positive)
