"""Running an experiment from Python."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from feal import engines
from feal.config import Experiment
from feal.progress import print_lines, silent
from feal.storage import records


@dataclass(frozen=True, eq=False)
class Result:
    out: Path
    """The run's folder."""
    metrics: pd.DataFrame
    """The rows of `metrics.csv`. `site` is "" for the pooled test set."""
    report: Path


def run(
    experiment: Experiment | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] = "runs/default",
    *,
    progress: bool = False,
) -> Result:
    """Run an experiment, or an experiment file, in the folder `out`. A run already begun there is resumed.

    Raises `InputError` for bad input, `WaitingForLabels` when annotators are needed, or else `FealError`.
    """
    from feal import report

    experiment = experiment.updated({}) if isinstance(experiment, Experiment) else Experiment.load(experiment)
    folder = records.RunFolder(Path(out).expanduser().absolute())
    engines.execute(experiment, folder.path, print_lines if progress else silent)
    rows = records.metric_rows(folder.run(), folder.cycles())
    return Result(folder.path, pd.DataFrame(rows, columns=records.METRIC_COLUMNS), report.write(folder.path))
