"""The sites tally their test sets under a cycle's model, and the server turns the tallies into scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.data import Samples
from feal.evaluation import probe
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of, zeros
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays, add_to, part, prefixed
from feal.metrics import Metric, Scorer, intervals, novelty, prediction_sets, ranking
from feal.metrics.classification import CONFUSION, MOST_CONFUSED
from feal.metrics.metric import POOLED_ONLY
from feal.models import ModelRunner, Network
from feal.storage.records import CycleRecord, Diagnostics, Limits, Score
from feal.storage.site_state import SetThreshold, checksum

MOST_FAMILIAR = 500
PLAIN, CALIBRATED = "plain", "calibrated"
SHARED = "shared"
"""The validation set once more, under the shared model, where the sites have personal ones."""


class Evaluate(Request):
    """The server asks for the test set's tallies, without ω and with it. Arrays: the global model."""

    omega: list[float] | None
    novel: list[str]
    all_labels: bool
    regions: bool = True
    """False where each site has a separate model, whose features need not be as wide as another's."""

    def variants(self) -> dict[str, list[float] | None]:
        return {PLAIN: None} | ({CALIBRATED: self.omega} if self.omega else {})


@dataclass(frozen=True)
class Evaluation(Statistic[Evaluate]):
    """This statistic's site half tallies the test set, and its server half computes the scores."""

    runner: ModelRunner
    metrics: Sequence[Metric]
    novel: Sequence[str]
    """The names of the out-of-distribution sets."""
    abstain: float
    coverage: float
    personal: bool
    held_out: Callable[[str], bool]
    """Whether a site is scored apart from the pooled test set."""

    request = Evaluate

    def evaluate(self, federation: Federation, weights: Arrays) -> Limits:
        """Fill in the cycle's scores and diagnostics, and return the delivered model's limits."""
        request = self.request_for(federation.record, weights)
        return self.score(federation, dict.fromkeys(federation.present, request))

    def request_for(self, record: CycleRecord, weights: Arrays, regions: bool = True) -> Evaluate:
        return Evaluate(
            cycle=record.cycle,
            omega=record.omega,
            novel=list(self.novel),
            all_labels=record.all_labels,
            regions=regions,
            arrays=weights,
        )

    def score(self, federation: Federation, requests: Mapping[str, Evaluate]) -> Limits:
        """Do the same, where each site may be sent a different model."""
        record, limits = federation.record, Limits()
        total: Arrays = {}
        replies: dict[str, Arrays] = {}
        for site, reply in federation.stream(self, requests, f"the evaluation of cycle {record.cycle}"):
            add_to(total, {} if self.held_out(site) else reply)
            replies[site] = {key: array for key, array in reply.items() if key.split("/")[1] != POOLED_ONLY}
        record.scores, record.diagnostics = [], []
        for variant in next(iter(requests.values())).variants() if total else ():
            tallies = {site: part(reply, variant) for site, reply in replies.items()}
            pooled = part(total, variant)
            histograms = {name: h for name, h in sorted(part(pooled, "uncertainty").items()) if h.any()}
            tested = {site: tally for site, tally in ({"": pooled} | tallies).items() if tally["tested"]}
            record.scores += [
                Score(site=site, calibrated=variant == CALIBRATED, metric=name, value=value)
                for site, tally in tested.items()
                for name, value in self._scores(tally, pooled, part(histograms, "ood")).items()
            ]
            if SHARED in histograms:
                limits.shared_abstain_above = self._threshold(histograms.pop(SHARED))
            if "test" in histograms:
                record.diagnostics.append(self._diagnostics(pooled, histograms, variant == CALIBRATED))
            if "validation" in histograms:
                limits.abstain_above = self._threshold(histograms["validation"])
            if "" in tested:  # The last variant is the delivered one.
                record.intervals = {
                    name: ends for m in self.metrics for name, ends in m.intervals(pooled).items()
                }
                patients, room = pooled["groups"].tolist()
                record.tested, record.patients = int(pooled["tested"]), round(patients)
                if self.runner.target.one_class:
                    limits.set_from = ranking.set_threshold(pooled[ranking.HISTOGRAMS], room, self.coverage)
        if total:
            limits.regions = probe.regions([part(reply, "probe") for reply in replies.values()])
        _note_absent_classes(federation, self.runner.schema.classes)
        return limits

    def layout(self, request: Evaluate) -> Layout:
        """A site sends zeros for a set that it lacks."""
        histograms = {name: np.zeros(novelty.BINS, np.int32) for name in self._watched(request)}
        sizes = {"tested": np.array(0), "groups": np.zeros(2)}
        tally = self._blank | sizes | prefixed("uncertainty", histograms)
        probed = probe.layout(self.runner) if self._probes(request) else {}
        parts = dict.fromkeys(request.variants(), layout_of(tally)) | {"probe": probed}
        return {f"{key}/{name}": form for key, layout in parts.items() for name, form in layout.items()}

    def at_site(self, site: SiteView, request: Evaluate) -> Arrays:
        weights = request.arrays | site.state.personal(request.cycle)
        network = self.runner.load(weights)
        site.keep_outlines(network, request.omega)
        reply = self._test(site, request, network, weights)
        if self._probes(request):
            reply |= prefixed("probe", probe.measure(self.runner, network, site))
        for name, samples in self._other_sets(site, request).items():
            if name == SHARED:
                network = self.runner.load(request.arrays)
            for _, alpha, features in self.runner.outputs(network, samples):
                add_to(reply, self._histograms(name, network, alpha, features, request))
        layout = self.layout(request)
        lacking = zeros({name: form for name, form in layout.items() if name not in reply})
        return lacking | {name: np.asarray(array, layout[name][1]) for name, array in reply.items()}

    def _test(self, site: SiteView, request: Evaluate, network: Network, weights: Arrays) -> Arrays:
        """Tally the test and audit samples, and keep their predictions and set threshold at the site."""
        runner, data, audit = self.runner, site.data, site.labels(request.cycle).audit
        scorers = {variant: Scorer(self.metrics) for variant in request.variants()}
        reply: Arrays = {}
        sets: list[tuple[Samples, Callable[[Array], Array]]] = [
            (data.test, lambda rows: data.test_truth.targets(rows, runner.schema)),
            (audit.samples, audit.targets.__getitem__),
        ]
        for samples, targets_of in sets:
            ends_case = samples.ends_scan
            for rows, alpha, features in runner.outputs(network, samples):
                targets, spacings = targets_of(rows), samples.spacings(rows, runner.schema)
                for variant, omega in request.variants().items():
                    calibrated = runner.calibrated(alpha, omega)
                    scorers[variant].add(calibrated, targets, ends_case[rows], spacings, samples.groups[rows])
                if self._watched(request):
                    add_to(reply, self._histograms("test", network, alpha, features, request))
        patients = np.concatenate([data.test.groups, audit.samples.groups])
        leaked = _leaked(site, request.cycle)
        sizes = {"tested": np.array(len(patients)), "groups": self._patients(patients, leaked)}
        for variant, scorer in scorers.items():
            reply |= prefixed(variant, scorer.total | sizes)
        if delivered := [*scorers.values()][-1].whole():
            site.keep_predictions(request.cycle, data.test.ids + audit.samples.ids, *delivered)
        if runner.target.one_class:
            model = checksum(weights, request.omega, self.coverage)
            threshold = self._site_threshold(model, delivered, patients, leaked)
            site.state.save_set_threshold(request.cycle, threshold)
        return reply

    def _patients(self, patients: Array, leaked: Array) -> Array:
        """Count the patients, and give the site's part of the room that the pooled prediction sets leave.

        The `leaked` samples may all be covered only because the model knows their patients, so the room
        grows until the others alone have the coverage.
        """
        room = intervals.unseen_size(patients) + leaked.sum() * (1 / self.coverage - 1)
        return np.array([len(np.unique(patients)), room])

    def _site_threshold(
        self, model: int, delivered: tuple[Array, Array] | None, patients: Array, leaked: Array
    ) -> SetThreshold:
        alpha, targets = delivered or self.runner.target.blank(0)
        true, new = dirichlet.mean(alpha)[np.arange(len(targets)), targets], patients[~leaked]
        set_from = prediction_sets.threshold(true[~leaked], new, self.coverage)
        return SetThreshold(model=model, patients=len(np.unique(new)), set_from=set_from)

    def _probes(self, request: Evaluate) -> bool:
        return request.regions and not self.runner.target.per_pixel

    def _watched(self, request: Evaluate) -> list[str]:
        """Name the sets on which the model's uncertainty is tallied."""
        sets = ["test", "validation", *(f"ood/{name}" for name in request.novel), *[SHARED] * self.personal]
        return [] if self.runner.target.per_pixel else sets

    def _other_sets(self, site: SiteView, request: Evaluate) -> dict[str, Samples]:
        novel = {f"ood/{name}": samples for name, samples in site.novel_sets.items()}
        familiar = _familiar(site, request)
        sets = {"validation": familiar} | novel | {SHARED: familiar}
        return {name: samples for name, samples in sets.items() if name in self._watched(request)}

    def _histograms(
        self, name: str, network: Network, alpha: Array, features: Array, request: Evaluate
    ) -> Arrays:
        return {
            f"{variant}/uncertainty/{name}": self._scale.histogram(
                network.uncertainty(self.runner.for_novelty(alpha, omega), features)
            )
            for variant, omega in request.variants().items()
        }

    @cached_property
    def _blank(self) -> Arrays:
        scorer = Scorer(self.metrics)
        scorer.add(*self.runner.target.blank(), np.ones(1, bool))
        return scorer.total

    @cached_property
    def _scale(self) -> novelty.Scale:
        return self.runner.template.uncertainty_scale(self.runner.target.outcomes)

    def _threshold(self, histogram: Array) -> float:
        return float(self._scale.quantiles(histogram, np.array(self.abstain)))

    def _scores(self, tally: Arrays, pooled: Arrays, novel: Arrays) -> dict[str, float]:
        scores = {name: v for metric in self.metrics for name, v in metric.value(tally, pooled).items()}
        scores |= {
            f"auroc_{name}": novelty.auroc(tally["uncertainty/test"], h)[0] for name, h in novel.items()
        }
        return {name: value for name, value in scores.items() if np.isfinite(value)}

    def _diagnostics(self, pooled: Arrays, histograms: Arrays, calibrated: bool) -> Diagnostics:
        percent, novel = np.linspace(0, 1, 101), part(histograms, "ood")
        confusion, classes = pooled.get(CONFUSION, np.empty(0)), self.runner.schema.classes
        shown = zip(classes, pooled[ranking.HISTOGRAMS], strict=True) if len(classes) <= MOST_CONFUSED else ()
        curves = {name: ranking.roc_curve(counts, percent) for name, counts in shown}
        return Diagnostics(
            calibrated=calibrated,
            recall=pooled["recall"].tolist(),
            confidence=pooled["confidence"].tolist(),
            uncertainty=self._scale.name,
            percentiles={name: self._scale.quantiles(h, percent).tolist() for name, h in histograms.items()},
            auroc_error={name: novelty.auroc(histograms["test"], h)[1] for name, h in novel.items()},
            confusion=confusion.tolist(),
            roc={name: curve.round(4).tolist() for name, curve in curves.items() if curve is not None},
        )


def _familiar(site: SiteView, request: Evaluate) -> Samples:
    """Choose the samples that set the abstention threshold: if possible, some that were not trained on."""
    labels = site.labels(request.cycle)
    if len(labels.validation) and not (request.all_labels and len(labels.unasked)):
        return labels.validation.samples
    samples = labels.unasked if len(labels.unasked) else labels.training.samples
    rng = np.random.default_rng(site.seed(request.cycle, "familiar"))
    return samples.subset(np.sort(rng.permutation(len(samples))[:MOST_FAMILIAR]))


def _leaked(site: SiteView, cycle: int) -> Array:
    """Say of each test and then each audit sample whether the model may have learnt from its patient."""
    data, labels = site.data, site.labels(cycle)
    taught = np.append(labels.everything.samples.groups, data.pool.groups[data.shared])
    in_test = np.isin(np.arange(len(data.test)), data.leaked)
    return np.append(in_test, np.isin(labels.audit.samples.groups, taught))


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
