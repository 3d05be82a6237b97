"""A strategy's memory lies in its site's folder, and is saved after each query and each round."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from feal.maths.arrays import Arrays, part, prefixed
from feal.query import Pool
from feal.storage import store
from feal.storage.folders import SiteFolder

Position = tuple[int, int]
"""A cycle, and how many of its rounds are over. A cycle's query leaves the memory at (cycle, 0)."""


class Memory:
    """A step reads the memory from before it and saves a new one, so a repeated step has the effect of one.

    A position has two files. That of the samples is written last, and says that the position is complete. An
    erasure takes a sample's rows out of it, and deletes the other, which may tell of any sample.
    """

    def __init__(self, folder: SiteFolder) -> None:
        self._samples, self._site = folder.memory, folder.site_memory

    def has_seen(self, cycle: int, round_: int) -> bool:
        """Whether the memory holds this round already. A cycle that is trained anew is also watched anew."""
        latest = max(self._positions(), default=(0, 0))
        return latest[0] > cycle or (round_ > 0 and latest > (cycle, round_))

    def recall(self, pool: Pool, ids: Sequence[str], before: Position) -> None:
        """Give the pool the latest memory from before a position. A sample that it lacks gets zeros."""
        pool.memory, pool.site_memory = {}, {}
        if not (position := self._latest(before)):
            return
        try:
            arrays, header = store.read_arrays(self._samples(*position))
            if (file := self._site(*position)).exists():
                pool.site_memory = store.read_arrays(file)[0]
        except store.DamagedFile as error:
            raise store.DamagedFile(
                f"{error} It is the strategy's memory. Restore it, or delete it to go on from an earlier one."
            ) from error
        rows = pd.Index(header["ids"]).get_indexer(pd.Index(ids))
        for name, array in part(arrays, "samples").items():
            pool.memory[name] = np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])[rows]

    def save(self, samples: Arrays, site: Arrays, ids: Sequence[str], position: Position) -> None:
        if not (samples or site or self._positions()):
            return
        if site:
            store.write_arrays(self._site(*position), site)
        else:
            self._site(*position).unlink(missing_ok=True)
        # With a row for each id even in an empty memory, an erasure finds the ids and keeps the file.
        arrays = {"rows": np.zeros(len(ids), bool)} | prefixed("samples", samples)
        store.write_arrays(self._samples(*position), arrays, {"ids": list(ids)})
        # A query may come again until training has begun, and a cycle may be trained again from its start.
        kept = [position, self._latest((position[0], min(position[1], 1)))]
        for files in self._samples, self._site:
            for file in set(files) - {files(*at) for at in kept if at}:
                file.unlink()

    def _latest(self, before: Position) -> Position | None:
        return max((position for position in self._positions() if position < before), default=None)

    def _positions(self) -> list[Position]:
        names = (file.stem.split("-") for file in self._samples)
        return [(int(cycle), int(rounds)) for _, cycle, rounds in names]
