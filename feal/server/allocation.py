"""How many labels each site may acquire. Every rule spends the same total."""

from collections.abc import Mapping

import numpy as np

from feal.config import QueryConfig
from feal.config.query import BY_SITE, Amounts, count_of
from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.schema import name_key

THRESHOLDS = np.linspace(1, 0, 201)[1:]

Pools = Mapping[str, int]
"""The size of each site's pool, by the site's name."""


def require_sites(query: QueryConfig, pools: Pools) -> None:
    """Refuse a table of amounts unless it names each site that has a pool, once, and no other name."""
    sites = {name_key(site): site for site in pools}
    for key in BY_SITE:
        if not isinstance(table := getattr(query, key), dict):
            continue
        named = [name_key(name) for name in table]
        faults = [
            f"names '{name}', which is no site. {did_you_mean(name, pools)}"
            for name in table
            if name_key(name) not in sites
        ]
        faults += [f"names '{site}' twice." for known, site in sites.items() if named.count(known) > 1]
        if missing := [f"'{site}'" for known, site in sites.items() if pools[site] and known not in named]:
            faults.append(f"lacks {', '.join(missing)}. Give each site an amount, which may be 0.")
        if faults:
            raise InputError(" ".join(f"query.{key} {fault}" for fault in faults))


def wanted(amounts: Amounts, pools: Pools) -> Array:
    """How many samples an amount, or a table of them, stands for at each site."""
    table = amounts if isinstance(amounts, dict) else dict.fromkeys(pools, amounts)
    by_key = {name_key(site): amount for site, amount in table.items()}
    counts = [count_of(by_key[name_key(site)], pool) if pool else 0 for site, pool in pools.items()]
    return np.array(counts, np.int64)


def limits(query: QueryConfig, pools: Pools) -> Array:
    return np.minimum(wanted(query.limit or "100%", pools), list(pools.values()))


def scheduled(query: QueryConfig, pools: Pools, cycle: int) -> Array:
    """What each site acquires in a cycle under equal allocation, given its pool at the start of the run."""
    first, later = wanted(query.initial or query.budget, pools), wanted(query.budget, pools)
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
