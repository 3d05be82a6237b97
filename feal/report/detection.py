"""These tables say how well uncertainty detects unfamiliar inputs and wrong predictions."""

from collections.abc import Iterator
from operator import methodcaller

from feal.report import closing
from feal.report.comparison import Comparison
from feal.report.results import Run, coarse_caveat
from feal.report.table import TEXT, Heading, Table, Value
from feal.storage.records import Diagnostics

TITLE = "Detection by uncertainty"


def of_run(run: Run, diagnostics: Diagnostics) -> Iterator[Table]:
    rows: list[list[Value]] = []
    bounds = {f"auroc_{name}": most for name, most in diagnostics.auroc_error.items()} | run.error_bounds
    for subject in _subjects(run):
        detected, score = _parts(run, subject)
        values = [run.scores().get(f"{kind}_{subject}") for kind in closing.DETECTION]
        rows.append([detected, *values, bounds.get(f"auroc_{subject}"), score])
    if not rows:
        return
    columns = [Heading("Set", TEXT), *map(closing.metric_column, closing.DETECTION)]
    columns += [Heading("Binning error at most", ".2g"), Heading("Score", TEXT)]
    if any(row[-1] for row in rows):
        rows = [[*row[:-1], row[-1] or diagnostics.uncertainty] for row in rows]
    kept = [c for c in range(len(columns)) if any(row[c] not in (None, "") for row in rows)]
    yield Table(
        "out-of-distribution",
        TITLE,
        f"Samples are ranked by {diagnostics.uncertainty}, unless a row names another score. {_reading(run)} "
        "Sites send histograms, which can move AUROC by at most the bound. The bound does not cover sampling "
        "error.",
        [columns[c] for c in kept],
        [[row[c] for c in kept] for row in rows],
        caveats=_binning([run]),
    )


def of_comparison(group: Comparison) -> Iterator[Table]:
    subjects = {subject: _parts(run, subject) for run in group.trials for subject in _subjects(run)}
    scored = {name for run in group.trials for name in run.scores()}
    headings = {
        name: closing.metric_column(kind)._replace(span=", ".join(filter(None, parts)))
        for subject, parts in subjects.items()
        for kind in closing.DETECTION
        if (name := f"{kind}_{subject}") in scored
    }
    if headings:
        measures = [methodcaller("pooled", name) for name in headings]
        yield Table(
            "detection",
            TITLE,
            f"Means over seeds in the last cycle, ± their 95% intervals. {_reading(group.example)}",
            [closing.name_column(group), *headings.values()],
            [[name, *(group.estimate(name, measure) for measure in measures)] for name in group.rows],
            caveats=_binning(group.trials),
        )


def _binning(runs: list[Run]) -> list[str]:
    found = [(run.error_bounds, subject) for run in runs for subject in _subjects(run)]
    kinds = closing.DETECTION
    return coarse_caveat(
        {k: max(bounds.get(f"{k}_{subject}", 0) for bounds, subject in found) for k in kinds}
    )


def _subjects(run: Run) -> list[str]:
    """List what follows `auroc_` in these metrics' names. Earlier versions stored AUROC alone."""
    named = (name.removeprefix("fpr95_") for name in run.scores() if name.startswith("fpr95_"))
    bounded = (name for diagnostics in run.cycles[-1].diagnostics for name in diagnostics.auroc_error)
    return sorted(dict.fromkeys([*bounded, *named]), key=lambda subject: _parts(run, subject)[0])


def _parts(run: Run, subject: str) -> tuple[str, str]:
    """Word what is detected, and by which score if not by the first."""
    sets = {"errors": "wrong predictions", "unknown": "unknown classes"}
    sets |= {name: name for name in run.record.experiment.data.ood}
    name = max((name for name in sets if f"{subject}_".startswith(f"{name}_")), key=len, default=subject)
    return sets.get(name, name), subject[len(name) + 1 :]


def _reading(run: Run) -> str:
    others = "the familiar test samples, or the right predictions"
    positive = others if run.record.experiment.calibration.positive == "familiar" else "the set"
    return (
        f"AUROC is the chance that a sample of the set is more uncertain than one of {others}; 0.5 is "
        f"guessing. AUPR and FPR95 take {positive} as positive. FPR95 is the false positive rate at 95% "
        "recall, and lower is better."
    )
