"""Which mistakes a classifier makes: its confusion matrix and its ROC curves."""

import numpy as np

from feal.report import canvas, charts, diagnostics
from feal.report.canvas import Look
from feal.report.charts import Line
from feal.report.page import Figure, Section
from feal.report.results import Run
from feal.report.table import TEXT, WHOLE, Column, Table
from feal.storage.records import Diagnostics


def section(run: Run) -> Section:
    found = diagnostics.variants(run)
    if not found:
        return Section("Mistakes", [])
    curves = [_roc(last)] if (last := found[-1][2]).roc else []
    if not last.confusion:
        return Section("Mistakes", [*curves])
    classes = run.record.agreed.classes
    matrix = Figure(
        "confusion",
        "Confusion matrix",
        "The pooled test samples by their true and predicted class. Right answers lie on the diagonal.",
        charts.shades(np.array(last.confusion), classes, classes, "Predicted class", "True class", ".0f"),
    )
    counts = Table(
        "confusion-counts",
        "The confusion matrix in numbers",
        "Each column is a predicted class.",
        [Column("True class", TEXT), *(Column(name, WHOLE) for name in classes)],
        [[name, *row] for name, row in zip(classes, last.confusion, strict=True)],
        folded=True,
    )
    return Section("Mistakes", [matrix, *curves, counts])


def _roc(found: Diagnostics) -> Figure:
    """With many classes, only the hardest have a name."""
    named = sorted(found.roc, key=lambda name: sum(found.roc[name]))[: len(canvas.COLOURS)]
    looks = {
        name: Look.number(i)._replace(marker="") for i, name in enumerate(n for n in found.roc if n in named)
    }
    series = [Line("", Look(canvas.FAINT, "", "--"), np.array([0, 1]), np.array([0, 1]))]
    for name, rates in sorted(found.roc.items(), key=lambda item: item[0] in looks):
        x, y = np.append(0, np.linspace(0, 1, len(rates))), np.append(0, rates)
        series.append(Line(name if name in looks else "", looks.get(name, Look(canvas.FAINT, "")), x, y))
    return Figure(
        "roc",
        "ROC curves",
        "Each class against the rest, on the pooled test set. The nearer the top left corner, the better; "
        "the diagonal is guessing.",
        charts.lines(series, "1 − specificity", "Recall", whole=False, limits=(0, 1.03)),
    )
