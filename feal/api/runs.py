"""These functions run an experiment, or compare strategies, from Python."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from feal import engines
from feal.api.result import Report, Result
from feal.api.session import DataWarnings, Described, session
from feal.config import parsing
from feal.config.objects import Plugin
from feal.errors import InputError, WaitingForLabels
from feal.progress import Event, Progress, print_lines, silent
from feal.storage import records
from feal.storage.folders import RunFolder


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
    Hugging Face data set, a dict of those by site or split, or a `FederatedDataset` or partitioner of Flower
    Datasets. `on_cycle` gets each new cycle's rows of `metrics` once the cycle is saved; what it raises stops
    the run, which can be resumed.

    The data's warnings are raised as `UserWarning`, and kept in the result's `warnings`.

    Raises `InputError` for bad input, `WaitingForLabels` when annotators are needed, or else `FealError`.
    """
    from feal import report

    if on_cycle is not None and not callable(on_cycle):
        raise InputError(f"on_cycle should be a function of one DataFrame, but is {on_cycle!r}.")
    folder = RunFolder(Path(out).expanduser().absolute())
    show = DataWarnings(print_lines if progress else silent)
    with session(experiment, data, folder.path) as (settled, _):
        try:
            engines.execute(settled, folder.path, _calling(on_cycle, folder, show) if on_cycle else show)
        except WaitingForLabels:
            show.add_stored([folder.run()])
            raise
    page = Report(report.write(folder.path))
    show.add_stored([folder.run()])
    return Result(folder.path, _metrics(folder, folder.cycles()), page, show.raised)


def compare(
    experiment: Described = None,
    out: str | os.PathLike[str] = "runs/default-benchmark",
    *,
    data: object = None,
    strategies: str | Iterable[str | Plugin] | None = None,
    methods: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    control: str | None = None,
    metric: str | None = None,
    seeds: int = 5,
    workers: int | None = 1,
    vary: Mapping[str, Iterable[Any]] | None = None,
    ceiling: bool = False,
    ray_address: str | None = None,
    progress: bool = False,
) -> Result:
    """Run each strategy or method with `seeds` seeds, as `feal benchmark` does, or add what `out` lacks.

    A strategy is a name, `file.py:function` or a function. `methods` are names from the experiment, or
    a dict such as `{"softmax": {"model.head": "softmax", "query.strategy": "entropy"}}`. With neither, all of
    the experiment's methods are compared, or else feal and random. The others are tested against `control`,
    on `metric`.

    `data` is as for `run`, or a list of paths for several data sets. Several `workers` run on Ray, and None
    takes as many as fit. `vary` repeats everything for each value, as in `{"query.budget": [10, 20]}`, and
    `ceiling` also trains on all labels.

    If trials fail, the others are finished and reported before `FealError` is raised.
    """
    from feal import benchmark, report
    from feal.benchmark import arguments, results

    folder = Path(out).expanduser().absolute()
    sources, show = _paths(data), DataWarnings(print_lines if progress else silent)
    with session(experiment, sources[0] if sources else data, folder) as (settled, references):
        plan = benchmark.Plan.parse(
            settled,
            strategies,
            seeds,
            arguments.as_words(vary or {}),
            ceiling,
            methods=methods,
            data=sources,
            control=control,
            metric=metric,
        )
        references += [name for contender in plan.contenders for name in contender.references()]
        references += [value for values in plan.vary.values() for value in values]
        resources = benchmark.Resources(workers, ray_address)
        outcome = benchmark.run(plan, folder, resources, show)
        page, trials = report.write(folder), results.finished(folder)
        show.add_stored(RunFolder(folder / trial.folder).run() for trial in trials)
        outcome.raise_failures()
    header, rows = results.tables(folder, trials, list(plan.vary))["metrics"]
    return Result(folder, pd.DataFrame(rows, columns=header), Report(page), show.raised)


def _paths(data: object) -> list[str]:
    """Give the data's paths, if it is a list of them."""
    if isinstance(data, list) and all(isinstance(item, str | os.PathLike) for item in data):
        return list(map(parsing.path_text, data))
    return []


def _metrics(folder: RunFolder, cycles: list[records.CycleRecord]) -> pd.DataFrame:
    return pd.DataFrame(records.metric_rows(folder.run(), cycles), columns=records.METRIC_COLUMNS)


def _calling(on_cycle: Callable[[pd.DataFrame], object], folder: RunFolder, show: Progress) -> Progress:
    def progress(event: Event) -> None:
        show(event)
        if event.finished:
            on_cycle(_metrics(folder, [folder.cycle(event.finished)]))

    return progress
