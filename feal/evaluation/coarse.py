"""Real centres are scored in two exchanges of sums: a sketch of where values lie, and coarse histograms."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from feal.evaluation import predictions
from feal.evaluation.estimation import CONFIDENCE_STEPS, Estimator
from feal.evaluation.examination import CALIBRATED, SHARED, TEST, VALIDATION, Examine, Examiner, Findings
from feal.evaluation.reading import Reading, filled
from feal.evaluation.series import CONFIDENCE, TRUE_CLASS, Series, SeriesMaker, contestants
from feal.federation.federation import Federation
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths.arrays import Arrays, part, prefixed
from feal.metrics import Scorer, coarse, ranking
from feal.metrics.classification import ECE_BINS

SCORES, CLASS_SIZES = "scores", "class_sizes"
DECIMALS = 4
"""A centre's own scores leave with so many, since further digits could tell which patients made them."""
_FINE = ranking.HISTOGRAMS, ranking.EXACT, CONFIDENCE
"""These tallies never leave a centre."""
_FOR_THRESHOLDS = TRUE_CLASS, f"0/{VALIDATION}", f"0/{SHARED}"
"""These series are sketched in smaller groups, since a threshold is read from each."""
_OF_DETECTION = 2, 0.125
"""A detection has the bins of one of two histograms, as if an eighth of the samples were positives."""
_NEAR_MISSED, SETS_PER_BIN = np.array([0.5, 0.7, 0.85, 0.95, 1.05]), 10
"""The edges for prediction sets, as parts of the share that they may miss. Their bins tell of no class."""

Edges = dict[str, Annotated[list[int], Field(max_length=coarse.MOST_BINS - 1)]]


class Sketch(Examine):
    """The server asks roughly where the sites' probabilities and uncertainties lie."""


class EvaluateCoarsely(Examine):
    """The server asks for the test set's tallies, with histograms on the federation's `edges`."""

    edges: dict[str, Edges]
    """By variant and series."""
    class_sizes: list[int]
    """Those of the pooled test set, whose largest class a centre's minority recall leaves out."""


@dataclass(frozen=True)
class Sketching(Statistic[Sketch]):
    examiner: Examiner

    request = Sketch
    says = (
        "Roughly where the model's probabilities and uncertainties lie on the test set, on the pool, "
        f"and on any unfamiliar set, in groups of at least {coarse.GROUP} patients."
    )

    def layout(self, request: Sketch) -> Layout:
        sizes = SeriesMaker(self.examiner).sketched(request)
        shapes = {f"{variant}/{name}": size for variant in request.variants() for name, size in sizes.items()}
        shapes |= {CLASS_SIZES: len(self.examiner.runner.schema.classes)}
        counts = {name: np.zeros(size, np.int32) for name, size in shapes.items()}
        return layout_of(counts | {"tested": np.array(0)})

    def at_site(self, site: SiteView, request: Sketch) -> Arrays:
        maker, reply = SeriesMaker(self.examiner), Arrays()
        for variant, findings in self.examiner.examine(site, request).items():
            made = maker.make(findings)
            for name, size in maker.sketched(request).items():
                if series := made.get(name):
                    growth = 0.25 if name in _FOR_THRESHOLDS else 1
                    reply[f"{variant}/{name}"] = coarse.sketch(series.levels, series.patients, size, growth)
            if len(findings.targets):
                reply |= {CLASS_SIZES: findings.tally["recall"][1], "tested": findings.tally["tested"]}
        return filled(reply, self.layout(request))


