"""The analytic head: exactly the pooled model, from two exchanges of sums and with no label held out."""

import math

import numpy as np

from feal import calibration, messages, ridge, tasks
from feal.arrays import Array, Arrays
from feal.coordinator.assessment import summed, validation_layout
from feal.coordinator.federation import Federation, differing_layout
from feal.errors import FealError
from feal.records import RunRecord


def fit(run: RunRecord, federation: Federation) -> Arrays:
    """The cycle's global model. With calibration on, this also sets the record's ω."""
    record, config = federation.record, run.experiment.calibration
    sites = [site for site in federation.present if record.holdings[site].training]
    counts = np.sum([record.holdings[site].training_counts for site in sites], axis=0)
    weights = ridge.class_weights(counts) if run.experiment.train.oversample else (counts > 0).astype(float)
    width, step = math.prod(run.agreed.shape) + 1, f"the fit of cycle {record.cycle}"
    layout = {"gram": np.empty((width, width)), "cross": np.empty((width, len(counts)))}

    def total(replies: dict[str, messages.Sums]) -> Arrays:
        if not replies:
            raise FealError(f"No site answered in {step}. The same command resumes the run.")
        return summed(replies)

    def left_out(
        ridges: list[float], temperature: float | None = None, candidates: Array | None = None
    ) -> Arrays:
        request = messages.LeaveOneOut(
            cycle=record.cycle,
            class_weights=weights.tolist(),
            ridges=ridges,
            temperature=temperature,
            candidates=[] if candidates is None else candidates.tolist(),
            arrays=vars(spectrum),
        )
        losses = {"squared": np.empty(len(ridges)), "log": np.empty((len(ridges), len(ridge.TEMPERATURES)))}
        form = losses if candidates is None else validation_layout(run, candidates)
        requests = dict.fromkeys(fitted, request)
        return total(
            federation.ask(requests, messages.Sums, step, lambda r: differing_layout(r.arrays, form))
        )

    with federation.phase("train"):
        requests = dict.fromkeys(sites, messages.Moments(cycle=record.cycle, class_weights=weights.tolist()))
        fitted = federation.ask(requests, messages.Sums, step, lambda r: differing_layout(r.arrays, layout))
        spectrum, ridges = ridge.Spectrum.of(**total(fitted)), ridge.RIDGES * width
        penalty, temperature = ridge.choose(left_out(ridges.tolist()), ridges)

    if config.enabled:
        task = tasks.task_for(run.experiment, run.agreed)
        with federation.phase("calibrate"):
            record.omega = calibration.search(
                lambda candidates: task.validation_score(left_out([penalty], temperature, candidates), "uar"),
                calibration.ceilings(counts, counts, config.min_labels),
                config.min_gain,
            ).tolist()
    return spectrum.head(penalty, temperature, known=counts > 0)
