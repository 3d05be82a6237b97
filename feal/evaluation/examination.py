"""A site runs a cycle's model on its test set. What it finds stays there, and replies are made from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from feal.config import Experiment
from feal.data import Samples
from feal.data.media.placement import enlarged
from feal.evaluation import predictions
from feal.evaluation.delivery import Delivery
from feal.evaluation.uncertainty import Uncertainty
from feal.federation.messages import Request
from feal.federation.statistic import SiteView
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics import Metric, Scorer, intervals, prediction_sets
from feal.models import ModelRunner, Network
from feal.storage import tables
from feal.storage.site_state import SetThreshold, checksum

FEWEST_UNSEEN, FEWEST_SKETCHED, MOST_FAMILIAR = 10, 100, 500
PLAIN, CALIBRATED = "plain", "calibrated"
TEST, VALIDATION = "test", "validation"
PREDICTED = "predicted"
"""The test set once more, under the α that makes the predictions, for telling the wrong ones."""
SHARED = "shared"
"""The validation set once more, under the shared model, where the sites have personal ones."""


class Examine(Request):
    """A request about a cycle's model, without ω and with it. Arrays: the global model."""

    omega: list[float] | None
    novel: list[str]
    all_labels: bool

    def variants(self) -> dict[str, list[float] | None]:
        return {PLAIN: None} | ({CALIBRATED: self.omega} if self.omega else {})


@dataclass
class Findings:
    """What one variant of the model makes of a site's samples. α and targets are empty for masks."""

    tally: Arrays
    alpha: Array
    targets: Array
    uncertainty: Arrays = field(default_factory=dict)
    """Scores × samples, for each set that is watched."""
    patients: Arrays = field(default_factory=dict)
    """For each of those sets, numbers that are equal for the samples of one patient."""


