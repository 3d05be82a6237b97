"""Writes docs/reference.md from the code: `python tests/reference_page.py`."""

import json
from pathlib import Path

import typer
from pydantic import BaseModel

from feal import Experiment
from feal.cli.commands import app

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = """\
# Commands and settings

This page is made from the code by `python tests/reference_page.py`.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | The run failed. What it had finished is saved |
| 2 | Bad input. One message names the file, row or key |
| 3 | Waiting for human labels |
| 130 | Stopped by Ctrl-C, and ready to resume |

Without `--out`, results go to `runs/NAME`, named after the experiment file and the data.
"""
SETTINGS = """
## The experiment file

TOML in UTF-8, of at most 1 MiB. Every key is optional, and paths are relative to the file. A first line
such as `preset = "few-labels"` starts from that preset's settings. `--set KEY=VALUE`
changes one key; it takes a TOML value, or a bare word as a string, and its paths are relative to the
working folder.
"""


def row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def option(parameter):
    words = " ".join(filter(None, [parameter.opts[0], parameter.metavar]))
    return row(f"`{words}`", parameter.help + (f" Default: `{parameter.default}`." * bool(parameter.default)))


def commands(group, described, prefix=""):
    """An option that several commands share is described at the first."""
    for word, command in group.commands.items():
        name = prefix + word
        if hasattr(command, "commands"):
            yield from commands(command, described, f"{name} ")
            continue
        options = [p for p in command.params if p.param_type_name == "option"]
        usage = " ".join([name, *(p.metavar for p in command.params if p not in options)])
        shared = ", ".join(f"`{p.opts[0]}`" for p in options if option(p) in described)
        also = f" It takes {shared} as above." * bool(shared)
        yield f"\n## `feal {usage}`\n\n{' '.join(command.help.split())}{also}"
        if rows := [option(p) for p in options if option(p) not in described]:
            yield "\n| Option | Meaning |\n|---|---|"
            yield from rows
            described.update(rows)


def settings(section, title):
    yield f"\n### {title}\n\n| Key | Default | Meaning |\n|---|---|---|"
    tables = {name: value for name, value in section if isinstance(value, BaseModel)}
    for name, value in section:
        if name not in tables:
            field = type(section).model_fields[name]
            meaning = " ".join(field.description.split())
            choices = [c for c in getattr(field.annotation, "__args__", ()) if isinstance(c, str)]
            if not all(f"`{choice}`" in meaning for choice in choices):
                meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
            yield row(f"`{name}`", "unset" if value is None else f"`{json.dumps(value)}`", meaning)
    for name, table in tables.items():
        yield from settings(table, f"`[{name}]`")


def page():
    return (
        "\n".join(
            [
                INTRODUCTION.rstrip(),
                *commands(typer.main.get_command(app), set()),
                SETTINGS.rstrip(),
                *settings(Experiment(), "Top level"),
            ]
        )
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
