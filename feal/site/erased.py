"""Reading the data of a run from which samples have been erased, without putting them back in the cache."""

from collections.abc import Callable

import numpy as np

from feal.data import Dataset, Roster, cache
from feal.data.splitting import roster as rosters


def load(read: Callable[[], Dataset], known: list[Roster]) -> tuple[Dataset, list[int]]:
    """The data, and the rows of its inputs that belong to erased samples alone.

    While the originals are in the data, it is decoded anew each time and not kept.
    """
    if not (erased := [roster.left_out[-len(roster.erased) :] for roster in known if roster.erased]):
        return read(), []
    with cache.provisional(known[0].fingerprint) as keep:
        dataset = read()
        contents = rosters.contents(dataset, known[0].columns, np.arange(len(dataset.digests)))
        if not (is_erased := np.isin(contents, np.concatenate(erased))).any():
            keep()
    has_twin = np.isin(contents, np.concatenate([roster.contents for roster in known]))
    return dataset, np.flatnonzero(is_erased & ~has_twin).tolist()
