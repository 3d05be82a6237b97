"""These figures compare a benchmark's strategies."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from feal.report import charts, words
from feal.report.canvas import Look
from feal.report.charts import Lines, Trace
from feal.report.comparison import Comparison, at_site
from feal.report.page import Figure
from feal.report.results import POOLED, PRECISION, stacked
from feal.report.statistics import Estimate
from feal.storage.records import CEILING

MOST_BANDS = 4
LABELS = "Labels, all sites"


@dataclass(frozen=True)
class Figures:
    """This draws the figures of one comparison, in which each strategy keeps its look."""

    group: Comparison
    looks: Mapping[str, Look]

    @property
    def crowded(self) -> bool:
        return len(self.group.finals) > MOST_BANDS

    @property
    def foremost(self) -> list[str]:
        """The strategies for a figure that has no room for all: the leaders, and the control."""
        finals = self.group.finals
        leaders = self.group.rivals[: MOST_BANDS - (self.group.control in finals)]
        return [name for name in finals if name in leaders or name == self.group.control]

    def _curves(self, names: list[str], banded: Collection[str], site: str = POOLED) -> Lines:
        series = []
        for name in names:
            if curves := [c for run in self.group.runs[name].values() if len((c := run.curve(site)).labels)]:
                labels, scores = stacked(curves)
                margin = np.array([Estimate.of(cycle).margin or 0 for cycle in scores.T])
                spent, mean = labels.mean(axis=0), scores.mean(axis=0)
                band = np.array([mean - margin, mean + margin]) if name in banded else None
                series.append(Trace(name, self.looks[name], spent, mean, band))
        ceiling, metric = self.group.estimate(CEILING, at_site(site)), self.group.metric
        y = metric.title if site else f"Pooled {metric.title}"
        return Lines(series, LABELS, y, ceiling, possible=metric.limits)

    def learning_lines(self) -> Lines:
        names = list(self.group.finals)
        return self._curves(names, [names[0], self.group.control] if self.crowded else names)

    def learning(self) -> Figure:
        return Figure(
            "learning-curves",
            "Learning curves",
            f"Means over seeds, with 95% bands{' for the leader and the baseline' if self.crowded else ''}. "
            f"Bands include what the {self.group.nouns} share within a seed, so two can overlap and "
            "still differ.",
            self.learning_lines().drawn(),
        )

    def precision(self) -> Iterator[Figure]:
        if self.group.metric.name != PRECISION and (group := self.group.about(PRECISION)).finals:
            drawing = Figures(group, self.looks).learning_lines().drawn()
            reading = f"{words.PRECISION} Means over seeds, with 95% bands."
            yield Figure("query-precision", "Query precision", reading, drawing)

    def differences(self) -> Figure:
        metric, control = self.group.metric.title, self.group.control
        if gains := self.group.gains():
            rows = [(name, self.looks[name], d.estimate, bool(d.sign)) for name, d in gains.items()]
            return Figure(
                "differences",
                f"Difference from {control}",
                "The mean paired difference, with its own 95% interval. A filled point is a real difference "
                "after Holm's correction; with a hollow one, the seeds cannot tell.",
                charts.intervals(rows, f"Final {metric}, less {words.short(control)}'s", zero=True),
            )
        rows = [(name, self.looks[name], estimate, True) for name, estimate in self.group.finals.items()]
        reading = "Means over seeds, with 95% intervals."
        return Figure("final-scores", "Final scores", reading, charts.intervals(rows, metric, zero=False))

    def one_by_one(self) -> Iterator[Figure]:
        for number, name in enumerate(self.group.rivals if self.crowded else (), 1):
            names = [name, self.group.control] if self.group.control in self.group.finals else [name]
            yield Figure(f"curve-{number}", name, "Mean and 95% band.", self._curves(names, names).drawn())

    def sites(self, names: list[str]) -> Iterator[Figure]:
        for number, site in enumerate(names, 1):
            drawing = self._curves(self.foremost, self.foremost, site).drawn()
            reading = "The model on this site's test set, with 95% bands."
            yield Figure(f"site-{number}", words.site(site), reading, drawing)

    def acquired(self) -> Iterator[Figure]:
        names, example = [name for name in self.group.rows if name != CEILING], self.group.example
        runs = [self.group.runs[name].values() for name in names]
        classes = example.record.agreed.classes
        if any(run.record.agreed.classes != classes for seeds in runs for run in seeds):
            return
        queried = [np.array([run.acquired()[:, 1:].sum(axis=(0, 1)) for run in seeds]) for seeds in runs]
        if not any(counts.any() for counts in queried):
            return
        x = "Class"
        if not example.target.per_pixel:
            # `data.imbalance` lets the seed decide which class is rare, and a mean by name would hide that.
            queried = [-np.sort(-counts, axis=1) for counts in queried]
            classes, x = [str(rank + 1) for rank in range(len(classes))], "Class, from most to least acquired"
        totals = np.array([counts.sum(axis=0) for counts in queried])
        shares = 100 * totals / np.maximum(totals.sum(axis=1, keepdims=True), 1)
        yield Figure(
            "acquired-classes",
            "Classes acquired",
            f"The percentage of each class among the queried {example.target.counted}, over all seeds."
            if example.target.per_pixel
            else "The percentage of queried labels in each class, with classes ranked within each seed. An "
            "even row means that the strategy found the rare classes.",
            charts.shades(shares, names, classes, x, "", ".0f"),
        )
