"""All sites' pools as one, for the baseline that pools the data."""

from dataclasses import replace

import numpy as np

from feal.data.splitting.site_data import SiteData, site_data
from feal.schema import name_key

NAME = "central"


def centralised(sites: dict[str, SiteData]) -> dict[str, SiteData]:
    """One further site holds the pools, and each of the others keeps its test set."""
    pools = [site.pool for site in sites.values() if len(site.pool)]
    if len(pools) < 2:
        return sites
    name, dataset, nothing = NAME, next(iter(sites.values())).dataset, np.empty(0, int)
    while name_key(name) in map(name_key, sites):
        name += "+"
    places = dataset.table.index.get_indexer(np.concatenate([pool.rows for pool in pools]))
    notes = next(iter(sites.values())).notes
    whole = replace(
        site_data(dataset, places, np.zeros(len(places), bool), notes), parts=list(map(len, pools))
    )
    emptied = {
        other: replace(
            site,
            pool=site.pool.subset(nothing),
            pool_truth=site.pool_truth.subset(nothing),
            places=site.places[site.is_test],
            is_test=site.is_test[site.is_test],
            shared=nothing,
        )
        for other, site in sites.items()
    }
    return dict(sorted((emptied | {name: whole}).items()))
