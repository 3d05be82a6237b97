"""`model.views = "hits"`: each site tries the views on its own labels, and sends only counts of hits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, zeros
from feal.maths.arrays import Array, Arrays
from feal.methods.algorithm import Algorithm, AlgorithmWrapper, Previous, Stage, State
from feal.methods.analytic.ridge import Spectrum
from feal.methods.analytic.sums import Design
from feal.models import feature_augmentation

RIDGE = 0.1
"""λ, in the units of `ridge.RIDGES`."""


class CountHits(Request):
    """It asks how many training labels a site's own regression gets right when each is left out."""


@dataclass(frozen=True)
class _Hits(Statistic[CountHits]):
    """`hits[i, j]` counts the labels that are right under both views, so the diagonal has each view's."""

    design: Design

    request = CountHits
    needs_company = True
    says = "how many labels are predicted rightly from the others, under each choice of flips and turns"

    def layout(self, request: CountHits) -> Layout:
        return {"hits": ((self.design.candidates,) * 2, np.dtype(np.int64))}

    def at_site(self, site: SiteView, request: CountHits) -> Arrays:
        if not len(training := site.labels(request.cycle).training):
            return zeros(self.layout(request))
        counts = self.design.runner.target.class_counts(training.targets).sum(axis=0)
        views = range(self.design.candidates)
        right = np.array([self._right(site, request.cycle, counts, view) for view in views], np.int64)
        return {"hits": right @ right.T}

    def _right(self, site: SiteView, cycle: int, counts: Array, view: int) -> list[bool]:
        right = []
        for problem in self.design.problems(cycle, counts, view=view):
            local = self.design.regression(site, problem)
            ridges = np.array([RIDGE * self.design.width(view)])
            (outputs,) = local.left_out(Spectrum.of(**local.moments()), ridges)
            right += (outputs.argmax(axis=1) == local.labels).tolist()
        return right


def best_view(hits: Array) -> int:
    """The candidate with the most views, of those that are within a standard error of the most hits.

    Few labels tell views apart poorly, and averaging helps unless the image has an upright. The error of a
    difference in hits is the root of the number of labels on which the two disagree (McNemar, 1947).
    """
    each = hits.diagonal()
    best = each.argmax()
    disagreeing = each + each[best] - 2 * hits[best]
    return int(np.flatnonzero(each[best] - each <= np.sqrt(disagreeing))[-1])


class ChoosingViewsByHits(AlgorithmWrapper):
    """It chooses the view before a cycle's first round."""

    def __init__(self, inner: Algorithm, design: Design) -> None:
        self._hits = _Hits(design)
        super().__init__(inner, self._hits)

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        if not (record := state.record).rounds:
            request, step = CountHits(cycle=record.cycle), f"the choice of views in cycle {record.cycle}"
            with federation.phase("train"):
                total, _ = federation.sum(self._hits, request, federation.labelled, step)
            if total:
                backbone = self._hits.design.runner.template.backbone
                state.weights = state.weights | feature_augmentation.choice(
                    backbone, best_view(total["hits"])
                )
        yield from self._inner.fit(federation, state, previous)
