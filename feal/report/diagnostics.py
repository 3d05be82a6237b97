"""These topics show a model's mistakes, and how far its confidence and uncertainty can be trusted."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize

from feal.maths.arrays import Array
from feal.metrics.classification import ECE_BINS
from feal.report import canvas, charts, detection
from feal.report.canvas import Look
from feal.report.charts import Lines, Trace
from feal.report.page import Figure, Topic
from feal.report.results import Run
from feal.report.table import TEXT, WHOLE, Heading, Table
from feal.storage.records import Diagnostics

CLIPPED = 2
"""Percentiles left off each end of a distribution, whose tails would flatten the rest."""
COARSE = "The sites sent coarse bins that each hold many samples, so these figures are approximate."
FROM_WHITE = LinearSegmentedColormap.from_list("from white", ["white", canvas.BLUE])


def variants(run: Run) -> list[tuple[str, Look, Diagnostics]]:
    """Give the last cycle's diagnostics, with the headline's last."""
    return [
        ("with ω" if d.calibrated else "without ω", variant_look(run, d.calibrated), d)
        for d in sorted(run.cycles[-1].diagnostics, key=lambda d: d.calibrated)
    ]


def variant_look(run: Run, calibrated: bool) -> Look:
    return Look(canvas.BLUE) if calibrated == run.calibrated else Look(canvas.GREY, "s", "--")


def reliability(diagnostics: Diagnostics) -> tuple[Array, Array, Array]:
    """Give mean confidence, accuracy and samples, in those of ECE's bins that hold any."""
    samples, confidence, hits = np.reshape(diagnostics.confidence, (3, ECE_BINS, -1)).sum(axis=2)
    used = samples > 0
    return confidence[used] / samples[used], hits[used] / samples[used], samples[used]


def above_thresholds(diagnostics: Diagnostics) -> tuple[Array, Array, Array]:
    """Give thresholds, and the accuracy and share of the predictions that are more confident than each."""
    samples, _, hits = np.cumsum(np.array(diagnostics.confidence)[:, ::-1], axis=1)[:, ::-1]
    # Of coarse bins, nothing is known between one's lower edge and the next's.
    used = (np.array(diagnostics.confidence[0]) if diagnostics.error_bounds else samples) > 0
    return np.flatnonzero(used) / len(samples), hits[used] / samples[used], samples[used] / samples[0]


def confidence(run: Run) -> Topic:
    if not (found := variants(run)):
        return Topic("Calibration", [*_omega(run)])
    last = found[-1][2]
    figures = _reliability(found), _thresholds(last), *_distributions(run, last), *_omega(run)
    lead = COARSE * bool(last.error_bounds)
    return Topic("Confidence and uncertainty", [*figures, *detection.of_run(run, last)], lead)


def _reliability(found: list[tuple[str, Look, Diagnostics]]) -> Figure:
    axes = canvas.panel("Confidence", "Accuracy")
    axes.plot((0, 1), (0, 1), color=canvas.FAINT, linewidth=1)
    for _, look, diagnostics in found:
        confidence, accuracy, samples = reliability(diagnostics)
        sizes = 8 + 160 * samples / samples.sum()
        axes.scatter(confidence, accuracy, sizes, look.color, marker=look.marker, zorder=3, clip_on=False)
    return Figure(
        "reliability",
        "Reliability",
        "Test predictions in ten bins of confidence; a larger point holds more of them. Below the diagonal, "
        "the model is more confident than it should be.",
        canvas.finish(axes, [(name, look._replace(linestyle="")) for name, look, _ in found]),
    )


def _thresholds(diagnostics: Diagnostics) -> Figure:
    thresholds, accuracy, share = above_thresholds(diagnostics)
    looks = Look(canvas.BLUE, ""), Look(canvas.RED, "", "--")
    if diagnostics.error_bounds:
        looks = Look(canvas.BLUE, "o", ""), Look(canvas.RED, "s", "")
    series = [
        Trace("accuracy of those kept", looks[0], thresholds, accuracy),
        Trace("share kept", looks[1], thresholds, share),
    ]
    return Figure(
        "confidence-threshold",
        "Accuracy against confidence threshold",
        "Keep only the predictions that are more confident than the threshold. If confidence means "
        "something, accuracy rises as the share kept falls.",
        Lines(series, "Confidence threshold", "Share", limits=(0, 1.03)).drawn(),
    )


