"""A site's part in fitting the analytic head."""

import numpy as np

from feal.data import Samples
from feal.federation import messages
from feal.maths import ridge
from feal.maths.arrays import Array, Arrays
from feal.site.division import Division
from feal.training import Learner


def moments(learner: Learner, division: Division, weights: Array) -> Arrays:
    return ridge.moments(_design(learner, division.training), division.training_targets, weights)


def leave_one_out(learner: Learner, division: Division, request: messages.LeaveOneOut) -> Arrays:
    labels, weights = division.training_targets, np.array(request.class_weights)
    spectrum = ridge.Spectrum(**request.arrays)
    outputs = spectrum.left_out(
        _design(learner, division.training), labels, weights, np.array(request.ridges)
    )
    if len(request.ridges) > 1:
        return {"squared": ridge.squared_errors(outputs, labels, weights)}
    penalty = request.ridges[0]
    if request.temperature is None:
        return _confidence_errors(learner, division, spectrum, penalty, outputs[0], weights > 0)
    alpha = ridge.probabilities(outputs[0] + spectrum.offsets(penalty), request.temperature, weights > 0)
    return learner.task.validation_counts(alpha, labels, np.array(request.candidates))


def local_weights(learner: Learner, division: Division) -> Arrays:
    """The same fit on this site's labels alone."""
    x, labels = _design(learner, division.training), division.training_targets
    weights = ridge.class_weights(np.bincount(labels, minlength=len(learner.schema.classes)))
    spectrum, ridges = ridge.Spectrum.of(**ridge.moments(x, labels, weights)), ridge.RIDGES * x.shape[1]
    outputs = spectrum.left_out(x, labels, weights, ridges)
    best = ridge.squared_errors(outputs, labels, weights).argmin()
    errors = _confidence_errors(learner, division, spectrum, ridges[best], outputs[best], weights > 0)
    return spectrum.head(ridges[best], ridge.best_temperature(errors), known=weights > 0)


def _design(learner: Learner, samples: Samples) -> Array:
    return ridge.with_bias(samples.batch(np.arange(len(samples)), learner.schema).flatten(1).numpy())


def _confidence_errors(
    learner: Learner,
    division: Division,
    spectrum: ridge.Spectrum,
    penalty: float,
    left_out: Array,
    known: Array,
) -> Arrays:
    solution, offsets = spectrum.solution(penalty), spectrum.offsets(penalty)
    pool = np.empty((len(division.unasked), len(known)))
    for rows in learner.blocks(len(pool)):
        pool[rows] = _design(learner, division.unasked.subset(rows)) @ solution
    return ridge.confidence_errors(left_out + offsets, division.training_targets, pool + offsets, known)
