"""Running an experiment, or comparing strategies, from Python."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from feal import engines
from feal.api.result import Report, Result
from feal.api.session import Described, session
from feal.config.objects import Plugin
from feal.errors import InputError
from feal.progress import Event, Progress, print_lines, silent
from feal.storage import records, store


def run(
    experiment: Described = None,
    out: str | os.PathLike[str] = "runs/default",
    *,
    data: object = None,
    on_cycle: Callable[[pd.DataFrame], object] | None = None,
    progress: bool = False,
) -> Result:
    """Run an experiment, an experiment file or a preset in the folder `out`, or resume the run there.

    `data` takes the place of `data.source`: a path, a DataFrame, a pair `(x, y)`, a map-style torch or
    Hugging Face data set, or a dict of those by site. `on_cycle` gets each new cycle's rows of `metrics` once
    the cycle is saved; what it raises stops the run, which can be resumed.

    Raises `InputError` for bad input, `WaitingForLabels` when annotators are needed, or else `FealError`.
    """
    from feal import report

    if on_cycle is not None and not callable(on_cycle):
        raise InputError(f"on_cycle should be a function of one DataFrame, but is {on_cycle!r}.")
    folder = records.RunFolder(Path(out).expanduser().absolute())
    show = print_lines if progress else silent
    with session(experiment, data) as (settled, _):
        engines.execute(settled, folder.path, _calling(on_cycle, folder, show) if on_cycle else show)
    return Result(folder.path, _metrics(folder, folder.cycles()), Report(report.write(folder.path)))


def compare(
    experiment: Described = None,
    out: str | os.PathLike[str] = "runs/default-benchmark",
    *,
    data: object = None,
    strategies: str | Iterable[str | Plugin] = ("feal", "random"),
    seeds: int = 5,
    workers: int | None = 1,
    vary: Mapping[str, Iterable[Any]] | None = None,
    ceiling: bool = False,
    ray_address: str | None = None,
    progress: bool = False,
) -> Result:
    """Run each strategy with each of `seeds` seeds, as `feal benchmark` does, or add what `out` lacks.

    A strategy is a name, `file.py:function` or a function, and `data` is as for `run`. Several `workers`
    run on Ray, and None takes as many as fit. `vary` repeats everything for each value, as in
    `{"query.budget": [10, 20]}`, and `ceiling` also trains on all labels.

    If trials fail, the others are finished and reported before `FealError` is raised.
    """
    from feal import benchmark, report
    from feal.benchmark import results, words

    folder = Path(out).expanduser().absolute()
    with session(experiment, data) as (settled, references):
        plan = benchmark.Plan.parse(settled, strategies, seeds, words.as_words(vary or {}), ceiling)
        references += [contender.strategy for contender in plan.contenders]
        references += [value for values in plan.vary.values() for value in values]
        resources = benchmark.Resources(workers, ray_address)
        outcome = benchmark.run(plan, folder, resources, print_lines if progress else silent)
        page = report.write(folder)
        outcome.raise_failures()
    header, rows = results.tables(folder, results.finished(folder), list(plan.vary))["metrics"]
    return Result(folder, pd.DataFrame(rows, columns=header), Report(page))


def _metrics(folder: records.RunFolder, cycles: list[records.CycleRecord]) -> pd.DataFrame:
    return pd.DataFrame(records.metric_rows(folder.run(), cycles), columns=records.METRIC_COLUMNS)


def _calling(
    on_cycle: Callable[[pd.DataFrame], object], folder: records.RunFolder, show: Progress
) -> Progress:
    def progress(event: Event) -> None:
        show(event)
        if event.finished:
            file = folder.cycle_file(event.finished)
            on_cycle(_metrics(folder, [records.parse(records.CycleRecord, store.read_json(file), file)]))

    return progress
