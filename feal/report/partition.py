"""This figure shows how the classes are spread over the sites."""

import zlib
from collections.abc import Iterator

import numpy as np

from feal.data import Roster
from feal.maths.arrays import Array
from feal.report import charts, words
from feal.report.page import Figure
from feal.report.results import Run
from feal.schema import name_key, plain_name
from feal.storage.store import DamagedFile


def figure(run: Run, which: str = "") -> Iterator[Figure]:
    """Draw the whole pools where their labels are at hand, and otherwise what has been labelled."""
    if run.secure:
        return
    sites = [name for name, site in run.record.sites.items() if site.pool and name != run.held_out]
    classes = run.record.agreed.classes
    if len(sites) < 2:
        return
    unknown = [plain_name(str(name)) for name in run.record.experiment.data.unknown]
    if run.target.one_class and (counts := _pools(run, sites, classes + unknown)) is not None:
        classes = [*classes, *(f"{name} (unknown)" for name in unknown)]
        reading = (
            "The samples of each class in each site's pool, labelled or not. This comes from the sites' own "
            "folders, and was never sent."
        )
    else:
        counts = run.acquired().sum(axis=1)[[list(run.record.sites).index(site) for site in sites]]
        amount = "number"
        if run.target.per_pixel:
            counts, amount = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), "percentage"
        reading = (
            f"The {amount} of {run.target.counted} of each class among what each site has labelled. The "
            "classes of the rest of its pool are not known here."
        )
    drawing = charts.shades(counts, list(map(words.site, sites)), classes, "Class", "Site", ".0f")
    yield Figure("sites-by-classes", "Sites by classes", f"{reading} {which}".strip(), drawing)


def _pools(run: Run, sites: list[str], classes: list[str]) -> Array | None:
    """Count sites × classes from the rosters, if every sample in them is of one of these classes."""
    try:
        rosters = [Roster.read(run.folder.site(site)) for site in sites]
    except DamagedFile:
        return None
    pools = [roster.labels[~roster.is_test] for roster in rosters if roster]
    # A roster holds a checksum of each label's key, or in format 2 of the label as it was spelt.
    digests = [[zlib.crc32(text.encode()) for text in (name_key(name), name)] for name in classes]
    counts = np.array([[np.isin(pool, either).sum() for either in digests] for pool in pools])
    return counts if len(pools) == len(sites) and counts.sum() == sum(map(len, pools)) else None
