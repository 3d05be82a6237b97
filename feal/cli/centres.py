"""`feal centre` sets up and starts a federation of real centres."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from feal.cli import display
from feal.cli.options import Folder

app = typer.Typer(help="Set up and start a federation of real centres.", no_args_is_help=True)
keys = typer.Typer(
    help="Make keys. Each party does this itself, so no private key travels.", no_args_is_help=True
)
app.add_typer(keys, name="keys")

_PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


@keys.command("server")
def server_keys(folder: Folder, host: Annotated[str, Argument(metavar="HOST")]) -> None:
    """Write server.crt and server.key for this name or address, and ca.crt for the centres."""
    from feal.engines.flower.deployment import keys

    keys.server(folder, host)
    print(f"Send {folder / 'ca.crt'} to each centre.")


@keys.command("node")
def node_keys(folder: Folder) -> None:
    """Write a centre's node.key, and node.pub for the server."""
    from feal.engines.flower.deployment import keys

    keys.node(folder)
    print(f"Send {folder / 'node.pub'} to the server.")


@app.command(context_settings=_PASS_ON)
def superlink(context: typer.Context, folder: Folder) -> None:
    """Start the server. DIR holds its keys, and gets the list of nodes and the app for `flwr run DIR/app`.

    Other options, such as --host and --port, go to flower-superlink.
    """
    from feal.engines.flower.deployment import launch

    launch.superlink(folder, context.args)


@app.command(context_settings=_PASS_ON)
def node(context: typer.Context, folder: Folder) -> None:
    """Start a centre. DIR holds node.key, the server's ca.crt, and node.toml with `site`, `data` and `state`.

    Other options, such as --superlink HOST:PORT, go to flower-supernode.
    """
    from feal.engines.flower.deployment import launch

    launch.node(folder, context.args)


@app.command()
def rehearse(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("runs/rehearsal")) -> None:
    """Run a secured federation of two centres on this machine, and leave each party's files in DIR."""
    from feal.engines.flower.deployment import rehearsal

    with display.watching():
        print("Starting a SuperLink and two SuperNodes.", flush=True)
        for line in rehearsal.rehearse(folder.expanduser().resolve()):
            print(line, end="", flush=True)
