"""A site's part in fitting the analytic head."""

import numpy as np

from feal import messages, ridge
from feal.arrays import Array, Arrays
from feal.site.division import Division
from feal.training import Learner


def moments(learner: Learner, division: Division, weights: Array) -> Arrays:
    return ridge.moments(_design(learner, division), division.training_targets, weights)


def leave_one_out(learner: Learner, division: Division, request: messages.LeaveOneOut) -> Arrays:
    labels, weights = division.training_targets, np.array(request.class_weights)
    spectrum = ridge.Spectrum(**request.arrays)
    outputs = spectrum.left_out(_design(learner, division), labels, weights, np.array(request.ridges))
    if request.temperature is None:
        return ridge.losses(outputs, labels, weights)
    alpha = ridge.probabilities(outputs[0], request.temperature, weights > 0)
    return learner.task.validation_counts(alpha, labels, np.array(request.candidates))


def local_weights(learner: Learner, division: Division) -> Arrays:
    """The same fit on this site's labels alone."""
    x, labels = _design(learner, division), division.training_targets
    weights = ridge.class_weights(np.bincount(labels, minlength=len(learner.schema.classes)))
    spectrum, ridges = ridge.Spectrum.of(**ridge.moments(x, labels, weights)), ridge.RIDGES * x.shape[1]
    summed = ridge.losses(spectrum.left_out(x, labels, weights, ridges), labels, weights)
    return spectrum.head(*ridge.choose(summed, ridges), known=weights > 0)


def _design(learner: Learner, division: Division) -> Array:
    samples = division.training
    return ridge.with_bias(samples.batch(np.arange(len(samples)), learner.schema).flatten(1).numpy())
