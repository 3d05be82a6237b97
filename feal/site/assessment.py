"""The sums by which a global model is judged at a site."""

from collections.abc import Iterator

import numpy as np

from feal import metrics
from feal.data import Samples, SiteData
from feal.maths.arrays import Array, Arrays
from feal.models import Network
from feal.site.division import Division
from feal.training import Learner

STAND_INS = 500


def validation_counts(learner: Learner, network: Network, division: Division, candidates: Array) -> Arrays:
    return metrics.total(
        learner.task.validation_counts(alpha, division.validation_targets[rows], candidates)
        for rows, alpha, _ in learner.outputs(network, division.validation)
    )


def familiar_samples(division: Division, rng: np.random.Generator) -> Samples:
    """What the abstention threshold is read from. Where nothing is held out, unlabelled samples serve."""
    if len(division.validation):
        return division.validation
    samples = division.unasked if len(division.unasked) else division.training
    return samples.subset(np.sort(rng.permutation(len(samples))[:STAND_INS]))


def tallies(
    learner: Learner, network: Network, data: SiteData, others: dict[str, Samples], omega: list[float] | None
) -> Arrays:
    """The test statistics under `plain/`, and with ω under `calibrated/`.

    A classifier adds a histogram of its uncertainty on the test set and on each of `others`.
    """
    variants = {"plain": None} if omega is None else {"plain": None, "calibrated": omega}
    per_pixel = learner.task.per_pixel
    scale = network.uncertainty_scale(len(learner.schema.classes))
    # Pixel maps are too large to keep, so in segmentation each variant is a pass of its own.
    kept = None if per_pixel else list(learner.outputs(network, data.test))

    def batches(weights: list[float] | None) -> Iterator[tuple[Array, Array]]:
        for rows, alpha, _ in learner.outputs(network, data.test) if kept is None else kept:
            yield learner.calibrated(alpha, weights), data.test_truth.targets(rows, learner.schema)

    result = {
        f"{variant}/{name}": array
        for variant, weights in variants.items()
        for name, array in learner.task.tally(batches(weights), data.test.volumes).items()
    }
    if kept is None:
        return result
    sets = {"test": kept, **{name: learner.outputs(network, samples) for name, samples in others.items()}}
    return result | metrics.total(
        {
            f"{variant}/uncertainty/{name}": scale.histogram(
                network.uncertainty(learner.for_novelty(alpha, w), features)
            )
        }
        for name, outputs in sets.items()
        for _, alpha, features in outputs
        for variant, w in variants.items()
    )
