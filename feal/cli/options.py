"""The arguments and options that several commands share, and the experiment that they describe."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from feal.config import Experiment, parsing

File = Annotated[Path | None, Argument(metavar="[EXPERIMENT.toml|PRESET]")]
Data = Annotated[str | None, Option(metavar="PATH", help="A file, a folder or a built-in name.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where results go. What is begun there is resumed.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Folder = Annotated[Path, Argument(metavar="DIR")]


def experiment_from(file: Path | None, words: list[str] | None, **flags: str | None) -> Experiment:
    settings: dict[str, Any] = {}
    for word in words or ():
        key, value = parsing.split_assignment(word, "--set")
        settings[key] = parsing.parse_value(value)
    keys = {"data": "data.source", "engine": "engine"}
    return Experiment.load(file, settings | {keys[flag]: v for flag, v in flags.items() if v is not None})