@dataclass(frozen=True)
class CoarseTally(Statistic[EvaluateCoarsely]):
    """Its site half also writes the centre's exact scores into its folder."""

    sketching: Sketching

    request = EvaluateCoarsely
    says = (
        "Counts of the test set by true and predicted class, and by bins of probability and uncertainty that "
        f"are drawn to hold {coarse.PER_BIN} or more of the federation's patients; and each "
        "metric's sums."
    )

    @property
    def examiner(self) -> Examiner:
        return self.sketching.examiner

    def layout(self, request: EvaluateCoarsely) -> Layout:
        tally = {name: array for name, array in self.examiner.blank.items() if name not in _FINE}
        shapes: dict[str, tuple[int, ...]] = {}
        for name in SeriesMaker(self.examiner).contests(request):
            shapes |= {f"bins/{name}": (2, coarse.MOST_BINS), f"order/{name}": (2,)}
        if shapes:
            shapes[f"bins/{CONFIDENCE}"] = (3, ECE_BINS)
        if self.examiner.runner.target.one_class:
            shapes[f"bins/{TRUE_CLASS}"] = (coarse.MOST_BINS,)
        tally |= {name: np.zeros(shape, np.int64) for name, shape in shapes.items()}
        tally[SCORES] = np.zeros((2, len(self._score_names)))
        return layout_of({f"{v}/{name}": array for v in request.variants() for name, array in tally.items()})

    def is_own(self, name: str) -> bool:
        return name.partition("/")[2] == SCORES

    def is_summed(self, name: str) -> bool:
        return not self.is_own(name)

    def at_site(self, site: SiteView, request: EvaluateCoarsely) -> Arrays:
        examiner, maker = self.examiner, SeriesMaker(self.examiner)
        found, reply, kept = examiner.examine(site, request), Arrays(), {}
        examiner.keep(site, request, found)
        for variant, findings in found.items():
            made = maker.make(findings)
            tally = {name: array for name, array in findings.tally.items() if name not in _FINE}
            tally |= self._histograms(made, request, request.edges[variant]) if made else {}
            scores = kept[variant == CALIBRATED] = self._exact(findings, made, request)
            if site.policy.site_scores:
                own = [(name in scores, round(scores.get(name, 0), DECIMALS)) for name in self._score_names]
                tally[SCORES] = np.transpose(own)
            reply |= prefixed(variant, tally)
        predictions.save_scores(site.files.scores, request.cycle, kept)
        return filled(reply, self.layout(request))

    def read(self, federation: Federation, requests: Mapping[str, Examine], step: str) -> dict[str, Reading]:
        """Ask the sites, and give each variant's scores. Masks have no histograms, and so no sketch."""
        first, apart = next(iter(requests.values())), self.examiner.experiment.data.holds_out
        sketches = Arrays()
        if self.examiner.watched(first):
            asked = {site: Sketch(**dict(request)) for site, request in requests.items()}
            sketches = federation.tally(self.sketching, asked, step, apart)[0]
        edges = {variant: self._edges(sketches, variant, first) for variant in first.variants()}
        sizes = sketches.get(CLASS_SIZES, np.empty(0, int)).tolist()
        tallied = {
            s: EvaluateCoarsely(**dict(r), edges=edges, class_sizes=sizes) for s, r in requests.items()
        }
        total, own = federation.tally(self, tallied, step, apart)
        readings = {}
        for variant in first.variants() if total else ():
            estimator = Estimator(self.examiner, part(sketches, variant), edges[variant], len(requests))
            reading = readings[variant] = estimator.reading(part(total, variant), first)
            for site, reply in own.items():
                each = zip(self._score_names, *reply[f"{variant}/{SCORES}"].tolist(), strict=True)
                reading.scores[site] = {name: value for name, is_known, value in each if is_known}
        return readings

    def _edges(self, sums: Arrays, variant: str, request: Examine) -> dict[str, list[int]]:
        if not (sketches := part(sums, variant)):
            return {}
        maker, patients = SeriesMaker(self.examiner), int(sketches[f"0/{TEST}"].sum())
        prevalence = zip(maker.classes, sums[CLASS_SIZES] / max(sums["tested"], 1), strict=True)
        shares = {name: coarse.shares_for(patients, len(maker.classes), share) for name, share in prevalence}
        for contest in maker.detections(request).values():
            shares[contest.binned_as] = coarse.shares_for(patients, *_OF_DETECTION)
        shares[CONFIDENCE] = np.arange(1, ECE_BINS) / ECE_BINS
        edges = {name: coarse.edges(sketches[name], wanted) for name, wanted in shares.items()}
        if TRUE_CLASS in sketches:
            missed = 1 - self.examiner.experiment.calibration.coverage
            edges[TRUE_CLASS] = coarse.edges(sketches[TRUE_CLASS], missed * _NEAR_MISSED, SETS_PER_BIN)
        return edges

    def _histograms(self, made: dict[str, Series], request: Examine, edges: Edges) -> Arrays:
        tally = Arrays()
        for name, contest in SeriesMaker(self.examiner).contests(request).items():
            series = contestants(made, name, contest)
            places = coarse.bins(series.levels, edges.get(contest.binned_as, []))
            tally[f"bins/{name}"], tally[f"order/{name}"] = coarse.tally(
                series.values, places, series.is_positive
            )
        confidence, levels, _, is_right = made[CONFIDENCE]
        places = coarse.bins(levels, edges.get(CONFIDENCE, []))
        sums = [np.bincount(places, w, ECE_BINS) for w in (None, confidence * CONFIDENCE_STEPS, is_right)]
        tally[f"bins/{CONFIDENCE}"] = np.rint(sums)
        if TRUE_CLASS in made:
            places = coarse.bins(made[TRUE_CLASS].levels, edges.get(TRUE_CLASS, []))
            tally[f"bins/{TRUE_CLASS}"] = np.bincount(places, minlength=coarse.MOST_BINS)
        return tally

    def _exact(
        self, findings: Findings, made: dict[str, Series], request: EvaluateCoarsely
    ) -> dict[str, float]:
        """Compute the centre's own scores, from its samples and without bins."""
        if not findings.tally["tested"]:
            return {}
        detected: dict[str, float] = {}
        for name, contest in SeriesMaker(self.examiner).detections(request).items() if made else ():
            series = contestants(made, name, contest)
            counts = ranking.counts_by_value(series.values, series.is_positive)
            detected |= self.examiner.uncertainty.detection(contest.subject, contest.score, counts)
        tally = {name: array for name, array in findings.tally.items() if name != ranking.HISTOGRAMS}
        return self.examiner.values(tally, tally | {"recall": np.array([request.class_sizes] * 2)}, detected)

    @cached_property
    def _score_names(self) -> list[str]:
        """Name the scores that a centre may send, as made-up predictions that are partly right give them."""
        examiner, target = self.examiner, self.examiner.runner.target
        (alpha, targets), scorer = target.blank(3 * len(target.classes)), Scorer(examiner.metrics)
        scorer.add(alpha + np.random.default_rng(0).random(alpha.shape), targets, np.ones(len(alpha), bool))
        detected = [] if target.per_pixel else examiner.detection_metrics([*examiner.novel, examiner.errors])
        total = scorer.total
        return list(dict.fromkeys([*(n for m in examiner.metrics for n in m.value(total, total)), *detected]))
