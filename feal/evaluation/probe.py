"""A probe finds the region in which a site's features lie. A model abstains far from every region."""

import numpy as np

from feal.federation.statistic import Layout, SiteView, floats
from feal.maths import familiarity
from feal.maths.arrays import Arrays
from feal.models import ModelRunner, Network
from feal.storage.records import Region

SAMPLES = 300
MOST_REGIONS = 64


def size(pool: int) -> int:
    """How many samples to probe. Leaving out just a few would give their sum, beside the pool's mean."""
    return SAMPLES if pool >= SAMPLES + familiarity.FEWEST else pool


def layout(runner: ModelRunner) -> Layout:
    return floats(region=(2, runner.feature_width), reach=(2,))


def measure(runner: ModelRunner, network: Network, site: SiteView) -> Arrays:
    """`region` is the features' mean and variance, and `reach` their radius and the number of samples."""
    if len(samples := site.probed) < familiarity.FEWEST:
        return {}
    features = np.concatenate([features for _, _, features in runner.outputs(network, samples)])
    mean, variance, radius = familiarity.region(features)
    return {"region": np.stack([mean, variance]), "reach": np.array([radius, len(samples)])}


def regions(replies: list[Arrays]) -> list[Region]:
    """Give the regions of the largest sites."""
    given = [reply for reply in replies if reply and reply["reach"][1]]
    given.sort(key=lambda reply: -reply["reach"][1])
    return [
        Region(mean=r["region"][0].tolist(), variance=r["region"][1].tolist(), radius=float(r["reach"][0]))
        for r in given[:MOST_REGIONS]
    ]
