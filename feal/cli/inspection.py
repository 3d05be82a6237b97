"""`feal inspect` shows how data is read."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feal.cli import display
from feal.cli.options import Settings, experiment_from
from feal.config import presets


def inspect(
    path: Annotated[str, Argument(metavar="PATH")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    sheet: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw a few samples of each class, with masks outlined.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Show how data, a built-in name or an experiment file's data is read, and what looks wrong."""
    from feal import data

    is_experiment = path in presets.files() or path.lower().endswith(".toml")
    experiment = (
        experiment_from(Path(path), settings) if is_experiment else experiment_from(None, settings, data=path)
    )
    dataset = data.load_study(
        experiment.data, lambda read: data.federate(read, experiment.data, experiment.seed)
    )
    if experiment.unchecked - {"data.source"}:  # The rules import torch, which takes seconds.
        from feal.assembly.idle import Facts, refuse_idle

        refuse_idle(experiment, Facts(dataset=dataset), "data.")
    found = data.describe(dataset, experiment.data, experiment.seed)
    if sheet:
        data.draw_sheet(dataset, sheet)
    if as_json:
        print(json.dumps(found | {"reading": dataset.reading}, indent=2, ensure_ascii=False))
        return
    print(f"{dataset.title}: {found['task']}, {found['samples']} samples, {len(found['classes'])} classes")
    if dataset.unknown:
        print(f"In the pools, but not learnt: {', '.join(dataset.unknown)}")
    print(f"{dataset.reading}\n")
    rows = []
    for name, site in found["sites"].items():
        classes = ", ".join(f"{label}: {count}" for label, count in site["classes"].items())
        rows.append((name, site["samples"], site["pool"], site["test"], classes))
    display.table(("Site", "Samples", "Pool", "Test", "Classes"), rows)
    for warning in found["warnings"]:
        print(f"\nWarning: {warning}")