@dataclass(frozen=True)
class Examiner:
    """It holds what the fine and the coarse evaluation share."""

    runner: ModelRunner
    metrics: Sequence[Metric]
    experiment: Experiment

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.runner, self.experiment.calibration)

    @cached_property
    def novel(self) -> list[str]:
        """The names of the unfamiliar sets."""
        return self.experiment.data.unfamiliar

    @cached_property
    def errors(self) -> str:
        """The name of the wrong predictions, as in `auroc_errors`. A user's set or label keeps its name."""
        name, labels = "errors", self.runner.target.classes * self.runner.target.multilabel
        while name in (*self.novel, *labels):
            name += "_"
        return name

    @cached_property
    def novelty_metrics(self) -> list[str]:
        return self.detection_metrics(self.novel)

    def detection_metrics(self, subjects: Iterable[str]) -> list[str]:
        scores, named = range(len(self.uncertainty.names)), self.uncertainty.metric_names
        return [name for subject in subjects for score in scores for name in named(subject, score)]

    @cached_property
    def blank(self) -> Arrays:
        """A tally in the form that every site's has."""
        scorer = Scorer(self.metrics)
        scorer.add(*self.runner.target.blank(), np.ones(1, bool))
        return scorer.total | {"tested": np.array(0), "groups": np.zeros(2)}

    def watched(self, request: Examine) -> list[str]:
        """Name the sets on which the model's uncertainty is measured."""
        personal = bool(self.experiment.model.personalise)
        sets = [TEST, PREDICTED, VALIDATION, *(f"ood/{name}" for name in request.novel), *[SHARED] * personal]
        return [] if self.runner.target.per_pixel else sets

    def values(self, tally: Arrays, pooled: Arrays, further: dict[str, float]) -> dict[str, float]:
        """Compute the metrics of a tally, and add the `further` ones, unless a plug-in has their names."""
        scores = {name: v for metric in self.metrics for name, v in metric.value(tally, pooled).items()}
        return {name: value for name, value in (scores | further | scores).items() if np.isfinite(value)}

    def examine(self, site: SiteView, request: Examine) -> dict[str, Findings]:
        """Run each variant of the model on the test and audit samples, and on the other watched sets."""
        network = self.runner.load(_weights(site, request))
        found = self._test(site, request, network)
        for name, samples in self._other_sets(site, request).items():
            if name == SHARED:
                network = self.runner.load(request.arrays)
            batches = [
                self._measure(network, alpha, features, request)
                for _, alpha, features in self.runner.outputs(network, samples)
            ]
            for variant, findings in found.items():
                findings.uncertainty[name] = self._joined(batch[variant] for batch in batches)
                findings.patients[name] = samples.groups
        return found

    def keep(self, site: SiteView, request: Examine, found: dict[str, Findings]) -> None:
        """Write the delivered model's predictions, outlines and set threshold into the site's folder."""
        runner, delivered, weights = self.runner, [*found.values()][-1], _weights(site, request)
        site.keep_outlines(runner.load(weights), request.omega)
        alpha, targets = delivered.alpha, delivered.targets
        if len(alpha):
            ids = site.scored.test.ids + site.labels(request.cycle).audit.samples.ids
            tables.mark_rows(file := site.files.predictions, {})
            predictions.save(file, request.cycle, ids, runner.target, alpha, targets, runner.evidential)
            tables.mark_rows(file, site.data.renumbered)
        if runner.target.one_class:
            coverage, new = self.experiment.calibration.coverage, ~_leaked(site, request.cycle)
            patients = delivered.patients[TEST][new]
            threshold = SetThreshold(
                model=checksum(weights, request.omega, coverage),
                patients=len(np.unique(patients)),
                set_from=prediction_sets.threshold(true_probabilities(delivered)[new], patients, coverage),
            )
            site.state.save_set_threshold(request.cycle, threshold)

    def _test(self, site: SiteView, request: Examine, network: Network) -> dict[str, Findings]:
        runner, data, audit = self.runner, site.scored, site.labels(request.cycle).audit
        scorers = {variant: Scorer(self.metrics) for variant in request.variants()}
        measured: dict[tuple[str, str], list[Array]] = {
            (v, s): [] for v in scorers for s in (TEST, PREDICTED)
        }
        truth, labels = data.test_truth, site.labels(request.cycle)
        sets: list[tuple[Samples, Callable[[Array], Array], Callable[[int], Array]]] = [
            (
                data.test,
                partial(truth.targets, schema=runner.schema),
                partial(truth.drawn, schema=runner.schema),
            ),
            (audit.samples, audit.targets.__getitem__, lambda row: labels.drawn(audit.samples.ids[row])),
        ]
        for samples, targets_of, drawn in sets:
            ends_case = samples.ends_scan
            for rows, alpha, features in runner.outputs(network, samples):
                targets = targets_of(rows)
                for row, one, target in (
                    zip(rows, alpha, targets, strict=True) if runner.target.per_pixel else ()
                ):
                    delivery = Delivery.of(runner, network, samples, row, one)
                    true_mask = drawn(row) if samples.delivers else delivery.placement.cropped(target)
                    spacing = samples.spacing(row)
                    spacing[-true_mask.ndim :] *= np.divide(delivery.placement.native, true_mask.shape)
                    for variant, omega in request.variants().items():
                        mask = enlarged(delivery.mask(omega), true_mask.shape)
                        scorers[variant].add_mask(
                            mask, true_mask, ends_case[row], spacing, samples.groups[row]
                        )
                novelties = self._measure(network, alpha, features, request) if self.watched(request) else {}
                for variant, omega in request.variants().items():
                    calibrated = runner.calibrated(alpha, omega)
                    scorers[variant].add_outputs(calibrated, targets, samples.groups[rows])
                    if (values := novelties.get(variant)) is not None:
                        measured[variant, TEST].append(values)
                        values = self.uncertainty.measure(network, calibrated, features) if omega else values
                        measured[variant, PREDICTED].append(values)
        patients = np.concatenate([data.test.groups, audit.samples.groups])
        sizes = {"tested": np.array(len(patients)), "groups": self._patients(site, request.cycle, patients)}
        found = {}
        for variant, scorer in scorers.items():
            found[variant] = Findings(scorer.total | sizes, *(scorer.whole() or runner.target.blank(0)))
            for name in TEST, PREDICTED:
                found[variant].uncertainty[name] = self._joined(measured[variant, name])
                found[variant].patients[name] = patients
        return found

    def _patients(self, site: SiteView, cycle: int, patients: Array) -> Array:
        """Count the patients, and give the site's part of the room that the pooled prediction sets leave.

        The leaked samples may all be covered only because the model knows their patients, so the room
        grows until the others alone have the coverage.
        """
        spare = 1 / self.experiment.calibration.coverage - 1
        room = intervals.unseen_size(patients) + _leaked(site, cycle).sum() * spare
        return np.array([len(np.unique(patients)), room])

    def _other_sets(self, site: SiteView, request: Examine) -> dict[str, Samples]:
        if not (watched := self.watched(request)):
            return {}
        novel = {f"ood/{name}": samples for name, samples in site.novel_sets.items()}
        unseen = _unseen(site, request.cycle) if self.experiment.model.self_training else None
        familiar = unseen or _familiar(site, request, open_set=bool(self.experiment.data.unknown))
        sets = {VALIDATION: familiar} | novel | {SHARED: familiar}
        return {name: samples for name, samples in sets.items() if name in watched}

    def _measure(self, network: Network, alpha: Array, features: Array, request: Examine) -> Arrays:
        """Give each variant's scores of unfamiliarity, which are the same where ω leaves them alone."""
        plain = self.uncertainty.measure(network, alpha, features)
        each = {
            variant: self.runner.for_novelty(alpha, omega) for variant, omega in request.variants().items()
        }
        return {
            variant: plain if evidence is alpha else self.uncertainty.measure(network, evidence, features)
            for variant, evidence in each.items()
        }

    def _joined(self, batches: Iterable[Array]) -> Array:
        return np.hstack([np.empty((len(self.uncertainty.names), 0)), *batches])


