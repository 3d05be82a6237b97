"""A fixed part of a site's pool, on which each cycle's model is watched without any label."""

import numpy as np

from feal.federation.statistic import Layout, SiteView, floats
from feal.maths import familiarity
from feal.maths.arrays import Array, Arrays
from feal.models import Learner, Network
from feal.storage.records import Region

MOST_REGIONS = 64


def layout(learner: Learner, regions: bool) -> Layout:
    region = (
        {} if learner.task.per_pixel or not regions else floats(region=(2, learner.feature_width), reach=(2,))
    )
    return floats(change=(3, learner.task.outcomes)) | region


def watch(
    learner: Learner, network: Network, site: SiteView, cycle: int, omega: list[float] | None
) -> Arrays:
    """`change` is (predictions that stayed, predictions before, predictions now) × classes.

    `region` is the mean and variance of the features, and `reach` their radius and the number of samples.
    """
    pool, before, classes = site.data.pool, site.memory.probe(cycle - 1), learner.task.outcomes
    rows = before.get(
        "rows",
        np.sort(np.random.default_rng(site.seed("probe")).permutation(len(pool))[: learner.task.watched]),
    )
    if not len(rows):
        return {}
    batches = [
        (learner.calibrated(alpha, omega).argmax(axis=1), features)
        for _, alpha, features in learner.outputs(network, pool.subset(rows))
    ]
    now, features = map(np.concatenate, zip(*batches, strict=True))
    site.memory.save_probe(cycle, {"rows": rows, "predicted": now.astype(np.int16)})
    reply = {}
    if before:
        counted = now[now == before["predicted"]], before["predicted"], now
        reply["change"] = np.stack([np.bincount(own.ravel(), minlength=classes) for own in counted])
    if not learner.task.per_pixel and len(rows) >= familiarity.FEWEST:
        mean, variance, radius = familiarity.region(features)
        reply |= {"region": np.stack([mean, variance]), "reach": np.array([radius, len(rows)])}
    return reply


def stability(change: Array) -> tuple[float, float] | None:
    """The share of predictions that changed since the cycle before, and Cohen's κ between the two."""
    stayed, before, now = change
    if not (total := now.sum()):
        return None
    same, by_chance = stayed.sum() / total, before @ now / total**2
    return float(1 - same), float((same - by_chance) / (1 - by_chance)) if by_chance < 1 else 0.0


def regions(replies: list[Arrays]) -> list[Region]:
    """Of the largest sites."""
    given = sorted(
        (reply for reply in replies if reply.get("reach", np.zeros(2))[1]), key=lambda r: -r["reach"][1]
    )
    return [
        Region(mean=r["region"][0].tolist(), variance=r["region"][1].tolist(), radius=float(r["reach"][0]))
        for r in given[:MOST_REGIONS]
    ]
