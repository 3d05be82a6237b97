"""A reading is what the server makes of the sites' sums for one variant of a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from feal.federation.statistic import Layout, zeros
from feal.maths.arrays import Array, Arrays
from feal.metrics.classification import CONFUSION, MOST_CONFUSED
from feal.storage.records import Diagnostics, Limits

PERCENT = np.linspace(0, 1, 101)


@dataclass
class Reading:
    pooled: Arrays
    """The federation's tally."""
    scores: dict[str, dict[str, float]]
    """The metrics by site, with the pooled ones under the empty name."""
    limits: Limits
    diagnostics: Diagnostics | None = None

    def diagnose(
        self,
        uncertainty: str,
        percentiles: Arrays,
        auroc_error: Mapping[str, float],
        roc: Mapping[str, list[float]],
        error_bounds: Mapping[str, float] | None = None,
    ) -> None:
        """Gather what the report draws."""
        self.diagnostics = Diagnostics(
            calibrated=False,
            recall=self.pooled["recall"].tolist(),
            confidence=self.pooled["confidence"].tolist(),
            uncertainty=uncertainty,
            percentiles={name: values.tolist() for name, values in percentiles.items()},
            auroc_error=dict(auroc_error),
            confusion=self.pooled.get(CONFUSION, np.empty(0)).tolist(),
            roc=dict(roc),
            error_bounds=dict(error_bounds or {}),
        )


def named_curves(classes: Sequence[str], curves: Iterable[Array | None]) -> dict[str, list[float]]:
    """Keep the ROC curves that exist, unless the classes are too many to show."""
    shown = zip(classes, curves, strict=True) if len(classes) <= MOST_CONFUSED else ()
    return {name: curve.round(4).tolist() for name, curve in shown if curve is not None}


def filled(reply: Arrays, layout: Layout) -> Arrays:
    """Give a reply the types of its layout, and zeros for what it lacks."""
    lacking = zeros({name: form for name, form in layout.items() if name not in reply})
    return lacking | {name: np.asarray(array, layout[name][1]) for name, array in reply.items()}
