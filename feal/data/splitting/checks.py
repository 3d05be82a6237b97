"""These checks find what is wrong with a federation's split. They give counts, and never ids."""

from dataclasses import replace

import numpy as np

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.labels import labels_of
from feal.data.splitting.site_data import SiteData
from feal.maths.arrays import Array

RESPLIT = "set data.split=none to draw a split that keeps them together"
RESTART = "the split was drawn before that was known, and a new run would keep them together"


def checked(sites: dict[str, SiteData], config: DataConfig) -> dict[str, SiteData]:
    """Fill in the sites' `caveats`, `findings`, and `shared` and `leaked` rows."""
    dataset = next(iter(sites.values())).dataset
    is_given = "split" in dataset.table and config.split != "none"
    pools = {name: site.places[~site.is_test] for name, site in sites.items()}
    tests = {name: site.places[site.is_test] for name, site in sites.items()}
    pool, units = np.concatenate(list(pools.values())), dataset.units
    held_out = {name: places for name, places in tests.items() if config.holds_out(name)}
    pooled = np.concatenate([pool[:0], *(tests[name] for name in tests if name not in held_out)])
    caveats = dataset.caveats + _leaks(dataset, pool, pooled, RESPLIT if is_given else RESTART)
    for name, places in held_out.items():
        if count := int(np.isin(units[places], units[pool]).sum()):
            caveats.append(
                f"Site '{name}' is held out, but the split leaks: {count} of its samples share a group or "
                "their content with another site's training samples. Its scores will flatter the model."
            )
    unseen = labels_of(dataset).unseen(pool, np.concatenate(list(tests.values())))
    holders = np.bincount(np.concatenate([np.unique(units[places]) for places in pools.values()]))

    def with_findings(name: str, site: SiteData) -> SiteData:
        is_expected = (is_given or config.test > 0) and (site.pool_truth.names != "").any() and not site.parts
        untested = [f"Site '{name}' has no test samples."] * bool(is_expected and not len(site.test))
        shared = np.flatnonzero(holders[units[pools[name]]] > 1)
        leaked = np.flatnonzero(np.isin(units[tests[name]], np.flatnonzero(holders)))
        return replace(site, caveats=caveats, findings=unseen + untested, shared=shared, leaked=leaked)

    return {name: with_findings(name, site) for name, site in sites.items()}


def _leaks(dataset: Dataset, pool: Array, test: Array, remedy: str) -> list[str]:
    return [
        f"The split leaks: {count} of {len(test)} test samples {tie} a training sample. Scores will flatter "
        f"the model; {remedy}."
        for tie, keys in {"share a group with": dataset.patients, "are identical to": dataset.copies}.items()
        if (count := int((np.isin(keys[test], keys[pool]) & (keys[test] != 0)).sum()))
    ]
