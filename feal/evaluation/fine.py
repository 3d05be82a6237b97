"""A plain simulation is scored from fine histograms, which are nearly exact and would expose patients."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from feal.errors import InputError
from feal.evaluation import probe
from feal.evaluation.examination import PREDICTED, SHARED, TEST, VALIDATION, Examine, Examiner, Findings
from feal.evaluation.reading import PERCENT, Reading, filled, named_curves
from feal.federation.federation import Federation
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths.arrays import Arrays, part, prefixed
from feal.metrics import novelty, ranking
from feal.metrics.metric import POOLED_ONLY
from feal.storage.records import Limits

RIGHT, WRONG = "right", "wrong"


class Evaluate(Examine):
    """The server asks for the test set's tallies, with fine histograms."""

    regions: bool = True
    """False in an open set, and where each site has a separate model, whose features may differ in width."""


@dataclass(frozen=True)
class FineTally(Statistic[Evaluate]):
    """Its site half tallies the test set, and its server half computes the scores."""

    examiner: Examiner

    request = Evaluate

    def layout(self, request: Evaluate) -> Layout:
        """A site sends zeros for a set that it lacks."""
        examiner = self.examiner
        sets = [name for name in examiner.watched(request) if name != PREDICTED]
        sets += [RIGHT, WRONG] if sets else []
        empty = np.zeros((len(examiner.uncertainty.names), novelty.BINS), np.int32)
        tally = examiner.blank | prefixed("uncertainty", dict.fromkeys(sets, empty))
        probed = probe.layout(examiner.runner) if self._probes(request) else {}
        parts = dict.fromkeys(request.variants(), layout_of(tally)) | {"probe": probed}
        return {f"{key}/{name}": form for key, layout in parts.items() for name, form in layout.items()}

    def is_own(self, name: str) -> bool:
        return name.split("/")[1] != POOLED_ONLY

    def at_site(self, site: SiteView, request: Evaluate) -> Arrays:
        if site.guarded:
            raise InputError("This centre sends no fine histograms, since they would pick out its patients.")
        examiner, reply = self.examiner, Arrays()
        found = examiner.examine(site, request)
        examiner.keep(site, request, found)
        for variant, findings in found.items():
            histograms = self._histograms(findings) if examiner.watched(request) else {}
            reply |= prefixed(variant, findings.tally | prefixed("uncertainty", histograms))
        if self._probes(request):
            network = examiner.runner.load(request.arrays | site.state.personal(request.cycle))
            reply |= prefixed("probe", probe.measure(examiner.runner, network, site))
        return filled(reply, self.layout(request))

    def read(self, federation: Federation, requests: Mapping[str, Evaluate], step: str) -> dict[str, Reading]:
        """Ask the sites, and give each variant's scores."""
        total, own = federation.tally(self, requests, step, apart=self.examiner.experiment.data.holds_out)
        regions = probe.regions([part(reply, "probe") for reply in own.values()])
        readings = {}
        for variant in next(iter(requests.values())).variants() if total else ():
            tallies = {site: part(reply, variant) for site, reply in own.items()}
            readings[variant] = self._reading(part(total, variant), tallies, Limits(regions=regions))
        return readings

    def _probes(self, request: Evaluate) -> bool:
        return request.regions and not self.examiner.runner.target.per_pixel

    def _histograms(self, findings: Findings) -> Arrays:
        sets, scales = dict(findings.uncertainty), self.examiner.uncertainty.scales
        predicted = sets.pop(PREDICTED)
        is_wrong = self.examiner.runner.target.is_wrong(findings.alpha, findings.targets)
        sets |= {RIGHT: predicted[:, ~is_wrong], WRONG: predicted[:, is_wrong]}
        return {
            name: np.stack([scale.histogram(values) for scale, values in zip(scales, scores, strict=True)])
            for name, scores in sets.items()
        }

    def _reading(self, pooled: Arrays, tallies: Mapping[str, Arrays], limits: Limits) -> Reading:
        examiner, config = self.examiner, self.examiner.experiment.calibration
        tested = {site: tally for site, tally in {"": pooled, **tallies}.items() if tally["tested"]}
        reading = Reading(pooled, {site: self._scores(t, pooled) for site, t in tested.items()}, limits)
        if not (histograms := part(pooled, "uncertainty")):
            return reading
        scale = examiner.uncertainty.scales[0]
        first = {
            name: h[0] for name, h in sorted(histograms.items()) if h.any() and name not in (RIGHT, WRONG)
        }
        above = {name: float(scale.quantiles(h, np.array(config.abstain))) for name, h in first.items()}
        limits.abstain_above, limits.shared_abstain_above = above.get(VALIDATION), above.get(SHARED)
        if TEST not in first:
            return reading
        if examiner.runner.target.one_class:
            room = float(pooled["groups"][1])
            limits.set_from = ranking.set_threshold(pooled[ranking.HISTOGRAMS], room, config.coverage)
        pairs = {name: pair[:, 0] for name, pair in self._pairs(pooled, pooled).items()}
        curves = (ranking.roc_curve(counts, PERCENT) for counts in pooled[ranking.HISTOGRAMS])
        reading.diagnose(
            uncertainty=scale.name,
            percentiles={name: scale.quantiles(h, PERCENT) for name, h in first.items() if name != SHARED},
            auroc_error={name: novelty.auroc(*p)[1] for name, p in pairs.items() if p.any(axis=1).all()},
            roc=named_curves(examiner.runner.schema.classes, curves),
        )
        return reading

    def _pairs(self, tally: Arrays, pooled: Arrays) -> Arrays:
        """For each thing to detect, give (familiar, unfamiliar) × scores × bins.

        An unfamiliar set is pooled even for a site's score, since a simulation deals it out at random.
        """
        if not (own := part(tally, "uncertainty")):
            return {}
        novel = sorted(part(pooled, "uncertainty/ood").items())
        pairs = {name: np.stack([own[TEST], counts]) for name, counts in novel}
        return pairs | {self.examiner.errors: np.stack([own[RIGHT], own[WRONG]])}

    def _scores(self, tally: Arrays, pooled: Arrays) -> dict[str, float]:
        detected: dict[str, float] = {}
        for subject, pair in self._pairs(tally, pooled).items():
            for score in range(pair.shape[1]):
                detected |= self.examiner.uncertainty.detection(subject, score, pair[:, score])
        return self.examiner.values(tally, pooled, detected)
