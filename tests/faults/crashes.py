"""Every state in which a killed process could leave a run's folder."""

import shutil
from pathlib import Path

import pytest

from feal.annotation.ledger import Ledger


def at_every_write(work, out, scratch):
    """Do `work`, and copy `out` before each rename, deletion and ledger commit, and once more at the end.

    Unlike an exception, a copy gives no `finally` the chance to tidy up: it has the scratch files, and the
    journal of the open transaction.
    """
    copies = []
    replace, unlink, append = Path.replace, Path.unlink, Ledger._append

    def crash(path):
        if path.is_relative_to(out):
            copies.append(shutil.copytree(out, scratch / f"{len(copies)}-{path.name}"))

    def replacing(path, target):
        crash(target)
        return replace(path, target)

    def unlinking(path, missing_ok=False):
        if path.exists():
            crash(path)
        unlink(path, missing_ok)

    def appending(ledger, events):
        def uncommitted():
            yield from events
            crash(ledger.path)

        append(ledger, uncommitted())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", replacing)
        patch.setattr(Path, "unlink", unlinking)
        patch.setattr(Ledger, "_append", appending)
        work()
    crash(out)
    return copies
