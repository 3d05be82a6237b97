"""These tables follow a benchmark's leading one."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from feal.report import closing, words
from feal.report.budgets import budgets_of
from feal.report.comparison import Comparison, Measure, area, at_site, effects
from feal.report.results import Benchmark, Run
from feal.report.statistics import Difference, Estimate, Spread
from feal.report.table import TEXT, WHOLE, Heading, Table, Value
from feal.targets import score_kind

MOST_BUDGETS = 6
Measures = dict[Heading, Measure]


def _estimates(group: Comparison, measures: Measures) -> tuple[list[Heading], list[list[Value]]]:
    columns = [closing.name_column(group), *measures]
    return columns, [[name, *(group.estimate(name, m) for m in measures.values())] for name in group.rows]


def _pooled(name: str) -> Measure:
    return lambda run: run.pooled(name)


def wins(group: Comparison) -> Iterator[Table]:
    def record(d: Difference | None) -> str | None:
        return f"{d.wins}–{d.losses}{('', ' ▲', ' ▼')[d.sign]}" if d else None

    names = list(group.finals)
    pairs = {(r, c): group.pairs.get((a, b)) for r, a in enumerate(names) for c, b in enumerate(names, 1)}
    if len(names) > 1:
        yield Table(
            "wins",
            "Seeds won and lost",
            "The seeds that the row wins and loses against the column, by final score. ▲ and ▼ mark a "
            "real difference, after Holm's correction. With no mark, the seeds cannot tell the two apart.",
            [closing.name_column(group), *map(Heading, names)],
            [[a, *(record(group.pairs.get((a, b))) for b in names)] for a in names],
            tones={place: d.sign for place, d in pairs.items() if d},
        )


def areas(group: Comparison) -> Iterator[Table]:
    gains = group.gains(area)
    if gains and any(len(run.cycles) > 1 for run in group.runs[group.rivals[0]].values()):
        yield Table(
            "areas",
            f"Area under the curve, against {group.control}",
            "The same paired test on the whole curve, which rewards gaining early. It is a "
            "second look at the same trials; the verdict rests on the final score alone.",
            [closing.name_column(group), *closing.difference_columns(f"Area vs {group.control}")],
            [[name, *closing.difference_cells(gain)] for name, gain in gains.items()],
            tones={(r, 3): gain.sign for r, gain in enumerate(gains.values())},
            folded=True,
        )


def metrics(group: Comparison) -> Table:
    names = dict.fromkeys(name for run in group.trials for name in closing.metric_names(run))
    return Table(
        "metrics",
        "Every metric",
        f"Pooled, in the last cycle. {closing.lower_is_better(map(score_kind, names))}".strip(),
        *_estimates(group, {closing.metric_column(name): _pooled(name) for name in names}),
        folded=True,
    )


def classes(group: Comparison) -> Iterator[Table]:
    reading = "Pooled, in the last cycle. Means over seeds, ± their 95% intervals."
    for kind in group.example.target.class_scores:
        title, style, _ = closing.metric_column(kind)
        rows: list[list[Value]] = [
            [label, *(group.estimate(name, _pooled(f"{kind}_{label}")) for name in group.rows)]
            for label in group.example.record.agreed.classes
        ]
        if rows := [row for row in rows if any(row[1:])]:
            columns = [Heading("Class", TEXT), *(Heading(name, style) for name in group.rows)]
            yield Table(f"{kind}-by-class", f"{title} of each class", reading, columns, rows, folded=True)


def best(
    rows: Sequence[Sequence[Value]], directions: Mapping[int, int], style: str = ".3f"
) -> set[tuple[int, int]]:
    """Find the best mean in each of these columns, and any that is printed the same."""
    found = set()
    for c, direction in directions.items():
        cells = ((r, cell) for r, row in enumerate(rows) if isinstance(cell := row[c], Estimate | Spread))
        means = {r: direction * float(format(cell.mean, style)) for r, cell in cells}
        found |= {(r, c) for r, mean in means.items() if mean == max(means.values())}
    return found


def budgets(group: Comparison) -> Table:
    every = budgets_of(group)
    shown = [every[i] for i in np.unique(np.linspace(0, len(every) - 1, MOST_BUDGETS).round().astype(int))]
    rows: list[list[Value]] = [[n, *(group.estimate(n, at.score) for at in shown)] for n in group.finals]
    return Table(
        "budgets",
        f"{group.metric.title} at each budget",
        "Means over seeds, ± their 95% intervals, by the labels of all sites together. Bold marks the best "
        f"mean, and is no test. A {group.noun} that spends at another pace is read off its curve.",
        [closing.name_column(group), *(Heading(budget.count) for budget in shown)],
        rows,
        folded=True,
        bold=best(rows, dict.fromkeys(range(1, len(shown) + 1), group.metric.direction)),
    )


def methods(benchmark: Benchmark) -> Iterator[Table]:
    laid = {trial.strategy: trial.method for trial in benchmark.record.trials if trial.method is not None}
    rows = [
        [name, key, json.dumps(value, ensure_ascii=False) if key else "the experiment as it is"]
        for name, settings in laid.items()
        for key, value in (settings or {"": None}).items()
    ]
    if rows:
        columns = [Heading("Method", TEXT), Heading("Key", TEXT), Heading("Value", TEXT)]
        yield Table("methods", "Methods", "What each method lays over the settings below.", columns, rows)


def sites(group: Comparison, names: list[str]) -> Iterator[Table]:
    def mean(run: Run) -> float | None:
        return float(np.mean(list(finals.values()))) if (finals := run.site_finals()) else None

    def worst(run: Run) -> float | None:
        return min(run.site_finals().values(), key=lambda score: run.metric.direction * score, default=None)

    metric = group.metric.title
    measures: Measures = {Heading("Pooled"): Run.score}
    measures |= {Heading("Mean of sites"): mean, Heading("Worst site"): worst}
    if held_out := group.example.held_out:
        title = "Held-out site" if group.dealt_anew else f"{words.site(held_out)}, held out"
        measures[Heading(title)] = at_site(held_out)
    yield Table(
        "across-sites",
        f"Final {metric} across sites",
        "Pooling favours large sites, and the mean weighs all alike. The worst site is found anew in each "
        "seed. A site without a test set counts in none.",
        *_estimates(group, measures),
    )
    if group.dealt_anew:
        return
    yield Table(
        "sites",
        f"Final {metric} at each site",
        "Means over seeds, ± their 95% intervals.",
        [Heading("Site", TEXT), *map(Heading, group.rows)],
        [[words.site(site), *(group.estimate(name, at_site(site)) for name in group.rows)] for site in names],
        folded=True,
    )


def costs(group: Comparison) -> Table:
    def megabytes(way: str, **phases: str) -> Measure:
        return lambda run: run.cost(f"bytes_{way}_sites", **phases) / 1e6

    measures: Measures = {
        Heading("Labels", WHOLE): lambda run: run.cycles[-1].labels,
        Heading("Seconds", ",.1f"): lambda run: run.cost("seconds"),
        Heading("Seconds in queries", ",.2f"): lambda run: run.cost("seconds", only="query"),
    }
    for purpose, phases in ("training", {"without": "evaluate"}), ("evaluation", {"only": "evaluate"}):
        for way in "to", "from":
            measures[Heading(f"MB {way} sites, {purpose}", ",.2f")] = megabytes(way, **phases)
    reading = (
        "For one trial. Training's traffic includes the queries and the search for ω. Times are by the "
        "clock, so they depend on what else the machine was doing."
    )
    return Table("costs", "Time and traffic", reading, *_estimates(group, measures))


def settings(groups: list[Comparison]) -> Table:
    found, tones, rows = effects(groups), {}, list[list[Value]]()
    for group in groups:
        for name in group.rows:
            if difference := found.get((group.setting, name)):
                tones[len(rows), 5] = difference.sign
            rows.append([group.setting, name, group.estimate(name), *closing.difference_cells(difference)])
    columns = [Heading("Setting", TEXT), closing.name_column(groups[0]), Heading("Final")]
    columns += closing.difference_columns("Vs first setting")
    reading = (
        f"Each {groups[0].noun}'s final score, and its difference from itself in the first setting that "
        "has the same data and holds out the same site, paired by seed."
    )
    return Table("varied", "Settings compared", reading, columns, rows, tones=tones)
