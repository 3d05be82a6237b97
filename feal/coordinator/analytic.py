"""The analytic head: exactly the pooled model, from three exchanges of sums and with no label held out."""

import math

import numpy as np

from feal import tasks
from feal.coordinator.assessment import summed, validation_layout
from feal.coordinator.federation import Federation, differing_layout
from feal.errors import FealError
from feal.federation import messages
from feal.maths import calibration, ridge
from feal.maths.arrays import Array, Arrays
from feal.storage.records import RunRecord


def fit(run: RunRecord, federation: Federation) -> Arrays:
    """The cycle's global model. With calibration on, this also sets the record's ω."""
    record, config = federation.record, run.experiment.calibration
    sites = [site for site in federation.present if record.holdings[site].training]
    counts = np.sum([record.holdings[site].training_counts for site in sites], axis=0)
    weights = ridge.class_weights(counts) if run.experiment.train.oversample else (counts > 0).astype(float)
    width, classes, step = math.prod(run.agreed.shape) + 1, len(counts), f"the fit of cycle {record.cycle}"

    def total(request: messages.Message, layout: Arrays) -> Arrays:
        """The sum of the replies. A site that missed one request is left out of the later ones."""
        requests = dict.fromkeys(sites, request)
        replies = federation.ask(requests, messages.Sums, step, lambda r: differing_layout(r.arrays, layout))
        if not replies:
            raise FealError(f"No site answered in {step}. The same command resumes the run.")
        sites[:] = replies
        return summed(replies)

    def left_out(
        layout: Arrays, ridges: list[float], temperature: float | None = None, candidates: Array | None = None
    ) -> Arrays:
        request = messages.LeaveOneOut(
            cycle=record.cycle,
            class_weights=weights.tolist(),
            ridges=ridges,
            temperature=temperature,
            candidates=[] if candidates is None else candidates.tolist(),
            arrays=vars(spectrum),
        )
        return total(request, layout)

    def recall(candidates: Array) -> Array:
        hits = left_out(validation_layout(run, candidates), [penalty], temperature, candidates)
        return tasks.task_for(run.experiment, run.agreed).validation_score(hits, "uar")

    with federation.phase("train"):
        moments = messages.Moments(cycle=record.cycle, class_weights=weights.tolist())
        spectrum = ridge.Spectrum.of(**total(moments, _shaped(gram=(width, width), cross=(width, classes))))
        ridges = (ridge.RIDGES * width).tolist()
        penalty = ridges[left_out(_shaped(squared=len(ridges)), ridges)["squared"].argmin()]
        losses = _shaped(brier=(classes, len(ridge.TEMPERATURES)), labelled=classes, pool=classes)
        temperature = ridge.best_temperature(left_out(losses, [penalty]))

    if config.enabled:
        with federation.phase("calibrate"):
            ceilings = calibration.ceilings(counts, counts, config.min_labels)
            record.omega = calibration.search(recall, ceilings, config.min_gain).tolist()
    return spectrum.head(penalty, temperature, known=counts > 0)


def _shaped(**shapes: int | tuple[int, ...]) -> Arrays:
    return {name: np.empty(shape) for name, shape in shapes.items()}
