"""Hybrid-EDL's ω across sites: the server searches, and the sites judge its candidates by their labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays, part, prefixed, summed
from feal.methods.hybrid_edl import omega
from feal.methods.hybrid_edl.omega import Candidates
from feal.metrics.metric import likeliest
from feal.metrics.multilabel import confusions
from feal.models import ModelRunner
from feal.targets import Target
from feal.targets.multilabel import by_outcome

Outputs = Iterable[tuple[Array, Array]]
"""Batches of α and targets, on samples that the model has not been fitted to."""


class Calibrate(Request):
    """Judge candidates for ω. Arrays: the model under `model/`, and `Candidates` under `omega/`."""

    class_sizes: list[int]


@dataclass(frozen=True)
class OmegaSearch(Statistic[Calibrate]):
    """Each site sends its validation sums under every candidate. Their total gives the pooled score."""

    target: Target
    unseen: Callable[[SiteView, int, Arrays], Outputs]
    """It gives a site's outputs in a cycle, from the arrays of a model."""
    min_labels: int
    min_gain: float

    request = Calibrate
    says = "the hits on the validation labels under each candidate for ω"

    def search(
        self, federation: Federation, model: Arrays, sites: list[str], fitted: Array, judging: Array
    ) -> list[float]:
        """`fitted` and `judging` count, by class, the labels behind the model and behind the outputs."""
        cycle = federation.record.cycle

        def score(candidates: Candidates) -> Array:
            arrays = prefixed("model", model) | prefixed("omega", vars(candidates))
            request = Calibrate(cycle=cycle, class_sizes=judging.tolist(), arrays=arrays)
            total, _ = federation.sum(self, request, sites, f"the validation of cycle {cycle}")
            return self._scores(total) if total else np.zeros(len(candidates))

        with federation.phase("calibrate"):
            return [float(weight) for weight in self.best(score, fitted, judging)]

    def best(self, score: Callable[[Candidates], Array], fitted: Array, judging: Array) -> Array:
        return omega.search(score, omega.ceilings(fitted, judging, self.min_labels), self.min_gain)

    def layout(self, request: Calibrate) -> Layout:
        return layout_of(self._summed([self.target.blank()], request))

    def at_site(self, site: SiteView, request: Calibrate) -> Arrays:
        return self._summed(self.unseen(site, request.cycle, part(request.arrays, "model")), request)

    def tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        """What a batch adds to the sums that judge candidates. `sizes` counts all sites' judging labels."""
        weighted = (dirichlet.reweighted(alpha, w, rescale=False) for w in candidates.listed())
        tallies = [self.target.validation_tally(each, targets, self.target.headline) for each in weighted]
        return {name: np.array([tally[name] for tally in tallies]) for name in tallies[0]}

    def _scores(self, total: Arrays) -> Array:
        totals = (dict(zip(total, sums, strict=True)) for sums in zip(*total.values(), strict=True))
        return np.array([self.target.validation_score(each, self.target.headline) for each in totals])

    def _summed(self, outputs: Outputs, request: Calibrate) -> Arrays:
        candidates, sizes = Candidates(**part(request.arrays, "omega")), np.array(request.class_sizes)
        return summed(self.tally(alpha, targets, candidates, sizes) for alpha, targets in outputs)


class _ForLikeliest(OmegaSearch):
    """Where the likeliest class is predicted, a site sends just its part of each candidate's UAR, Eq. (6)."""

    def tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        worth = 1 / (np.count_nonzero(sizes) * np.maximum(sizes[targets], 1))
        return {"uar": candidates.hits(alpha, targets, worth)}

    def _scores(self, total: Arrays) -> Array:
        return total["uar"]


class _ForLabels(_ForLikeliest):
    """Each label's ω lies between 1 and N_absent/N_present, and is judged by that label's UAR."""

    def best(self, score: Callable[[Candidates], Array], fitted: Array, judging: Array) -> Array:
        pairs = zip(by_outcome(fitted).T, by_outcome(judging).T, strict=True)
        absent, present = np.array([omega.ceilings(*pair, self.min_labels) for pair in pairs]).T
        ends = np.where((by_outcome(judging) > 0).all(axis=0), present / absent, 1)
        return omega.search_by_label(score, ends, self.min_gain)

    def tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        hits = [confusions(alpha * self.target.factors(w), targets).diagonal().T for w in candidates.whole]
        return {"uar": (np.array(hits) / np.maximum(by_outcome(sizes), 1)).mean(axis=1)}


def search_for(target: Target) -> type[OmegaSearch]:
    if target.multilabel:
        return _ForLabels
    return _ForLikeliest if target.decide is likeliest and target.headline == "uar" else OmegaSearch


def on_validation(
    runner: ModelRunner, site: SiteView, cycle: int, weights: Arrays
) -> Iterator[tuple[Array, Array]]:
    held_out = site.labels(cycle).validation
    for rows, alpha, _ in runner.outputs(runner.load(weights), held_out.samples):
        yield alpha, held_out.targets[rows]
