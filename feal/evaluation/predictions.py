"""A site's predictions for its test set, and its own scores, in every cycle. They stay in its folder."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.storage import store, tables
from feal.targets import Target

TAIL_BYTES = 1 << 16
SCORE_COLUMNS = ["cycle", "calibrated", "metric", "value"]


def save(
    file: Path, cycle: int, ids: list[str], target: Target, alpha: Array, targets: Array, evidential: bool
) -> None:
    """Add a cycle's predictions. A softmax has no α, and gets no columns for it."""
    p, coding = target.by_class(dirichlet.mean(alpha)), target.coding
    numbers = {f"probability_{name}": p[:, c] for c, name in enumerate(target.classes)}
    numbers |= target.alpha_columns(alpha) if evidential else {}
    labels = (map(coding.text, column.tolist()) for column in (targets, target.decide(alpha)))
    rows = zip(ids, *labels, *(column.tolist() for column in numbers.values()), strict=True)
    _add(file, cycle, ["cycle", "id", "label", "prediction", *numbers], ((cycle, *row) for row in rows))


def save_scores(file: Path, cycle: int, scores: Mapping[bool, Mapping[str, float]]) -> None:
    """Add a cycle's scores, which are given by whether ω was applied."""
    rows = ((cycle, calibrated, *score) for calibrated, some in scores.items() for score in some.items())
    _add(file, cycle, SCORE_COLUMNS, rows)


def _add(file: Path, cycle: int, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    """A cycle that is evaluated again replaces its rows and all later ones."""
    first = store.csv_lines([header])
    if file.exists() and _ends_with(file, cycle - 1, first):
        tables.append_csv(file, header, rows)
        return
    earlier = _before(file.read_bytes(), cycle) if cycle > 1 and file.exists() else b""
    earlier = earlier.removeprefix(first) if earlier.startswith(first) else _under(header, earlier)
    store.write_bytes(file, first + earlier + store.csv_lines(rows))


def _under(header: list[str], table: bytes) -> bytes:
    """Move a table's rows under a header that has gained columns, as it does when a class is added."""
    lines = csv.DictReader(io.StringIO(table.decode(errors="replace"), newline=""), restval="")
    return store.csv_lines([store.unguard(line.get(name, "")) for name in header] for line in lines)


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
