"""Several commands share these options, which together describe an experiment."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from feal.config import Experiment, parsing

File = Annotated[Path | None, Argument(metavar="[EXPERIMENT.toml|PRESET]")]
Data = Annotated[str | None, Option(metavar="PATH", help="A file, a folder or a built-in name.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where results go. What is begun there is resumed.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one setting. `KEY=` restores its default."),
]
Folder = Annotated[Path, Argument(metavar="DIR")]
Control = Annotated[
    str | None, Option(metavar="NAME", help="What the others are tested against, in place of `random`.")
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="What the verdict is about, in place of UAR or Dice. `min:NAME`: lower is better.",
    ),
]


def experiment_from(file: Path | None, words: list[str] | None, **flags: str | None) -> Experiment:
    return Experiment.load(file, given(words, **flags))


def given(words: list[str] | None, **flags: str | None) -> dict[str, Any]:
    """The settings that the command line makes."""
    settings: dict[str, Any] = {}
    defaults = Experiment().settings()
    del defaults["data.source"]  # An empty path is more likely a shell variable that was never set.
    for word in words or ():
        key, value = parsing.split_assignment(word, "--set")
        settings[key] = defaults[key] if not value and key in defaults else parsing.parse_value(value)
    keys = {"data": "data.source", "engine": "engine"}
    return settings | {keys[flag]: v for flag, v in flags.items() if v is not None}
