"""A table in the cache whose rows are computed when they are first needed, by any thread of any process."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import numpy as np

from feal.data import cache
from feal.maths.arrays import Array
from feal.storage import access, store

CLAIMS = 256
"""A table's batches take turns over so many lock files, which limits how many are computed at once."""
PAUSE = 0.05


class RowCache:
    """Its file holds float32 rows, then a byte for each that says whether it is done. The rest is a hole.

    The file stays open, so a run can go on after the cache is cleared, and nothing comes back onto the disk.
    """

    def __init__(self, file: Path, shape: tuple[int, int]) -> None:
        self._folder, self._file, self._flags = file.parent, file.open("r+b"), 4 * math.prod(shape)
        weakref.finalize(self, self._file.close)
        mapped = np.asarray(np.memmap(self._file, np.uint8, "r"))
        self.values: Array = mapped[: self._flags].view("<f4").reshape(shape)
        """A row that is not done holds zeros, or what a killed process left of it."""
        self._done, self._writing = mapped[self._flags :], threading.Lock()

    def missing(self, rows: Array) -> Array:
        return np.asarray(rows[self._done[rows] == 0])

    def fill(
        self,
        rows: Array,
        compute: Callable[[Array], Array],
        size: int,
        threads: int = 1,
        on_progress: Callable[[int], None] = lambda left: None,
    ) -> None:
        """Return once these rows are done. Each thread computes `size` at a time, and saves them at once."""
        wanted, stop = np.unique(self.missing(rows)), threading.Event()

        def work(report: Callable[[int], None]) -> None:
            left = wanted
            try:
                while len(left) and not stop.is_set():
                    with self._claimed(left, size) as ours:
                        if len(ours):
                            self._save(ours, compute(ours))
                    if len(now := self.missing(left)) < len(left):
                        cache.Advances.count += 1
                        report(len(left := now))
                    else:
                        stop.wait(PAUSE)
            finally:
                stop.set()  # Either all rows are done, or this thread has failed.

        with ThreadPoolExecutor(threads) as pool:
            try:
                others = min(threads, math.ceil(len(wanted) / size)) - 1
                helpers = [pool.submit(work, lambda left: None) for _ in range(others)]
                work(on_progress)
            finally:
                stop.set()
        for helper in helpers:
            helper.result()

    @contextmanager
    def _claimed(self, rows: Array, size: int) -> Iterator[Array]:
        """Hold up to `size` of the rows that nobody else is computing. The system frees a dead holder's."""
        rows = rows[: size * CLAIMS]
        claims, ours = rows // size % CLAIMS, rows[:0]
        with ExitStack() as held:
            for claim in dict.fromkeys(claims.tolist()):
                with cache.writing(), suppress(filelock.Timeout):
                    held.enter_context(_lock(self._folder / f".claim-{claim}"))
                    ours = np.concatenate([ours, self.missing(rows[claims == claim])])
                if len(ours) >= size:
                    break
            yield ours[:size]

    def _save(self, rows: Array, values: Array) -> None:
        with cache.writing():
            self._write(rows * self.values.strides[0], values.astype("<f4"))
            os.fsync(self._file.fileno())  # No row may be marked before it would outlast a power cut.
            self._write(self._flags + rows, np.ones((len(rows), 1), np.uint8))

    def _write(self, offsets: Array, values: Array) -> None:
        with self._writing:
            for offset, row in zip(offsets.tolist(), values, strict=True):
                self._file.seek(offset)
                self._file.write(row.tobytes())
            self._file.flush()


_open = weakref.WeakValueDictionary[tuple[int, int, int], RowCache]()
"""The trials of one process share a table, or their open files would pile up between garbage collections."""


def table(subject: object, count: int, width: Callable[[], int]) -> RowCache:
    """Open the table for `subject`. `width` is asked only if it is new."""
    folder = cache.slot(subject)
    with store.exclusive(folder, wait=-1), cache.writing():
        file = next(folder.glob(f"{count}x*.rows"), None) or folder / f"{count}x{width()}.rows"
        shape = count, int(file.stem.partition("x")[2])
        if not file.exists() or file.stat().st_size != count * (4 * shape[1] + 1):
            file.unlink(missing_ok=True)
            with access.touch(file).open("r+b") as new:
                new.seek(4 * math.prod(shape))
                new.write(bytes(count))
        key = os.getpid(), file.stat().st_dev, file.stat().st_ino
        return _open.get(key) or _open.setdefault(key, RowCache(file, shape))


def _lock(file: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(access.touch(file), timeout=0, fallback_to_soft=False)
