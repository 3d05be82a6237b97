"""What `flwr run` is given becomes an experiment."""

import re
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from feal.config import Experiment, presets
from feal.config.data import BUILT_IN
from feal.config.experiment import assigned
from feal.errors import InputError

SHORT_KEYS = {
    "strategy": "query.strategy",
    "seed": "seed",
    "cycles": "query.cycles",
    "budget": "query.budget",
    "num-server-rounds": "train.rounds",
    "local-epochs": "train.epochs",
    "batch-size": "train.batch_size",
    "learning-rate": "train.learning_rate",
    "fraction-train": "train.participation",
}
"""The setting that each key of `--run-config` stands for. Flower takes only those in pyproject.toml."""
DEFAULT_SUPERNODES = 2
_ASSIGNMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^;])+""")
"""`set` is divided at each semicolon that is not within quotes."""


def requested(config: Mapping[str, object]) -> tuple[Experiment, Path]:
    """Read the experiment and the run's folder from `--run-config`."""
    file, out = (str(config.get(key, "")) for key in ("experiment", "out"))
    path = presets.locate(Path(file), _base()) if file else None
    with chdir(_base()):
        experiment = Experiment.load(path, _settings(config))
    return experiment, _base() / Path(out or "runs/flower").expanduser()


def _settings(config: Mapping[str, object]) -> dict[str, Any]:
    words = [word for word in _ASSIGNMENT.findall(str(config.get("set", ""))) if word.strip()]
    settings = assigned(words, "set")
    for short, key in (SHORT_KEYS | {"data": "data.source"}).items():
        if (value := config.get(short, "")) == "":
            continue
        if settings.setdefault(key, value) != value:
            raise InputError(f"--run-config gives {key} twice, as {short} and within set. Keep one.")
    return settings


def with_sites(experiment: Experiment, out: Path, supernodes: int) -> Experiment:
    """Make a site of each SuperNode, unless the settings, the data or a stored run give the sites."""
    from feal import data
    from feal.storage.folders import RunFolder

    config = experiment.data
    if config.sites is not None:
        return experiment
    if RunFolder(out).run_file.is_file():
        sites = RunFolder(out).run().experiment.data.sites
        return experiment.updated({"data.sites": sites}) if sites else experiment
    if supernodes <= DEFAULT_SUPERNODES:
        return experiment
    if config.source not in BUILT_IN and config.site != "none" and "site" in data.load(config).table:
        return experiment
    return experiment.updated({"data.sites": supernodes})


def _base() -> Path:
    """A relative path starts from the checkout that feal runs from, if it does.

    Flower does not tell an app where `flwr run` was typed, and a SuperLink keeps its first working folder.
    """
    checkout = Path(__file__).resolve().parents[3]
    return checkout if (checkout / "pyproject.toml").is_file() else Path.cwd()
