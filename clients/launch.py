"""Start one side of a federation, with TLS and node authentication, and with Flower's telemetry off.

    python clients/launch.py superlink FOLDER [--host HOST] [--port PORT]
    python clients/launch.py node FOLDER --superlink HOST:PORT [--port PORT]

Further options go to Flower's own program. Relative paths in node.toml start from FOLDER.
"""

import os
from pathlib import Path

import typer

from feal.config import parsing
from feal.engines import offline
from feal.engines.flower import processes
from feal.engines.flower.centre import Centre
from feal.errors import InputError

PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
app = typer.Typer(add_completion=False, help=__doc__)


@app.command(context_settings=PASS_ON)
def superlink(context: typer.Context, folder: Path) -> None:
    """The server. FOLDER holds ca.crt, server.crt and server.key, and gets the list of registered nodes."""
    _enter(folder, "ca.crt", "server.crt", "server.key")
    tls = ["--ssl-ca-certfile", "ca.crt", "--ssl-certfile", "server.crt", "--ssl-keyfile", "server.key"]
    _become("flower-superlink", *tls, "--enable-supernode-auth", "--database", "state.db", *context.args)


@app.command(context_settings=PASS_ON)
def node(context: typer.Context, folder: Path) -> None:
    """A centre. FOLDER holds node.toml, node.key and the server's ca.crt."""
    _enter(folder, "node.toml", "node.key", "ca.crt")
    try:
        Centre.of(dict(parsing.flatten(parsing.read_toml(Path("node.toml")))))
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    keys = ["--root-certificates", "ca.crt", "--auth-supernode-private-key", "node.key"]
    _become("flower-supernode", *keys, "--node-config", "node.toml", *context.args)


def _enter(folder: Path, *needed: str) -> None:
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise typer.BadParameter(f"{folder} lacks {', '.join(missing)}. See docs/real-centres.md.")
    os.chdir(folder)


def _become(*command: str) -> None:
    own = {"FLWR_HOME": str(Path.cwd() / "flower"), "PATH": processes.search_path()}
    os.execvpe(command[0], command, os.environ | offline.SWITCHES | own)


if __name__ == "__main__":
    app()
