"""The app that `flwr run` is given. It holds no code and points at the installed package, whose templates
a bundle would drop."""

from pathlib import Path

from feal.storage import store

_PROJECT = """\
[project]
name = "feal"
version = "1.0.0"
description = "One run of feal"
license = "MIT"

[tool.flwr.app]
publisher = "feal"

[tool.flwr.app.components]
serverapp = "feal.engines.flower.server:{server}"
clientapp = "feal.engines.flower.client:app"

[tool.flwr.app.config]
experiment = ""
out = "runs/flower"
sites = ""
"""


def write(folder: Path, server: str) -> Path:
    """`server` names one of the ServerApps."""
    store.write_bytes(folder / "pyproject.toml", _PROJECT.format(server=server).encode())
    return folder
