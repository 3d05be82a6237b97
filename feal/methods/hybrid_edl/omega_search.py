"""Hybrid-EDL's ω across sites: the server searches, and the sites judge its candidates by their labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths.arrays import Array, Arrays, part, prefixed, summed
from feal.maths.calibration import Candidates
from feal.models import ModelRunner
from feal.targets import Target

Outputs = Iterable[tuple[Array, Array]]
"""Batches of α and targets, on samples that the model has not been fitted to."""


class Calibrate(Request):
    """Judge candidates for ω. Arrays: the model under `model/`, and `Candidates` under `omega/`."""

    class_sizes: list[int]


@dataclass(frozen=True)
class OmegaSearch(Statistic[Calibrate]):
    target: Target
    unseen: Callable[[SiteView, int, Arrays], Outputs]
    """A site's outputs in a cycle, from the arrays of a model."""
    min_labels: int
    min_gain: float

    request = Calibrate

    def search(
        self, federation: Federation, model: Arrays, sites: list[str], fitted: Array, judging: Array
    ) -> list[float]:
        """`fitted` and `judging` count, by class, the labels behind the model and behind the outputs."""
        cycle = federation.record.cycle

        def score(candidates: Candidates) -> Array:
            arrays = prefixed("model", model) | prefixed("omega", vars(candidates))
            request = Calibrate(cycle=cycle, class_sizes=judging.tolist(), arrays=arrays)
            total, _ = federation.sum(self, request, sites, f"the validation of cycle {cycle}")
            return self.target.omega_scores(total) if total else np.zeros(len(candidates))

        with federation.phase("calibrate"):
            found = self.target.search_omega(score, fitted, judging, self.min_labels, self.min_gain)
            return [float(weight) for weight in found]

    def layout(self, request: Calibrate) -> Layout:
        return layout_of(self._tally([self.target.blank()], request))

    def at_site(self, site: SiteView, request: Calibrate) -> Arrays:
        return self._tally(self.unseen(site, request.cycle, part(request.arrays, "model")), request)

    def _tally(self, outputs: Outputs, request: Calibrate) -> Arrays:
        candidates, sizes = Candidates(**part(request.arrays, "omega")), np.array(request.class_sizes)
        return summed(self.target.omega_tally(alpha, targets, candidates, sizes) for alpha, targets in outputs)


def on_validation(
    runner: ModelRunner, site: SiteView, cycle: int, weights: Arrays
) -> Iterator[tuple[Array, Array]]:
    held_out = site.labels(cycle).validation
    for rows, alpha, _ in runner.outputs(runner.load(weights), held_out.samples):
        yield alpha, held_out.targets[rows]