def true_probabilities(findings: Findings) -> Array:
    """Give the probability of each test sample's true class."""
    return np.asarray(dirichlet.mean(findings.alpha)[np.arange(len(findings.targets)), findings.targets])


def _weights(site: SiteView, request: Examine) -> Arrays:
    return request.arrays | site.state.personal(request.cycle)


def _unseen(site: SiteView, cycle: int) -> Samples | None:
    """A model that has learnt from the pool is too sure of it, so test or audit samples set its threshold."""
    labels = site.labels(cycle)
    samples = max(site.scored.test, labels.audit.samples, key=len)
    return samples if len(samples) >= FEWEST_UNSEEN and len(labels.training) else None


def _familiar(site: SiteView, request: Examine, open_set: bool) -> Samples:
    """Choose the samples that set the abstention threshold: if possible, some that were not trained on.

    A sketch needs more patients than a validation set is likely to have. An open set's pool cannot serve,
    since it holds the unknown classes on which the model is to abstain. A centre takes all that it has
    released, as two draws from that could differ by one patient.
    """
    labels, pool = site.labels(request.cycle), site.summed_pool(request.cycle)
    has_pool = len(pool) and not open_set
    samples = pool if has_pool else labels.training.samples
    too_few = site.guarded and len(labels.validation) < min(len(samples), FEWEST_SKETCHED)
    if len(labels.validation) and not too_few and not (request.all_labels and has_pool):
        return labels.validation.samples
    if site.guarded:
        return samples
    rng = np.random.default_rng(site.seed(request.cycle, "familiar"))
    return samples.subset(np.sort(rng.permutation(len(samples))[:MOST_FAMILIAR]))


def _leaked(site: SiteView, cycle: int) -> Array:
    """Say of each test and then each audit sample whether the model may have learnt from its patient."""
    data, labels = site.scored, site.labels(cycle)
    taught = np.append(labels.everything.samples.groups, data.pool.groups[data.shared])
    in_test = np.isin(np.arange(len(data.test)), data.leaked)
    return np.append(in_test, np.isin(labels.audit.samples.groups, taught))
