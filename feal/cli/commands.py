"""`app` has every command. Those that run experiments are defined here."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from feal.cli import caches, centres, display, inspection, models, studies
from feal.cli.options import Control, Data, File, Folder, Metric, Out, Settings, experiment_from, given
from feal.config import Experiment
from feal.config import presets as shipped
from feal.progress import Event

METHODS_ASIDE = (
    "This runs the file's own settings, and leaves its methods aside. --method NAME runs one of them, and "
    "feal benchmark compares them."
)

app = typer.Typer(
    help="Federated evidential active learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"feal {metadata.version('feal')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _folder(out: Path | None, file: Path | None, experiment: Experiment, suffix: str = "") -> Path:
    """Unless it is given, the folder lies under `runs/`, and is named after the experiment and the data."""
    from feal.storage import store

    source = Path(experiment.data.source).stem
    name = source if file is None else file.stem if source in file.stem else f"{file.stem}-{source}"
    return (out or Path("runs") / store.folder_name(name + suffix)).expanduser().absolute()


@app.command()
def run(
    file: File = None,
    data: Data = None,
    out: Out = None,
    engine: Annotated[str | None, Option(metavar="local|flower", help="In this process, or on Ray.")] = None,
    method: Annotated[str | None, Option(metavar="NAME", help="One of the file's `[methods]`.")] = None,
    settings: Settings = None,
) -> None:
    """Run an experiment file, a preset or the defaults, and write its metrics, labels, model and report."""
    from feal import engines

    experiment = experiment_from(file, settings, data=data, engine=engine)
    out = _folder(out, file, experiment, f"-{method}" if method else "")
    if method is not None:
        from feal.benchmark.plan import experiment_of

        overrides, shared = experiment.method(method), experiment.updated({"methods": {}}).accepted()
        experiment = experiment_of(shared, overrides, given(settings, engine=engine))
    with display.watching() as progress:
        if experiment.methods:
            progress(Event(text=METHODS_ASIDE))
        engines.execute(experiment, out, progress)
    print(engines.conclude(out))


@app.command()
def benchmark(
    file: File = None,
    data: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="A file, a folder or a built-in name. Repeat for several."),
    ] = None,
    out: Out = None,
    strategies: Annotated[
        str | None,
        Option(metavar="A,B", help="Names, or file.py:function. Without any methods: feal,random."),
    ] = None,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Of the file's `[methods]`. Without --strategies: all.")
    ] = None,
    control: Control = None,
    metric: Metric = None,
    seeds: Annotated[int, Option(metavar="N", help="Runs the seeds from `seed` to `seed` + N - 1.")] = 5,
    vary: Annotated[list[str] | None, Option(metavar="KEY=V1,V2", help="Repeat all for each value.")] = None,
    ceiling: Annotated[bool, Option("--ceiling", help="Also train on all labels.")] = False,
    workers: Annotated[int | None, Option(metavar="N", help="Trials at a time.")] = None,
    ray_address: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Ray cluster.")] = None,
    cpus_per_trial: Annotated[float | None, Option(metavar="N", help="Defaults to `threads`.")] = None,
    gpus_per_trial: Annotated[float | None, Option(metavar="SHARE", help="Such as 0.25.")] = None,
    settings: Settings = None,
) -> None:
    """Compare strategies or whole methods over several seeds, and say which differences are real."""
    from feal import benchmark, engines

    data = data or []
    experiment = experiment_from(file, settings, data=data[0] if data else None)
    others = "".join(f"-{Path(source).stem}" for source in data[1:])
    out = _folder(out, file, experiment, f"{others}-benchmark")
    plan = benchmark.Plan.parse(
        experiment,
        strategies,
        seeds,
        vary or [],
        ceiling,
        methods=methods,
        data=data,
        control=control,
        metric=metric,
    )
    resources = benchmark.Resources(workers, ray_address, cpus_per_trial, gpus_per_trial)
    with display.watching() as progress:
        outcome = benchmark.run(plan, out, resources, progress)
    if outcome.done:
        print(engines.conclude(out))
    outcome.raise_failures()


app.command()(inspection.inspect)


@app.command()
def report(
    folder: Folder,
    control: Control = None,
    metric: Metric = None,
    budgets: Annotated[
        str | None,
        Option(metavar="A,B", help="The columns of a benchmark's tables/results, as in 10%,20% or 200,400."),
    ] = None,
    no_samples: Annotated[
        bool, Option("--no-samples", help="Leave out all that shows or names a sample.")
    ] = False,
) -> None:
    """Write the report of a run or a benchmark again."""
    from feal import engines

    print(engines.conclude(folder.absolute(), metric, control, samples=not no_samples, budgets=budgets))


for command in studies.annotate, studies.status, studies.erase, models.predict, models.export:
    app.command()(command)


@app.command()
def presets(name: Annotated[str | None, Argument(metavar="[NAME]")] = None) -> None:
    """List the experiments that ship with feal, or print one to edit."""
    if name is None:
        display.table(("Name", "For"), ((known, shipped.summary(known)) for known in shipped.files()))
    else:
        sys.stdout.buffer.write(shipped.file(name).read_bytes())  # TOML is UTF-8, whatever the terminal is.


@app.command()
def strategies() -> None:
    """List the query strategies, with what each needs and its paper."""
    from feal import query

    def options(defaults: dict[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(value)}" for key, value in defaults.items())

    rows = ((s.name, s.summary, s.needs, options(s.defaults), s.paper) for s in query.available())
    display.table(("Name", "Chooses", "Needs", "Options", "Paper"), rows, lines=True)


app.command()(caches.cache)
app.add_typer(centres.app, name="centre")
