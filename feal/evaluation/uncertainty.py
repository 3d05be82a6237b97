"""The scores of uncertainty that an experiment has chosen. Each is higher for a more uncertain sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.config.calibration import CalibrationConfig
from feal.errors import InputError
from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.metrics import novelty
from feal.metrics.novelty import Scale
from feal.models import ModelRunner, Network


def vacuity(alpha: Array) -> Array:
    """K/Σα, which ranks samples as their total evidence does, in reverse."""
    return np.asarray(1 / alpha.mean(axis=1))


_SCORES: dict[str, tuple[Callable[[Array], Array], Callable[[int], Scale]]] = {
    "probability": (dirichlet.least_confidence, lambda k: novelty.bounded("lack of confidence", 1 - 1 / k)),
    "entropy": (dirichlet.entropy, novelty.entropy),
    "evidence": (vacuity, lambda k: Scale("lack of evidence", np.log, np.exp)),
    "differential-entropy": (dirichlet.epistemic, novelty.differential_entropy),
    "mutual-information": (
        dirichlet.mutual_information,
        lambda k: novelty.bounded("mutual information", np.log(k)),
    ),
    "aleatoric": (dirichlet.aleatoric, lambda k: novelty.bounded("aleatoric uncertainty", np.log(k))),
}
"""Each score's formula, and its scale for a number of outcomes. `auto` is the network's own score."""
_WITHOUT_EVIDENCE = "auto", "probability", "entropy"


@dataclass(frozen=True)
class Uncertainty:
    """It measures the chosen scores, and names the metrics that say how well they detect."""

    runner: ModelRunner
    config: CalibrationConfig

    @cached_property
    def names(self) -> list[str]:
        chosen = self.config.uncertainty
        return [chosen] if isinstance(chosen, str) else list(dict.fromkeys(chosen))

    def check(self) -> None:
        """Refuse a score that the model's head cannot give."""
        for name in self.names:
            if name not in _WITHOUT_EVIDENCE and not self.runner.evidential:
                raise InputError(
                    f"calibration.uncertainty = '{name}' needs a Dirichlet, and this model's head gives "
                    "probabilities alone. Choose 'probability' or 'entropy', or an evidential head."
                )

    @cached_property
    def scales(self) -> list[Scale]:
        own, outcomes = self.runner.template.uncertainty_scale, self.runner.target.outcomes
        return [(own if name == "auto" else _SCORES[name][1])(outcomes) for name in self.names]

    def measure(self, network: Network, alpha: Array, features: Array) -> Array:
        """Give scores × samples. With several labels, a sample has the mean of its labels' scores."""
        each = (
            network.uncertainty(alpha, features) if name == "auto" else _SCORES[name][0](alpha)
            for name in self.names
        )
        return np.stack([values.reshape(len(alpha), -1).mean(axis=1) for values in each])

    def metric_names(self, subject: str, score: int) -> list[str]:
        """Name the AUROC, AUPR and FPR95 with which one of the scores detects `subject`."""
        suffix = f"_{self.names[score]}" if score else ""
        return [f"{kind}_{subject}{suffix}" for kind in novelty.KINDS]

    def oriented(self, counts: Array) -> Array:
        """Turn (familiar, unfamiliar) × rising uncertainty into (negatives, positives) × rising score."""
        return counts[::-1, ::-1] if self.config.positive == "familiar" else counts

    def detection(self, subject: str, score: int, counts: Array) -> dict[str, float]:
        """Score the detection from such counts, if both kinds of sample occur."""
        if not counts.any(axis=1).all():
            return {}
        values = novelty.detection(self.oriented(counts)).tolist()
        return dict(zip(self.metric_names(subject, score), values, strict=True))
