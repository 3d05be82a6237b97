"""These are the tables that a paper prints: methods by settings, and the matrix of wins."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from feal.report import budgets, closing, statistics, verdict, words
from feal.report.benchmark_tables import best
from feal.report.budgets import Budget
from feal.report.comparison import DATA, Comparison
from feal.report.results import Benchmark
from feal.report.statistics import Spread
from feal.report.table import Heading, Table, Value
from feal.storage.records import CEILING

MOST_COLUMNS = 6
"""As many as fit across a page. Each setting has at least one."""
PERCENT = ".1f"


def files(groups: list[Comparison]) -> dict[str, str]:
    """Name the files that a paper needs, and say what each holds."""
    if not (scored := [group for group in groups if group.finals]):
        return {}
    nouns, by = scored[0].nouns, "setting and budget" if len(scored) > 1 else "budget"
    found = {
        "tables/results.tex": f"the {nouns} by {by}, also as .csv",
        "figures/learning-curves.pdf": "the learning curves",
    }
    return found | ({"tables/win-matrix.tex": "the matrix of wins"} if any(map(_tested, scored)) else {})


def titles(groups: list[Comparison]) -> list[str]:
    """Name each setting as briefly as tells it from the others."""
    keys = [key for key in groups[0].varied if len({group.varied[key] for group in groups}) > 1]
    ends = [key.rpartition(".")[2] for key in keys]
    names = {key: f"{end if ends.count(end) == 1 else key} = " for key, end in zip(keys, ends, strict=True)}
    names |= {DATA: ""} if DATA in names else {}
    return [", ".join(name + group.varied[key] for key, name in names.items()) for group in groups]


def results(benchmark: Benchmark, groups: list[Comparison], wanted: str | None = None) -> Table:
    """Make the table of methods by settings and budgets. A score that is a share is given in percent."""
    names, mixed = _names(benchmark, groups), len({group.metric for group in groups}) > 1
    shown = budgets.chosen(groups, wanted, max(1, MOST_COLUMNS // len(groups)))
    columns, bold = [closing.name_column(groups[0])], set[tuple[int, int]]()
    rows: list[list[Value]] = [[name] for name in names]
    ceiling: list[Value] = [CEILING]
    for group, title, by_title in zip(groups, titles(groups), shown, strict=True):
        scale, style = (100, PERCENT) if _is_share(group) else (1, group.metric.style)
        span = ", ".join(filter(None, (title, _unit(group) * mixed)))
        for heading, budget in by_title.items():
            for name, row in zip(names, rows, strict=True):
                row.append(Spread.over(group.values(name, budget.score), scale))
            ceiling.append(Spread.over(group.values(CEILING), scale))
            bold |= best(rows, {len(columns): group.metric.direction}, style) if len(names) > 1 else set()
            columns.append(Heading(heading, style, span))
    seeds = sorted({cell.seeds for row in rows for cell in row if isinstance(cell, Spread)})
    over = words.count(seeds[0], "seed") if len(seeds) == 1 else "the seeds"
    units = words.listed(dict.fromkeys(map(_unit, groups)), last="or")
    reading = [
        f"{units}, pooled over the sites, by the labels that they spent together: the mean ± the standard "
        f"deviation over {over}.",
        closing.lower_is_better(group.metric for group in groups),
        "Bold marks the best mean, and is no test." * bool(bold),
        "A dash means that no trial has a score at that budget." * any(None in row for row in rows),
    ]
    caveats = verdict.mixture(benchmark)
    if len(seeds) > 1:
        caveats.append(f"The cells have from {seeds[0]} to {seeds[-1]} seeds, so they are not all paired.")
    if paced := [n for n in names if any(_between(g, n, b) for g, b in zip(groups, shown, strict=True))]:
        caveats.append(f"Scores of {words.listed(paced)} are interpolated between cycles at other budgets.")
    totals = [ceiling] if any(ceiling[1:]) else []
    caption = " ".join(filter(None, reading))
    score = "" if mixed else units
    return Table(
        "results", "Table of results", caption, columns, rows, totals, bold=bold, caveats=caveats, score=score
    )


def win_shares(group: Comparison) -> dict[tuple[str, str], float]:
    """Give the share of budgets at which the first of each pair beats the second (Kim et al., 2023).

    A win is a two-sided paired t-test under 0.05, with no correction. A pair that has no test is left out.
    """
    scores = [{n: group.values(n, budget.score) for n in group.finals} for budget in budgets.contested(group)]
    shares = {}
    for a, b in combinations(group.finals, 2):
        tests = (statistics.paired(at[a], at[b], group.metric.direction) for at in scores)
        if signs := [test.sign for test in tests if test and test.p is not None]:
            shares[a, b], shares[b, a] = signs.count(1) / len(signs), signs.count(-1) / len(signs)
    return shares


def win_matrix(benchmark: Benchmark, groups: list[Comparison]) -> Iterator[Table]:
    """Make the matrix of wins, in which each setting weighs the same."""
    if not (tested := list(filter(_tested, groups))):
        return
    names, by_setting = _names(benchmark, tested), list(map(win_shares, tested))
    shares = [[_mean([each.get((a, b)) for each in by_setting]) for b in names] for a in names]
    noun, metrics = tested[0].noun, words.listed(dict.fromkeys(g.metric.title for g in tested), last="or")
    yield Table(
        "win-matrix",
        "Matrix of wins",
        f"The share of budgets at which the row's {noun} beats the column's on {metrics}, by a two-sided "
        "paired t-test at 0.05 with no correction. A first cycle that all share does not count. "
        + f"Each entry is the mean of {len(tested)} settings. " * (len(tested) > 1)
        + f"The last row is each column's mean, and is lowest for the {noun} that is beaten least.",
        [closing.name_column(tested[0]), *(Heading(name, ".2f") for name in names)],
        [[name, *row] for name, row in zip(names, shares, strict=True)],
        [["mean", *map(_mean, map(list, zip(*shares, strict=True)))]],
        caveats=verdict.mixture(benchmark),
    )


def _tested(group: Comparison) -> bool:
    return any(difference.p is not None for difference in group.pairs.values())


def _names(benchmark: Benchmark, groups: list[Comparison]) -> list[str]:
    """List the control first, and then the others in the order in which they were given."""
    names = [name for name in benchmark.planned if any(name in group.finals for group in groups)]
    return sorted(names, key=lambda name: name != benchmark.control)


def _is_share(group: Comparison) -> bool:
    return group.metric.limits == (0, 1)


def _unit(group: Comparison) -> str:
    return group.metric.title + " (%)" * _is_share(group)


def _between(group: Comparison, name: str, shown: dict[str, Budget]) -> bool:
    """Say whether any of a strategy's scores at these budgets lies between two of its cycles."""
    return any(
        budget.spent_by(run) not in run.curve().labels and budget.score(run) is not None
        for run in group.runs.get(name, {}).values()
        for budget in shown.values()
    )


def _mean(values: list[float | None]) -> float | None:
    return float(np.mean(known)) if (known := [value for value in values if value is not None]) else None
