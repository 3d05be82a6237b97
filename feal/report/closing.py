"""These tables lead a report's page, and close a command's output."""

from collections.abc import Iterable

from feal.metrics import ScoreKind
from feal.report import status, words
from feal.report.comparison import Comparison, area
from feal.report.results import PRECISION, Run
from feal.report.statistics import POWER, Difference
from feal.report.table import P_VALUE, SIGNED, TEXT, WHOLE, Heading, Table, Value
from feal.storage.records import CEILING
from feal.targets import score_kind

DETECTION = "auroc", "aupr", "fpr95"
OUTCOMES = ("cannot tell", "better", "worse")


def metric_names(run: Run) -> list[str]:
    """List the headline first, and leave out the scores of single classes that have a separate table."""
    classes = run.record.agreed.classes
    apart = {f"{kind}_{name}" for kind in run.target.class_scores for name in classes}
    inline = len(classes) in run.target.inline
    names = [name for name in run.scores() if inline or name == run.metric.name or name not in apart]
    return sorted(names, key=lambda name: name != run.metric.name)


def metric_column(name: str) -> Heading:
    metric = score_kind(name)
    return Heading(metric.title, metric.style)


def lower_is_better(kinds: Iterable[ScoreKind]) -> str:
    titles = dict.fromkeys(kind.title for kind in kinds if kind.direction < 0)
    return f"Lower is better for {words.listed(titles)}." if titles else ""


def name_column(group: Comparison) -> Heading:
    return Heading(group.noun.capitalize(), TEXT)


def sites_table(run: Run) -> Table:
    names, last = [name for name in metric_names(run) if not _is_detail(run, name)], run.cycles[-1]
    rows: list[list[Value]] = [
        [words.site(site), run.paid(site), run.tested(site), *map(run.scores(site).get, names)]
        for site in run.record.sites
    ]
    apart = [rows.pop(list(run.record.sites).index(run.held_out))] if run.held_out else []
    tested = run.pooled_tested
    totals: list[list[Value]] = [["pooled", last.labels, tested, *map(run.scores().get, names)]]
    if run.calibrated:
        totals.append(["pooled, without ω", last.labels, tested, *map(run.scores(plain=True).get, names)])
    totals += [[f"{site}, held out", *rest] for site, *rest in apart]
    return Table(
        "sites",
        "Scores at each site",
        f"The last model{', calibrated,' if run.calibrated else ''} on each test set. {run.target.meaning}",
        [Heading("Site", TEXT), Heading("Labels", WHOLE), Heading("Test", WHOLE), *map(metric_column, names)],
        rows,
        totals,
        caveats=[*status.privacy(run), *run.binning(names)],
    )


def _is_detail(run: Run, name: str) -> bool:
    """Detection has a table of its own. That of the sites has room only for each unfamiliar set's AUROC."""
    kind, _, subject = name.partition("_")
    shown = run.metric.name, *(f"auroc_{each}" for each in run.record.experiment.data.unfamiliar)
    return kind in DETECTION and f"fpr95_{subject}" in run.scores() and name not in shown


def difference_columns(title: str) -> list[Heading]:
    return [Heading(title, SIGNED), Heading("p (Holm)", P_VALUE), Heading("Outcome", TEXT)]


def difference_cells(difference: Difference | None) -> list[Value]:
    if difference is None:
        return [None, None, None]
    return [difference.estimate, difference.p, OUTCOMES[difference.sign]]


def strategies_table(group: Comparison, brief: bool = False) -> Table:
    """The `brief` table is for a terminal."""
    metric, gains, control = group.metric.title, group.gains(), group.control
    columns = [name_column(group), Heading("Seeds", WHOLE), Heading(f"Final {metric}"), Heading("Area")]
    reading = "Means over seeds, ± their 95% intervals. Area is the mean height of the learning curve."
    rows: dict[str, list[Value]] = {}
    for name in group.rows:
        height = None if name == CEILING else group.estimate(name, area)
        rows[name] = [name, len(group.runs[name]), group.estimate(name), height]
    if gains:
        columns += [*difference_columns(f"Final vs {control}"), Heading("Labels to match", WHOLE)]
        reading += (
            " Differences are paired by seed, and count as real where p is under 0.05. Labels to match is "
            f"where the mean curve first reaches {control}'s final score; it has no test."
        )
        for name, row in rows.items():
            needed = group.labels_to_reach(name) if name in gains or name == control else None
            row += difference_cells(gains.get(name))
            row.append("not reached" if needed is None and name in gains else needed)
    wanted = {name: words.seeds(n) for name, gain in gains.items() if (n := gain.seeds_needed) is not None}
    if wanted and not brief:
        columns.append(Heading("Seeds to tell"))
        reading += f" Seeds to tell is how many would show a difference as measured, with {POWER:.0%} power."
        for name, row in rows.items():
            row.append(wanted.get(name))
    if group.metric.name != PRECISION and any(run.pooled(PRECISION) is not None for run in group.trials):
        columns.append(metric_column(PRECISION))
        reading += " Query precision is the share of the queried samples that were of a known class."
        for name, row in rows.items():
            row.append(group.estimate(name, lambda run: run.pooled(PRECISION)))
    ceiling = [rows.pop(CEILING)] if CEILING in rows else []
    tones = {(r, 6): gains[name].sign for r, name in enumerate(rows) if name in gains}
    return Table(
        "strategies", group.nouns.capitalize(), reading, columns, list(rows.values()), ceiling, tones
    )
