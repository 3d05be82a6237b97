"""A site's part in fitting the analytic head."""

import numpy as np

from feal import messages, ridge
from feal.arrays import Array, Arrays
from feal.data import Samples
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
    if request.temperature is None:
        pool = _outputs(learner, division.unasked, spectrum.solution(request.ridges[0]))
        return ridge.confidence_errors(outputs[0], labels, pool, weights > 0)
    alpha = ridge.probabilities(outputs[0], request.temperature, weights > 0)
    return learner.task.validation_counts(alpha, labels, np.array(request.candidates))


def local_weights(learner: Learner, division: Division) -> Arrays:
    """The same fit on this site's labels alone."""
    x, labels = _design(learner, division.training), division.training_targets
    weights = ridge.class_weights(np.bincount(labels, minlength=len(learner.schema.classes)))
    spectrum, ridges = ridge.Spectrum.of(**ridge.moments(x, labels, weights)), ridge.RIDGES * x.shape[1]
    outputs = spectrum.left_out(x, labels, weights, ridges)
    best = ridge.squared_errors(outputs, labels, weights).argmin()
    pool = _outputs(learner, division.unasked, spectrum.solution(ridges[best]))
    temperature = ridge.best_temperature(ridge.confidence_errors(outputs[best], labels, pool, weights > 0))
    return spectrum.head(ridges[best], temperature, known=weights > 0)


def _design(learner: Learner, samples: Samples) -> Array:
    return ridge.with_bias(samples.batch(np.arange(len(samples)), learner.schema).flatten(1).numpy())


def _outputs(learner: Learner, samples: Samples, solution: Array) -> Array:
    outputs = np.empty((len(samples), solution.shape[1]))
    for rows in learner.blocks(len(samples)):
        outputs[rows] = _design(learner, samples.subset(rows)) @ solution
    return outputs
