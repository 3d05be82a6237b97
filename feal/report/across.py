"""These tables span all the data sets of a benchmark, or all the sites that it held out in turn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from feal.report import closing, words
from feal.report.benchmark_tables import best
from feal.report.comparison import DATA, HOLD_OUT, Comparison, Measure, along, final
from feal.report.results import Run
from feal.report.statistics import Estimate
from feal.report.table import Heading, Table, Value


def unseen(run: Run) -> float | None:
    return run.scores(run.held_out).get(run.headline) if run.held_out else None


@dataclass(frozen=True)
class _Sweep:
    """A sweep holds the settings that differ in one key, by its value."""

    groups: Mapping[str, Comparison]
    measure: Measure

    @property
    def first(self) -> Comparison:
        return next(iter(self.groups.values()))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups.values() for name in group.finals))

    def estimates(self, name: str) -> list[Estimate | None]:
        return [group.estimate(name, self.measure) for group in self.groups.values()]

    def mean(self, name: str) -> Estimate | None:
        """Average over the settings within each seed that has them all, and then over those seeds."""
        values = [group.values(name, self.measure) for group in self.groups.values()]
        seeds = sorted(set(values[0]).intersection(*values))
        return (
            Estimate.of([float(np.mean([each[seed] for each in values])) for seed in seeds])
            if seeds
            else None
        )

    def ranks(self) -> dict[str, float]:
        """Give the mean rank of each strategy that has a score in every setting. Ties share their ranks."""
        from scipy.stats import rankdata

        means = {
            name: [estimate.mean for estimate in row if estimate]
            for name in self.names
            if all(row := self.estimates(name))
        }
        if not means:
            return {}
        directions = np.array([group.metric.direction for group in self.groups.values()])
        ranks = rankdata(-directions * np.round(list(means.values()), 12), axis=0).mean(axis=1)
        return dict(zip(means, ranks.tolist(), strict=True))

    def table(
        self, name: str, title: str, reading: str, last: Heading, summary: Mapping[str, Value]
    ) -> Table:
        rows: list[list[Value]] = [[row, *self.estimates(row), summary.get(row)] for row in self.names]
        directions = {c: group.metric.direction for c, group in enumerate(self.groups.values(), 1)}
        columns = [closing.name_column(self.first), *map(Heading, self.groups), last]
        reading += " Bold marks the best mean, and is no test."
        return Table(name, title, reading, columns, rows, bold=best(rows, directions))


def tables(groups: list[Comparison]) -> Iterator[Table]:
    for number, (rest, by_set) in enumerate(along(groups, DATA).items()):
        sweep = _Sweep(by_set, final)
        metrics = words.listed(dict.fromkeys(group.metric.title for group in by_set.values()), last="or")
        yield sweep.table(
            _numbered("data-sets", number),
            ", ".join(filter(None, ("Across data sets", rest))),
            f"The final {metrics} on each set, and each {sweep.first.noun}'s mean rank, where 1 is best.",
            Heading("Mean rank", ".2f"),
            sweep.ranks(),
        )
    for number, (rest, by_site) in enumerate(along(groups, HOLD_OUT).items()):
        sweep = _Sweep(by_site, unseen)
        table = sweep.table(
            _numbered("unseen-sites", number),
            ", ".join(filter(None, ("Leave one site out", rest))),
            f"The final {sweep.first.metric.title} at each site, of a model that the other sites made.",
            Heading("Mean of unseen sites"),
            {name: sweep.mean(name) for name in sweep.names},
        )
        yield _without_single_sites(table) if sweep.first.dealt_anew else table


def _without_single_sites(table: Table) -> Table:
    return replace(
        table,
        reading="Each site is scored by a model that the others made. Each seed dealt the sites anew.",
        columns=[table.columns[0], table.columns[-1]],
        rows=[[row[0], row[-1]] for row in table.rows],
        bold=(),
    )


def _numbered(name: str, number: int) -> str:
    return f"{name}-{number + 1}" if number else name
