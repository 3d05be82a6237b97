"""Any number of labels for each sample. Each label is a classification into absent and present."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from feal.maths import calibration, dirichlet
from feal.maths.arrays import Array, Arrays
from feal.maths.calibration import Candidates
from feal.metrics import Metric
from feal.metrics import plugins
from feal.metrics.multilabel import CalibrationOfLabels, Decisions, MeanOverLabels, confusions
from feal.metrics.ranking import RankingOfLabels
from feal.targets.classification import Classification
from feal.targets.target import Values


class Multilabel(Classification):
    """α is (samples, 2, labels): a Beta distribution for each label."""

    headline, headline_title = "auroc", "AUROC"
    multilabel = True
    choices: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **Classification.choices,
        "model.baseline": ("none",),
        "train.loss": ("auto",),
    }

    @property
    def outcomes(self) -> int:
        return 2

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    def blank(self, samples: int = 1) -> tuple[Array, Array]:
        targets = np.indices((samples, *self.target_shape)).sum(axis=0) % 2
        return np.ones((samples, 2, *self.target_shape)), targets

    def by_class(self, probabilities: Values) -> Values:
        return probabilities[:, 1]

    def factors(self, omega: Sequence[float]) -> Array:
        return np.array([np.ones(len(omega)), omega])

    def class_counts(self, targets: Array) -> Array:
        """Whether each label is present, and after those whether each is absent."""
        return np.hstack([targets == 1, targets == 0])

    def shares(self, strata: Array) -> Array:
        """(2, labels)."""
        counts = by_outcome(self.class_counts(strata).sum(axis=0))
        return np.asarray(counts / np.maximum(counts.sum(axis=0), 1))

    def search_omega(
        self,
        score: Callable[[Candidates], Array],
        fitted: Array,
        judging: Array,
        min_labels: int,
        min_gain: float,
    ) -> Array:
        """No label's ω touches another's, so one exchange tries each step of all of them.

        It lies between 1 and N_absent/N_present, and so favours the rarer outcome.
        """
        pairs = zip(by_outcome(fitted).T, by_outcome(judging).T, strict=True)
        absent, present = np.array([calibration.ceilings(*pair, min_labels) for pair in pairs]).T
        ends = np.where((by_outcome(judging) > 0).all(axis=0), present / absent, 1)
        grid = ends ** np.linspace(0, 1, calibration.GRID + 1)[:, None]
        scores = np.round(score(Candidates(grid, np.empty(0, int), np.empty(0))), 12).reshape(len(grid), -1)
        steps = np.where(scores.max(axis=0) > scores[0] + min_gain, scores.argmax(axis=0), 0)
        return np.asarray(grid[steps, np.arange(len(ends))])

    def omega_tally(self, alpha: Array, targets: Array, candidates: Candidates, sizes: Array) -> Arrays:
        """(candidates, labels)."""
        hits = [confusions(alpha * self.factors(w), targets).diagonal().T for w in candidates.whole]
        return {"uar": (np.array(hits) / np.maximum(by_outcome(sizes), 1)).mean(axis=1)}

    def validation_tally(self, alpha: Array, targets: Array, metric: str) -> Arrays:
        truth = targets[:, None] == np.arange(2)[:, None]
        chosen = alpha.argmax(axis=1, keepdims=True) == np.arange(2)[:, None]
        merit = np.log(dirichlet.mean(alpha)) if metric == "loss" else chosen.astype(float)
        return {"merit": (truth * merit).sum(axis=0), "samples": truth.sum(axis=0)}

    def validation_score(self, total: Arrays, metric: str) -> float:
        return super().validation_score(total, metric) if total["samples"].any() else 0.0

    def metrics(self) -> list[Metric]:
        return [RankingOfLabels(self.classes), Decisions(self.classes), CalibrationOfLabels()]

    def metric_from(self, name: str, function: plugins.OfLabels) -> Metric:
        return MeanOverLabels(name, function)


def by_outcome(counts: Array) -> Array:
    """Summed `class_counts` as (..., 2, labels), with absent before present."""
    return counts.reshape(*counts.shape[:-1], 2, -1)[..., ::-1, :]
