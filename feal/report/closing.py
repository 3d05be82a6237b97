"""The tables that lead a report, and the text that ends a command."""

import textwrap

from feal.report import verdict, words
from feal.report.comparison import REFERENCE, Comparison, area, comparisons
from feal.report.results import Benchmark, Run
from feal.report.statistics import Difference
from feal.report.table import P_VALUE, SIGNED, TEXT, WHOLE, Column, Table, Value
from feal.storage.records import CEILING

OUTCOMES = ("cannot tell", "better", "worse")
WIDTH = 100


def metric_names(run: Run) -> list[str]:
    """The headline first. A lone foreground class's own scores would repeat their mean."""
    lone = run.segments and len(run.record.agreed.classes) == 2
    names = [name for name in run.scores() if not (lone and name.startswith(("dice_", "hd95_")))]
    return sorted(names, key=lambda name: name != run.headline)


def metric_column(name: str) -> Column:
    return Column(words.metric(name), ".1f" if name.startswith("hd95") else ".3f")


def sites_table(run: Run) -> Table:
    names, last = metric_names(run), run.cycles[-1]
    labels = {site: holdings.labels for site, holdings in last.holdings.items()}
    rows: list[list[Value]] = [
        [words.site(site), labels.get(site, 0), record.test, *map(run.scores(site).get, names)]
        for site, record in run.record.sites.items()
    ]
    tested = sum(run.record.sites[site].test for site in run.site_finals())
    totals: list[list[Value]] = [["pooled", last.labels, tested, *map(run.scores().get, names)]]
    if run.calibrated:
        totals.append(["pooled, without ω", last.labels, tested, *map(run.scores(plain=True).get, names)])
    meaning = (
        "Dice is the overlap with the true mask, from 0 to 1. HD95 is the distance between outlines in "
        "pixels, so lower is better."
        if run.segments
        else "UAR is the mean recall of the classes in that test set. ECE is the gap between confidence and "
        "accuracy, so lower is better."
    )
    return Table(
        "sites",
        "Scores at each site",
        f"The last global model{', calibrated,' if run.calibrated else ''} on each test set. {meaning}",
        [Column("Site", TEXT), Column("Labels", WHOLE), Column("Test", WHOLE), *map(metric_column, names)],
        rows,
        totals,
    )


def difference_columns(title: str) -> list[Column]:
    return [Column(title, SIGNED), Column("p (Holm)", P_VALUE), Column("Outcome", TEXT)]


def difference_cells(difference: Difference | None) -> list[Value]:
    if difference is None:
        return [None, None, None]
    return [difference.estimate, difference.p, OUTCOMES[difference.sign]]


def strategies_table(group: Comparison) -> Table:
    metric, gains = words.metric(group.example.headline), group.gains()
    columns = [Column("Strategy", TEXT), Column("Seeds", WHOLE), Column(f"Final {metric}"), Column("Area")]
    reading = "Means over seeds, ± their 95% intervals. Area is the mean height of the learning curve."
    rows: dict[str, list[Value]] = {
        name: [
            name,
            len(group.runs[name]),
            group.estimate(name),
            None if name == CEILING else group.estimate(name, area),
        ]
        for name in group.rows
    }
    if gains:
        columns += [*difference_columns("Final vs random"), Column("Labels to match", WHOLE)]
        reading += (
            " Differences are paired by seed, and count as real where p is under 0.05. Labels to match is "
            "where the mean curve first reaches random's final score; it has no test."
        )
        for name, row in rows.items():
            needed = group.labels_to_reach(name) if name in gains or name == REFERENCE else None
            row += [
                *difference_cells(gains.get(name)),
                "not reached" if needed is None and name in gains else needed,
            ]
    ceiling = [rows.pop(CEILING)] if CEILING in rows else []
    tones = {(r, 6): gains[name].sign for r, name in enumerate(rows) if name in gains}
    return Table("strategies", "Strategies", reading, columns, list(rows.values()), ceiling, tones)


def _lines(sentences: list[str]) -> str:
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(words.printable(sentence)) for sentence in sentences)


def text(results: Run | Benchmark) -> str:
    if isinstance(results, Run):
        table = [sites_table(results).text()] if results.cycles else []
        return "\n\n".join([*table, _lines(verdict.of_run(results))])
    groups = comparisons(results)
    parts = [_lines(verdict.mixture(results))] if groups else ["No trial has finished yet."]
    for group in groups:
        heading = f"[{words.printable(group.setting)}]\n" if group.setting else ""
        parts += [heading + _lines(verdict.of_comparison(group)), strategies_table(group).text()]
    if len(groups) > 1:
        parts.append(_lines(verdict.of_settings(groups)))
    parts.append(_lines(verdict.shortfall(results)))
    return "\n\n".join(filter(None, parts))
