"""A run's page shows its learning, classes, mistakes, uncertainty, last query, cost and settings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from feal.config import Experiment, parsing
from feal.maths.arrays import Array
from feal.report import canvas, charts, closing, diagnostics, partition, samples, verdict, words
from feal.report.canvas import Look
from feal.report.charts import Lines, Trace
from feal.report.page import Chapter, Figure, Page, Topic
from feal.report.results import PRECISION, Run
from feal.report.table import TEXT, WHOLE, Heading, Table, Value
from feal.storage.records import strategy_label
from feal.targets import score_kind


def page(run: Run) -> Page:
    sections = []
    if run.cycles:
        sites = Topic("The sites' data", [*partition.figure(run)])
        sections = [qualified(_learning(run), run.caveats), sites, *details(run), _costs(run)]
    chapter = Chapter([*sections, provenance(run.record.experiment, run.record.versions)])
    return Page(run.record.title, _facts(run), verdict.of_run(run), absences(run), notes(run), [chapter])


def qualified(section: Topic, caveats: Sequence[str]) -> Topic:
    """Put the caveats beside each table and figure of a topic that shows scores."""
    blocks = [
        replace(block, caveats=[*caveats, *block.caveats])
        if isinstance(block, Table)
        else replace(block, reading=" ".join([block.reading, *caveats]))
        for block in section.blocks
    ]
    return replace(section, blocks=blocks)


def _facts(run: Run) -> list[str]:
    experiment = run.record.experiment
    return [
        "Run",
        f"strategy {strategy_label(experiment.query.strategy)}",
        f"seed {experiment.seed}",
        words.count(len(run.record.sites), "site"),
        words.count(len(run.record.agreed.classes), "class", "classes"),
        words.count(len(run.cycles), "cycle"),
        f"{experiment.model.head} head",
    ]


def notes(run: Run) -> list[str]:
    changes = (f"From cycle {change.cycle}: {change.text}" for change in run.record.changes)
    noted = (note for cycle in run.cycles for note in cycle.notes)
    return list(dict.fromkeys([*run.record.warnings, *changes, *noted]))


def absences(run: Run) -> list[str]:
    missed: dict[str, list[str]] = {}
    for cycle in run.cycles:
        for site, steps in cycle.absent.items():
            missed.setdefault(site, []).extend(steps)
    return [f"Site '{site}' was absent from {words.listed(steps, 4)}." for site, steps in missed.items()]


def details(run: Run) -> list[Topic]:
    """Make the topics that a benchmark also shows, for one of its trials."""
    pictures = [samples.outlines(run)] if run.target.per_pixel else []
    scored = _classes(run), diagnostics.mistakes(run), diagnostics.confidence(run)
    return [*pictures, *(qualified(section, run.caveats) for section in scored), samples.last_query(run)]


def _learning(run: Run) -> Topic:
    names = closing.metric_names(run)
    lower = closing.lower_is_better(map(score_kind, names))
    cycles = Table(
        "cycles",
        "Pooled scores in each cycle",
        f"The numbers behind the learning curve, with the other metrics. {lower}".strip(),
        [*(Heading(t, WHOLE) for t in ("Cycle", "Labels", "Rounds")), *map(closing.metric_column, names)],
        [[c.cycle, c.labels, c.rounds, *map(run.scores(cycle=c.cycle).get, names)] for c in run.cycles],
        folded=True,
    )
    return Topic(
        "Learning", [*_curves(run), closing.sites_table(run), *_intervals(run), cycles, *_decisions(run)]
    )


def _decisions(run: Run) -> Iterator[Table]:
    rows: list[list[Value]] = [
        [
            cycle.cycle,
            d.setting + f" at {words.site(d.site)}" * bool(d.site),
            parsing.shown(d.choice),
            d.reason,
        ]
        for cycle in run.cycles
        for d in cycle.decisions
    ]
    if rows:
        columns = [Heading("Cycle", WHOLE), *(Heading(t, TEXT) for t in ("Setting", "Choice", "Evidence"))]
        reading = "These settings were chosen anew in each cycle, from the training labels alone."
        yield Table("decisions", "What the labels decided", reading, columns, rows)


def _intervals(run: Run) -> Iterator[Table]:
    if not (names := list(run.intervals())):
        return
    columns = [Heading("Cycle", WHOLE), Heading("Labels", WHOLE)]
    columns += [Heading(score_kind(name).title + end) for name in names for end in ("", " low", " high")]
    rows: list[list[Value]] = [[cycle.cycle, cycle.labels] for cycle in run.cycles]
    for cycle, row in enumerate(rows, 1):
        for name in names:
            row += [run.scores(cycle=cycle).get(name), *run.intervals(cycle).get(name, (None, None))]
    reading = "The pooled scores after each cycle, with the ends of their 95% intervals."
    yield Table("intervals", "Intervals", reading, columns, rows, folded=True, caveats=run.interval_caveats)


def _pooled_curve(run: Run, name: str, title: str) -> Figure:
    cycles = [cycle.cycle for cycle in run.cycles if run.score(cycle=cycle.cycle) is not None]
    ends = np.array([run.intervals(cycle).get(run.metric.name, (np.nan, np.nan)) for cycle in cycles]).T
    band = None if np.isnan(ends).all() else ends
    series = [Trace("without ω", diagnostics.variant_look(run, False), *run.curve(plain=True))]
    series += [Trace("with ω", diagnostics.variant_look(run, True), *run.curve())] * run.calibrated
    series[-1] = series[-1]._replace(band=band)
    reading = [f"{run.metric.title} on all sites' test sets together, after each cycle."]
    if band is None:
        reading.append("It has no interval, and small steps up or down may be chance.")
    else:
        reading += ["The band is each cycle's 95% interval.", *run.interval_caveats]
    drawing = Lines(series, "Labels, all sites", f"Pooled {run.metric.title}").drawn()
    return Figure(name, title, " ".join(reading), drawing)


def _curves(run: Run) -> Iterator[Figure]:
    metric = run.metric.title
    if not len(run.curve().labels):
        return
    yield _pooled_curve(run, "learning-curve", "Learning curve")
    if run.metric.name not in run.intervals() and "uar" in run.intervals():
        yield _pooled_curve(run.about("uar"), "uar-curve", "Learning curve of UAR")
    if run.metric.name != PRECISION and len((curve := run.about(PRECISION).curve()).labels):
        lines = Lines([Trace("", Look(canvas.BLUE), *curve)], "Labels, all sites", "Query precision")
        yield Figure("query-precision", "Query precision", words.PRECISION, lines.drawn())
    curves = {site: curve for site in run.record.sites if len((curve := run.curve(site)).labels)}
    if len(curves) < 2:
        return
    ranked = sorted(curves, key=lambda site: run.metric.direction * curves[site].scores[-1])
    named = list(curves) if len(curves) <= len(canvas.COLOURS) else [ranked[-1], ranked[0]]
    faint = Look(canvas.FAINT, "" if len(run.cycles) > 1 else ".")
    series = [Trace("", faint, *curve) for site, curve in curves.items() if site not in named]
    series += [Trace(words.site(site), Look.number(i), *curves[site]) for i, site in enumerate(named)]
    yield Figure(
        "site-curves",
        "Each site's curve",
        "The same global model on each site's own test set. A site that stays low is one that the federation "
        f"serves badly.{'' if len(named) == len(curves) else ' The best and the worst are named.'}",
        Lines(series, "Labels, all sites", metric).drawn(),
    )


def _classes(run: Run) -> Topic:
    classes, acquired, last = run.record.agreed.classes, run.acquired(), run.cycles[-1]
    whole, unit = not run.target.per_pixel, run.target.counted
    shown = acquired if whole else 100 * acquired / np.maximum(acquired.sum(axis=2, keepdims=True), 1)
    grid, sites = shown.reshape(-1, len(classes)).T, list(map(words.site, run.record.sites))
    across = "Site, with its cycles in order"
    reading = (
        f"The {'number' if whole else 'percentage'} of {unit} of each class that a cycle added; "
        "darker is more. A site's first cycle is drawn at random, and the strategy chose the rest."
    )
    if run.secure:
        sites, across = [str(cycle.cycle) for cycle in run.cycles], "Cycle"
        reading += " Under secure aggregation, the server has these counts only for all sites together."
    drawing = charts.shades(grid, classes, sites, across, "Class", ".0f")
    blocks = [Figure("acquired-classes", "Classes acquired", reading, drawing)]
    columns = [Heading("Class", TEXT), Heading("Labels" if whole else f"Labelled {unit}", WHOLE)]
    cells: list[list[Value]] = [list(classes), acquired.sum(axis=(0, 1)).tolist()]
    if variants := diagnostics.variants(run):
        tested = np.array(variants[-1][2].recall[1])
        divisor = np.where(tested > 0, tested, np.nan)
        recalls = [(name, look, np.array(d.recall[0]) / divisor) for name, look, d in variants]
        reading = "The share of each class's test samples that the last model gets right."
        blocks.append(Figure("recall", "Recall", reading, charts.dots(classes, recalls, "Recall", "Class")))
        columns += [Heading("Test", WHOLE), Heading("Recall")]
        cells += [tested.tolist(), [None if np.isnan(r) else r for r in recalls[-1][2].tolist()]]
    for metric in run.target.class_scores:
        values: list[Value] = [run.scores().get(f"{metric}_{name}") for name in classes]
        if (column := closing.metric_column(metric)) not in columns and values.count(None) < len(values):
            columns.append(column)
            cells.append(values)
    if last.omega:
        columns.append(Heading("ω", ".2f"))
        cells.append(list(last.omega))
    reading = "All sites together, in the last cycle. A score from a few test samples is rough."
    rows = list(zip(*cells, strict=True))
    return Topic("Classes", [*blocks, Table("classes", "Each class", reading, columns, rows, folded=True)])


def _costs(run: Run) -> Topic:
    phases: dict[str, Array] = {}
    for cycle in run.cycles:
        for phase, c in cycle.costs.items():
            spent = np.array([c.seconds, c.exchanges, c.bytes_to_sites / 1e6, c.bytes_from_sites / 1e6])
            phases[phase] = phases.get(phase, 0) + spent
    learning = [spent for phase, spent in phases.items() if phase != "evaluate"]
    totals = {"total without evaluation": learning, "total": list(phases.values())}
    table = Table(
        "costs",
        "Time and traffic",
        "Over all cycles. An exchange is one request to the sites. Traffic counts content, not framing.",
        [
            *(Heading("Phase", TEXT), Heading("Seconds", ",.1f"), Heading("Exchanges", WHOLE)),
            *(Heading("MB to sites", ",.2f"), Heading("MB from sites", ",.2f")),
        ],
        [[phase, *spent.tolist()] for phase, spent in phases.items()],
        [[name, *np.sum(spent, axis=0).tolist()] for name, spent in totals.items() if spent],
    )
    return Topic("Cost", [table] if phases else [])


def provenance(experiment: Experiment, versions: Mapping[str, str]) -> Topic:
    defaults = dict(parsing.flatten(Experiment().model_dump(mode="json")))
    settings = dict(parsing.flatten(experiment.model_dump(mode="json")))
    rows = [
        [key, json.dumps(value, ensure_ascii=False), "" if defaults.get(key) == value else "changed"]
        for key, value in settings.items()
    ]
    table = Table(
        "settings",
        "Settings",
        "The whole experiment, with what differs from the defaults first.",
        [Heading("Key", TEXT), Heading("Value", TEXT), Heading("Default", TEXT)],
        sorted(rows, key=lambda row: not row[2]),
        folded=True,
    )
    return Topic("Experiment", [table], ", ".join(f"{name} {number}" for name, number in versions.items()))
