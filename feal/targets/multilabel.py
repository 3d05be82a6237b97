"""In multi-label data, a sample has any number of labels. Each is classified as absent or present."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from feal.errors import InputError, did_you_mean
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.metrics import Metric, plugins
from feal.metrics.multilabel import CalibrationOfLabels, Decisions, MeanOverLabels
from feal.metrics.ranking import RankingOfLabels
from feal.schema import IGNORED, name_key
from feal.targets.classification import Classification
from feal.targets.target import Coding, Values, indented

NONE = "none"
_NOTHING = (NONE, "no finding", "no findings")


class LabelSet(Coding):
    """A target holds 1, 0 or `IGNORED` for each label. In `a|c?`, a is present, c is not known, and the
    others are absent. `none` has them all absent."""

    def target(self, text: str, *others: str) -> Array:
        target = np.zeros(len(self.classes), np.uint8)
        for part in text.split("|"):
            if (key := name_key(part)) in self._index:
                target[self._index[key]] = 1
            elif key.endswith("?") and name_key(key[:-1]) in self._index:
                target[self._index[name_key(key[:-1])]] = IGNORED
            elif key and key not in _NOTHING:
                hint = did_you_mean(part.strip(), [*self.classes, NONE, *others])
                raise InputError(f"'{part.strip()}' is not a label. Put | between labels. {hint}")
        return target

    def targets(self, texts: Iterable[str]) -> Array:
        return np.array([self.target(text) for text in texts], np.uint8).reshape(-1, len(self.classes))

    def text(self, target: Array) -> str:
        marked = (
            self.classes[place] + "?" * int(target[place] == IGNORED) for place in np.flatnonzero(target)
        )
        return "|".join(marked) or NONE

    @staticmethod
    def named_in(text: str) -> list[str]:
        names = (part.strip().removesuffix("?") for part in text.split("|"))
        return [name for name in names if name_key(name) not in ("", *_NOTHING)]


class Multilabel(Classification):
    """α is (samples, 2, labels): a Beta distribution for each label."""

    stored_as, one_class, multilabel, control = "multilabel", False, True, "choices"
    allowed: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **Classification.allowed,
        "model.baseline": ("none",),
        "train.loss": ("auto",),
    }
    headline = "auroc"
    meaning = (
        "AUROC, AP, UAR and F1 are means over the labels. AUROC is the chance that a sample with a label is "
        "ranked above one without; ω moves only the decisions. Lower ECE is better."
    )
    class_scores = "auroc", "recall", "specificity"
    outputs = (
        "The outputs are `probabilities`, (batch, labels), and the Beta distributions' `alpha`, (batch, 2, "
        "labels), with absent before present. A label is predicted where its probability is over 0.5."
    )

    @cached_property
    def coding(self) -> LabelSet:
        return LabelSet(self.classes)

    @property
    def options(self) -> list[str]:
        """A sample with no choice at all would leave no trace in an export."""
        return [*self.classes, NONE]

    @property
    def instructions(self) -> str:
        return (
            "List all that a sample has, with | between them, or write `none`. Put ? after one that you\n"
            f"cannot tell. The labels are:\n{indented(self.classes)}"
        )

    def require_room_for(self, name: str) -> None:
        raise InputError(
            f"'{name}' is a new label, and the earlier answers do not say whether it is present. "
            f"Start a new run, in which those answers end in |{name}?."
        )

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

    def alpha_columns(self, alpha: Array) -> Arrays:
        """A Beta distribution's α stands for a present label, and its β for an absent one."""
        betas = {f"beta_{name}": alpha[:, 0, c] for c, name in enumerate(self.classes)}
        return super().alpha_columns(alpha[:, 1]) | betas

    def is_wrong(self, alpha: Array, targets: Array) -> Array:
        return np.asarray((super().is_wrong(alpha, targets) & (targets != IGNORED)).any(axis=1))

    def factors(self, omega: Sequence[float]) -> Array:
        return np.array([np.ones(len(omega)), omega])

    def class_counts(self, targets: Array) -> Array:
        """Say whether each label is present, and after those whether each is absent."""
        return np.hstack([targets == 1, targets == 0])

    def shares(self, strata: Array) -> Array:
        """The result is (2, labels)."""
        counts = by_outcome(self.class_counts(strata).sum(axis=0))
        return np.asarray(counts / np.maximum(counts.sum(axis=0), 1))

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
    """Arrange summed `class_counts` as (..., 2, labels), with absent before present."""
    return counts.reshape(*counts.shape[:-1], 2, -1)[..., ::-1, :]