def _distributions(run: Run, diagnostics: Diagnostics) -> Iterator[Figure]:
    held_out = any(run.cycles[-1].validation_counts())
    names = {"test": "test", "validation": "validation" if held_out else "pool"}
    names |= {key: f"OOD {key.removeprefix('ood/')}" for key in diagnostics.percentiles if key not in names}
    kept = slice(CLIPPED, -CLIPPED)
    series = [
        Trace(name, Look.number(i)._replace(marker=""), np.array(values[kept]), np.linspace(0, 1, 101)[kept])
        for i, (key, name) in enumerate(names.items())
        if (values := diagnostics.percentiles.get(key))
    ]
    novel = " An out-of-distribution (OOD) set should lie well to the right of the test set."
    if series:
        yield Figure(
            "uncertainty",
            "Distributions of uncertainty",
            "The share of each set that is at most this uncertain, from its 2nd to its 98th percentile."
            + (novel if len(names) > 2 else " Curves that lie together mean that a threshold carries over."),
            Lines(series, diagnostics.uncertainty.capitalize(), "Cumulative share", limits=(0, 1)).drawn(),
        )


def _omega(run: Run) -> Iterator[Figure]:
    if cycles := {str(cycle.cycle): cycle.omega for cycle in run.cycles if cycle.omega}:
        omega, classes = np.array(list(cycles.values())).T, run.record.agreed.classes
        reading = (
            "White is 1, which changes nothing. A larger ω makes the model readier to predict that class."
        )
        if np.all(omega == 1):
            reading = "Here every ω is 1, so calibration changed no prediction."
        # The scale always reaches 2, so that a weight near 1 stays near white.
        scale = Normalize(1, max(2, omega.max()))
        yield Figure(
            "omega",
            "Calibration weights, ω",
            f"Each class's α is multiplied by its ω, which is chosen on the validation labels. {reading}",
            charts.shades(omega, classes, list(cycles), "Cycle", "Class", ".2f", scale, FROM_WHITE),
        )


def mistakes(run: Run) -> Topic:
    if not (found := variants(run)):
        return Topic("Mistakes", [])
    curves = [_roc(last)] if (last := found[-1][2]).roc else []
    if not last.confusion:
        return Topic("Mistakes", [*curves])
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
        [Heading("True class", TEXT), *(Heading(name, WHOLE) for name in classes)],
        [[name, *row] for name, row in zip(classes, last.confusion, strict=True)],
        folded=True,
    )
    return Topic("Mistakes", [matrix, *curves, counts], COARSE * bool(last.error_bounds and curves))


def _roc(found: Diagnostics) -> Figure:
    """With many classes, only the hardest have a name."""
    hardest = sorted(found.roc, key=lambda name: sum(found.roc[name]))[: len(canvas.COLOURS)]
    named = [name for name in found.roc if name in hardest]
    looks = {name: Look.number(i)._replace(marker="") for i, name in enumerate(named)}
    series = [Trace("", Look(canvas.FAINT, "", "--"), np.array([0, 1]), np.array([0, 1]))]
    for name, rates in sorted(found.roc.items(), key=lambda item: item[0] in looks):
        x, y = np.append(0, np.linspace(0, 1, len(rates))), np.append(0, rates)
        series.append(Trace(name if name in looks else "", looks.get(name, Look(canvas.FAINT, "")), x, y))
    return Figure(
        "roc",
        "ROC curves",
        "Each class against the rest, on the pooled test set. The nearer the top left corner, the better; "
        "the diagonal is guessing.",
        Lines(series, "1 − specificity", "Recall", limits=(0, 1.03)).drawn(),
    )
