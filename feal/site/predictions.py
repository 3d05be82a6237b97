"""A site's predictions for its test set, in every cycle. They stay in its folder."""

import re
from pathlib import Path

from feal.maths import dirichlet
from feal.maths.arrays import Array
from feal.schema import coding_for
from feal.storage import store
from feal.tasks import Task


def save(file: Path, cycle: int, ids: list[str], task: Task, alpha: Array, targets: Array) -> None:
    """A cycle that is evaluated again replaces its own rows and all later ones."""
    outcomes, coding = dirichlet.mean(alpha), coding_for(task.schema)
    p = task.by_class(outcomes)
    header = ["cycle", "id", "label", "prediction", *(f"probability_{name}" for name in task.classes)]
    samples = zip(ids, targets.tolist(), outcomes.argmax(axis=1).tolist(), strict=True)
    rows = (
        (cycle, name, coding.text(label), coding.text(guess), *p[row].tolist())
        for row, (name, label, guess) in enumerate(samples)
    )
    earlier = _before(file.read_bytes(), cycle) if cycle > 1 and file.exists() else b""
    # The header is written anew, since a class may have been added.
    store.write_bytes(file, store.csv_lines([header]) + earlier.partition(b"\n")[2] + store.csv_lines(rows))


def _before(content: bytes, cycle: int) -> bytes:
    for match in re.finditer(b"\n%d," % cycle, content):
        if content.count(b'"', 0, match.start()) % 2 == 0:  # Otherwise the line break is within an id.
            return content[: match.start() + 1]
    return content
