"""How many labels each site may acquire. Every rule spends the same total."""

import numpy as np

from feal.config import QueryConfig
from feal.config.query import count_of
from feal.maths.arrays import Array

THRESHOLDS = np.linspace(1, 0, 201)[1:]


def limits(query: QueryConfig, pools: Array) -> Array:
    return pools if query.limit is None else np.minimum(pools, _counts(query.limit, pools))


def scheduled(query: QueryConfig, pools: Array, cycle: int) -> Array:
    """What each site acquires in a cycle under equal allocation, given its pool at the start of the run."""
    first, later = _counts(query.initial or query.budget, pools), _counts(query.budget, pools)
    if cycle == 1:
        return np.minimum(first, limits(query, pools))
    return np.asarray(np.clip(limits(query, pools) - first - (cycle - 2) * later, 0, later))


def proportional(total: int, weights: Array, lowest: Array, highest: Array) -> Array:
    """Whole shares of `total` in proportion to `weights`, within bounds that give way only to the total.

    Labels are handed out one at a time, by Sainte-Laguë's divisors, a site below its floor first.
    """
    owners, ranks = _tickets(highest, total)
    return _grant(total, owners, ranks, weights[owners] / (ranks + 0.5), lowest)


def adaptive(total: int, counts_above: Array, lowest: Array, highest: Array) -> Array:
    """Shares of the `total` highest priorities, from counts (sites, THRESHOLDS) above each level."""
    owners, ranks = _tickets(highest, total)
    merit = np.empty(len(owners))
    for site, counts in enumerate(counts_above):
        # Between two thresholds a site's samples are taken to be evenly spread.
        mine = owners == site
        edges = np.concatenate([[0], counts, [max(highest[site], counts[-1]) + 1]])
        level = np.searchsorted(edges, ranks[mine], side="right") - 1
        merit[mine] = -level - (ranks[mine] + 0.5 - edges[level]) / (edges[level + 1] - edges[level])
    return _grant(total, owners, ranks, merit, lowest)


def _tickets(highest: Array, total: int) -> tuple[Array, Array]:
    """For each label that could be granted: its site, and how many that site is granted before it."""
    most = np.minimum(highest, total)
    return np.repeat(np.arange(len(most)), most), np.concatenate([np.arange(count) for count in most])


def _grant(total: int, owners: Array, ranks: Array, merit: Array, lowest: Array) -> Array:
    urgency = np.where(ranks < lowest[owners], ranks, total)
    return np.bincount(owners[np.lexsort((-merit, urgency))[:total]], minlength=len(lowest))


def _counts(amount: int | str, pools: Array) -> Array:
    return np.array([min(count_of(amount, int(pool)), int(pool)) for pool in pools], dtype=np.int64)
