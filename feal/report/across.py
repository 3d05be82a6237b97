"""These tables span all the data sets of a benchmark, or all the sites that it held out in turn."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from feal.report import closing, words
from feal.report.benchmark_tables import best
from feal.report.comparison import DATA, HOLD_OUT, Comparison, Measure, along
from feal.report.results import Run
from feal.report.statistics import Estimate
from feal.report.table import Heading, Table, Value

BOLD = "Bold marks the best mean, and is no test."
Sweep = Mapping[str, Comparison]
"""The settings that differ in one key, by its value."""


def tables(groups: list[Comparison]) -> Iterator[Table]:
    for key, make in (DATA, _data_sets), (HOLD_OUT, _unseen_sites):
        for number, (rest, sweep) in enumerate(along(groups, key).items(), 1):
            table = make(sweep, next(iter(sweep.values())))
            name = f"{table.name}-{number}" if number > 1 else table.name
            yield replace(table, name=name, title=", ".join(filter(None, (table.title, rest))))


def _data_sets(sweep: Sweep, first: Comparison) -> Table:
    """Only a strategy that has a score on every set is ranked. Ties share their ranks."""
    from scipy.stats import rankdata

    estimates, directions = _estimates(sweep, Run.score), _directions(sweep)
    means = {name: [e.mean for e in row if e] for name, row in estimates.items() if all(row)}
    scores = np.round(list(means.values()), 12).reshape(-1, len(sweep)) * list(directions.values())
    ranks = dict(zip(means, rankdata(-scores, axis=0).mean(axis=1).tolist(), strict=True))
    rows: list[list[Value]] = [[name, *row, ranks.get(name)] for name, row in estimates.items()]
    metrics = words.listed(dict.fromkeys(group.metric.title for group in sweep.values()), last="or")
    reading = f"The final {metrics} on each set, and each {first.noun}'s mean rank, where 1 is best. {BOLD}"
    columns = [closing.name_column(first), *map(Heading, sweep), Heading("Mean rank", ".2f")]
    return Table("data-sets", "Across data sets", reading, columns, rows, bold=best(rows, directions))


def _unseen_sites(sweep: Sweep, first: Comparison) -> Table:
    def unseen(run: Run) -> float | None:
        return run.score(run.held_out) if run.held_out else None

    def mean(name: str) -> Estimate | None:
        """Average over the sites within each seed that has them all, and then over those seeds."""
        values = [group.values(name, unseen) for group in sweep.values()]
        seeds = sorted(set(values[0]).intersection(*values))
        return Estimate.over({seed: float(np.mean([each[seed] for each in values])) for seed in seeds})

    reading = f"The final {first.metric.title} at each site, of a model that the other sites made. {BOLD}"
    shown = {} if first.dealt_anew else sweep
    if not shown:
        reading = "Each site is scored by a model that the others made. Each seed dealt the sites anew."
    estimates = _estimates(sweep, unseen)
    rows: list[list[Value]] = [[name, *row[: len(shown)], mean(name)] for name, row in estimates.items()]
    columns = [closing.name_column(first), *map(Heading, shown), Heading("Mean of unseen sites")]
    bold = best(rows, _directions(shown))
    return Table("unseen-sites", "Leave one site out", reading, columns, rows, bold=bold)


def _estimates(sweep: Sweep, measure: Measure) -> dict[str, list[Estimate | None]]:
    names = (name for group in sweep.values() for name in group.finals)
    return {name: [group.estimate(name, measure) for group in sweep.values()] for name in names}


def _directions(sweep: Sweep) -> dict[int, int]:
    return {column: group.metric.direction for column, group in enumerate(sweep.values(), 1)}
