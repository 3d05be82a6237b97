"""The tables that follow a benchmark's leading one."""

from collections.abc import Iterator, Mapping

import numpy as np

from feal.report import closing, words
from feal.report.comparison import Comparison, Measure, area, effects
from feal.report.results import Run
from feal.report.statistics import Difference
from feal.report.table import TEXT, WHOLE, Column, Table, Value

STRATEGY = Column("Strategy", TEXT)


def _estimates(
    group: Comparison, measures: Mapping[Column, Measure]
) -> tuple[list[Column], list[list[Value]]]:
    rows: list[list[Value]] = [
        [name, *(group.estimate(name, measure) for measure in measures.values())] for name in group.rows
    ]
    return [STRATEGY, *measures], rows


def wins(group: Comparison) -> Iterator[Table]:
    def record(d: Difference | None) -> str | None:
        return f"{d.wins}–{d.losses}{('', ' ▲', ' ▼')[d.sign]}" if d else None

    names = list(group.finals)
    pairs = {(r, c): group.pairs.get((a, b)) for r, a in enumerate(names) for c, b in enumerate(names, 1)}
    if len(names) > 1:
        yield Table(
            "wins",
            "Win matrix",
            "The seeds that the row wins and loses against the column, by final score. ▲ and ▼ mark a "
            "real difference, after Holm's correction. With no mark, the seeds cannot tell the two apart.",
            [STRATEGY, *map(Column, names)],
            [[a, *(record(group.pairs.get((a, b))) for b in names)] for a in names],
            tones={place: d.sign for place, d in pairs.items() if d},
        )


def areas(group: Comparison) -> Iterator[Table]:
    if (gains := group.gains(area)) and any(
        len(run.cycles) > 1 for run in group.runs[group.rivals[0]].values()
    ):
        yield Table(
            "areas",
            "Area under the curve, against random",
            "The same paired test on the whole curve, which rewards a strategy that gains early. It is a "
            "second look at the same trials; the verdict rests on the final score alone.",
            [STRATEGY, *closing.difference_columns("Area vs random")],
            [[name, *closing.difference_cells(gain)] for name, gain in gains.items()],
            tones={(r, 3): gain.sign for r, gain in enumerate(gains.values())},
            folded=True,
        )


def metrics(group: Comparison) -> Table:
    def measure(name: str) -> Measure:
        return lambda run: run.scores().get(name)

    runs = (run for seeds in group.runs.values() for run in seeds.values())
    names = dict.fromkeys(name for run in runs for name in closing.metric_names(run))
    return Table(
        "metrics",
        "Every metric",
        "Pooled, in the last cycle. Lower is better for ECE and HD95.",
        *_estimates(group, {closing.metric_column(name): measure(name) for name in names}),
        folded=True,
    )


def sites(group: Comparison, names: list[str]) -> Iterator[Table]:
    def mean(run: Run) -> float | None:
        return float(np.mean(list(finals.values()))) if (finals := run.site_finals()) else None

    def at(site: str) -> Measure:
        return lambda run: run.scores(site).get(run.headline)

    metric = words.metric(group.example.headline)
    measures: dict[Column, Measure] = {
        Column("Pooled"): lambda run: run.final,
        Column("Mean of sites"): mean,
        Column("Worst site"): lambda run: min(run.site_finals().values(), default=None),
    }
    yield Table(
        "across-sites",
        f"Final {metric} across sites",
        "Pooling favours large sites, and the mean weighs all alike. The worst site is found anew in each "
        "seed. A site without a test set counts in none.",
        *_estimates(group, measures),
    )
    yield Table(
        "sites",
        f"Final {metric} at each site",
        "Means over seeds, ± their 95% intervals.",
        [Column("Site", TEXT), *map(Column, group.rows)],
        [[words.site(site), *(group.estimate(name, at(site)) for name in group.rows)] for site in names],
        folded=True,
    )


def costs(group: Comparison) -> Table:
    measures: dict[Column, Measure] = {
        Column("Labels", WHOLE): lambda run: run.cycles[-1].labels,
        Column("Seconds", ",.1f"): lambda run: run.cost("seconds"),
        Column("Seconds in queries", ",.2f"): lambda run: sum(
            cycle.costs["query"].seconds for cycle in run.cycles if "query" in cycle.costs
        ),
        Column("MB to sites", ",.1f"): lambda run: run.cost("bytes_to_sites") / 1e6,
        Column("MB from sites", ",.1f"): lambda run: run.cost("bytes_from_sites") / 1e6,
    }
    reading = "For one trial. Times are by the clock, so they depend on what else the machine was doing."
    return Table("costs", "Time and traffic", reading, *_estimates(group, measures))


def settings(groups: list[Comparison]) -> Table:
    found = effects(groups)
    cases = [(group, name) for group in groups for name in group.rows]
    differences = [found.get((group.setting, name)) for group, name in cases]
    return Table(
        "varied",
        "Settings compared",
        f"Each strategy's final score, and its difference from the same strategy with {groups[0].setting}, "
        "paired by seed.",
        [Column("Setting", TEXT), STRATEGY, Column("Final"), *closing.difference_columns("Vs first setting")],
        [
            [group.setting, name, group.estimate(name), *closing.difference_cells(difference)]
            for (group, name), difference in zip(cases, differences, strict=True)
        ],
        tones={(r, 5): difference.sign for r, difference in enumerate(differences) if difference},
    )
