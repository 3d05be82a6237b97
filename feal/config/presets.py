"""A preset is an experiment that ships as a TOML file, whose first line says what it is for."""

from pathlib import Path
from typing import Any

from feal.config import parsing
from feal.errors import InputError, did_you_mean

_FOLDER = Path(__file__).parents[1] / "presets"


def files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(_FOLDER.glob("*.toml"))}


def file(name: object) -> Path:
    if not isinstance(name, str) or name not in files():
        raise InputError(f"There is no preset '{name}'. {did_you_mean(str(name), files())}")
    return files()[name]


def settings(name: object) -> dict[str, Any]:
    return parsing.settings_in(parsing.read_toml(file(name)))


def summary(name: str) -> str:
    return file(name).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def locate(name: Path, base: Path = Path()) -> Path:
    """The experiment file that a user means: a file of that name from `base`, or else the preset."""
    path = base / name.expanduser()
    is_bare = str(name) == name.stem
    if path.is_file() or not is_bare or (path.exists() and name.stem not in files()):
        return path
    if name.stem not in files():
        raise InputError(
            f"There is no experiment file or preset '{name}'. {did_you_mean(name.stem, files())}"
        )
    return files()[name.stem]
