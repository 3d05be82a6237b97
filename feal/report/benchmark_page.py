"""A benchmark's page has a chapter for each setting, and a closer look at one trial."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from feal.report import (
    across,
    canvas,
    charts,
    closing,
    detection,
    joining,
    paper,
    partition,
    run_page,
    status,
    verdict,
    words,
)
from feal.report import benchmark_tables as tables
from feal.report.benchmark_figures import Figures
from feal.report.canvas import Look
from feal.report.comparison import Comparison, comparisons
from feal.report.page import Chapter, Figure, Page, Topic
from feal.report.results import Benchmark, caveats_of

MOST_SITES = 8
MOST_PANELS = 12
DEALT = "Each seed dealt the samples to sites anew, so no site has a mean over the seeds."


def page(benchmark: Benchmark, budgets: str | None = None) -> Page:
    groups, runs, trials = comparisons(benchmark), benchmark.runs(), benchmark.record.trials
    # From the plan, so that a strategy keeps its colour whatever has finished and however it ranks.
    planned = benchmark.planned
    looks = {name: Look.number(i) for i, name in enumerate(n for n in planned if n != benchmark.control)}
    looks[benchmark.control] = canvas.BASELINE
    facts = [
        "Benchmark",
        words.count(len(planned), benchmark.noun, words.PLURALS[benchmark.noun]),
        words.count(len({trial.seed for trial in trials}), "seed"),
        f"{len(runs)} of {words.count(len(trials), 'trial')} finished",
    ]
    caveats = caveats_of(runs)
    if not groups:
        said, chapters = ["No trial has finished yet.", verdict.RESUME], []
    elif len(groups) == 1:
        said, chapters = verdict.of_comparison(groups[0]), [Chapter(_sections(groups[0], looks))]
        facts += filter(None, [groups[0].setting])
    else:
        said = [f"{len(groups)} settings, each with its own verdict.", *caveats]
        said += [f"{group.setting}: {verdict.of_comparison(group)[0]}" for group in groups]
        said += verdict.of_settings(groups)
        overview = Topic("Overview", [*across.tables(groups), tables.settings(groups)])
        chapters = [Chapter([run_page.qualified(overview, caveats)])]
        for number, group in enumerate(groups, 1):
            sections = [replace(s, prefix=f"setting-{number}-") for s in _sections(group, looks, fold=True)]
            chapters.append(Chapter(sections, group.setting, verdict.of_comparison(group)))
    if joinings := list(joining.found(benchmark)):
        said += [joined.sentence() for joined in joinings]
        blocks = [joined.table(number) for number, joined in enumerate(joinings, 1)]
        chapters.insert(0, Chapter([run_page.qualified(Topic("Joining", [*blocks]), caveats)]))
    if scored := [group for group in groups if group.finals]:
        table, curves = paper.results(benchmark, scored, budgets), _curves(scored, looks, len(groups))
        lead = Topic("For a paper", [table, *curves, *paper.win_matrix(benchmark, scored)])
        chapters.insert(0, Chapter([run_page.qualified(lead, caveats)]))
    provenance = run_page.provenance(benchmark.record.experiment, runs[0].record.versions if runs else {})
    provenance = replace(provenance, blocks=[*tables.methods(benchmark), *provenance.blocks])
    return Page(
        words.listed(dict.fromkeys(run.record.title for run in runs)) or benchmark.path.name,
        facts,
        [*verdict.mixture(benchmark), *said],
        verdict.shortfall(benchmark),
        _notes(benchmark),
        [*chapters, *(_closer_look(benchmark, group) for group in groups[:1]), Chapter([provenance])],
        paper.files(groups),
    )


def _curves(groups: list[Comparison], looks: Mapping[str, Look], settings: int) -> Iterator[Figure]:
    """Draw the learning curves of all settings in one figure. Those of a single setting lead its results."""
    if settings == 1:
        return
    shown = list(zip(paper.titles(groups), groups, strict=True))[:MOST_PANELS]
    panels = [(title, Figures(group, looks).learning_lines()) for title, group in shown]
    reading = "Means over seeds, with 95% bands."
    if any(Figures(group, looks).crowded for group in groups):
        reading = "Means over seeds, with 95% bands for the leader and the baseline."
    if len(groups) > MOST_PANELS:
        reading += (
            f" These are the first {MOST_PANELS} of {len(groups)} settings, and each has its figure below."
        )
    drawing = charts.side_by_side(panels) if len(panels) > 1 else panels[0][1].drawn()
    yield Figure("learning-curves", "Learning curves", reading, drawing)


def _notes(benchmark: Benchmark) -> list[str]:
    runs = benchmark.runs()
    said = ((*status.privacy(run), *run_page.absences(run), *run_page.notes(run)) for run in runs)
    counts = Counter(chain.from_iterable(said))
    return [note if n == len(runs) else f"{note} ({n} of {len(runs)} trials)" for note, n in counts.items()]


def _sections(group: Comparison, looks: Mapping[str, Look], fold: bool = False) -> list[Topic]:
    figures = Figures(group, looks)
    seed, example = min(group.runs[group.rows[0]].items())
    dealt = partition.figure(example, f"It is that of {group.rows[0]}, seed {seed}.")
    last = Topic("Labels and cost", [*dealt, *figures.acquired(), tables.costs(group)], folded=fold)
    if not group.finals:
        return [Topic("Results", [closing.strategies_table(group)]), last]
    results = figures.learning(), figures.differences(), *figures.precision()
    further = tables.budgets(group), *tables.areas(group), tables.metrics(group), *tables.classes(group)
    scored = [
        Topic("Results", [*results, closing.strategies_table(group), *further]),
        Topic("Uncertainty", [*detection.of_comparison(group)], folded=fold),
        Topic("Head to head", [*tables.wins(group)], folded=fold),
        Topic(f"Each {group.noun}'s curve", [*figures.one_by_one()], folded=True),
        replace(_sites(figures), folded=fold),
    ]
    return [*(run_page.qualified(section, group.caveats) for section in scored), last]


def _sites(figures: Figures) -> Topic:
    group = figures.group
    runs = [run for name in figures.foremost for run in group.runs[name].values()]
    tested = list(dict.fromkeys(site for run in runs for site in run.site_finals()))
    tested += filter(None, [group.example.held_out])
    if len(tested) < 2:
        return Topic("Sites", [])
    if group.dealt_anew:
        return Topic("Sites", [*tables.sites(group, tested)], DEALT)
    lead = [f"The curves are of {words.listed(figures.foremost)}."] if figures.crowded else []
    if len(tested) > MOST_SITES:
        lead.append(f"The first {MOST_SITES} of {len(tested)} sites have a figure, and all are in the table.")
    across, each = tables.sites(group, tested)
    return Topic("Sites", [across, *figures.sites(tested[:MOST_SITES]), each], " ".join(lead))


def _closer_look(benchmark: Benchmark, group: Comparison) -> Chapter:
    name = (group.rivals or group.rows)[0]
    seed, run = min(group.runs[name].items())
    folder = run.folder.path.relative_to(benchmark.path).as_posix()
    said = (
        ", ".join(filter(None, (name, f"seed {seed}", group.setting))),
        f"One trial is an illustration, not evidence. Its folder is {folder}, and feal report gives any "
        "trial's folder a page of its own.",
    )
    sections = [replace(section, prefix="trial-") for section in run_page.details(run)]
    return Chapter(sections, "A closer look at one trial", said)
