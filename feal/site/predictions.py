"""A site's predictions for its test set, in every cycle. They stay in its folder."""

import os
import re
from pathlib import Path

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.storage import store, tables
from feal.targets import Target

TAIL_BYTES = 1 << 16


def save(file: Path, cycle: int, ids: list[str], target: Target, alpha: Array, targets: Array) -> None:
    """Add a cycle's rows. A cycle that is evaluated again replaces its rows and all later ones."""
    p, coding = target.by_class(dirichlet.mean(alpha)), target.coding
    header = ["cycle", "id", "label", "prediction", *(f"probability_{name}" for name in target.classes)]
    samples = zip(ids, targets.tolist(), target.decide(alpha).tolist(), strict=True)
    rows = (
        (cycle, name, coding.text(label), coding.text(guess), *p[row].tolist())
        for row, (name, label, guess) in enumerate(samples)
    )
    if file.exists() and _ends_with(file, cycle - 1, store.csv_lines([header])):
        tables.append_csv(file, header, rows)
        return
    earlier = _before(file.read_bytes(), cycle) if cycle > 1 and file.exists() else b""
    # The header is written anew, since a class may have been added.
    store.write_bytes(file, store.csv_lines([header]) + earlier.partition(b"\n")[2] + store.csv_lines(rows))


def _ends_with(file: Path, cycle: int, header: bytes) -> bool:
    """Whether the file has this header, and ends with a whole row of this cycle."""
    with file.open("rb") as stream:
        if stream.read(len(header)) != header:
            return False
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTES))
        tail = stream.read()
    line = tail[tail.rfind(b"\n", 0, -1) :]
    return line.startswith(b"\n%d," % cycle) and line.endswith(b"\n") and line.count(b'"') % 2 == 0


def _before(content: bytes, cycle: int) -> bytes:
    for match in re.finditer(b"\n%d," % cycle, content):
        if content.count(b'"', 0, match.start()) % 2 == 0:  # Otherwise the line break is within an id.
            return content[: match.start() + 1]
    return content[: content.rfind(b"\n") + 1]  # A power cut may have left a part of a row.
