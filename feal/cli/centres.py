"""`feal centre` sets up and runs a study across real centres."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from feal.cli import display
from feal.cli.options import File, Folder, Settings, experiment_from, given
from feal.errors import InputError
from feal.progress import Event

app = typer.Typer(help="Set up and run a study across real centres.", no_args_is_help=True)
keys = typer.Typer(
    help="Make keys. Each party does this itself, so no private key travels.", no_args_is_help=True
)
app.add_typer(keys, name="keys")

Server = Annotated[Path, Argument(metavar="SERVER", help="The server's folder.")]
Centre = Annotated[Path, Argument(metavar="CENTRE", help="The centre's folder.")]
Site = Annotated[str, Option(metavar="NAME", help="The `site` in the centre's node.toml.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@keys.command("server")
def server_keys(folder: Server, host: Annotated[str, Argument(metavar="HOST")]) -> None:
    """Write a certificate for this name or address, and its authority, whose ca.crt is for the centres."""
    from feal.engines.flower.deployment import keys

    keys.server(folder, host)
    print(f"Send {folder / 'ca.crt'} to each centre.")


@keys.command("renew")
def renew(folder: Server, host: Annotated[str | None, Argument(metavar="[HOST]")] = None) -> None:
    """Replace the server's certificate, for the same host or another. The centres keep their ca.crt."""
    from feal.engines.flower.deployment import keys

    if keys.renew(folder, host):
        print(f"There was no ca.key, so the authority is new too. Send {folder / 'ca.crt'} to each centre.")
    print(f"The certificate is valid until {keys.expiry(folder).date()}. Restart the server to use it.")


@keys.command("node")
def node_keys(folder: Centre) -> None:
    """Write a centre's node.key, unless it has one, and node.pub for the server."""
    from feal.engines.flower.deployment import keys

    kept = "" if keys.node(folder) else f"{folder / 'node.key'} exists, and is kept. "
    print(f"{kept}Send {folder / 'node.pub'} to the server.")


@app.command()
def superlink(
    folder: Server,
    host: Annotated[str, Option(help="The address to listen on. 0.0.0.0 is every one.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 8000,
) -> None:
    """Start the server. It stays, and goes on with every study that is not finished."""
    with _resident():
        from feal.engines.flower.deployment import registry

        server = registry.server_folder(folder)
        from feal.engines.flower.deployment import superlink

        superlink.run(server, host, port)


@app.command()
def register(folder: Server, key: Annotated[Path, Argument(metavar="NODE.PUB")], site: Site) -> None:
    """Let a centre connect to the server."""
    from feal.engines.flower.deployment import registry

    registry.register(server := registry.server_folder(folder), key, site)
    print(f"The registered centres are {', '.join(registry.Registry.of(server).roster())}.")


@app.command()
def unregister(folder: Server, site: Site) -> None:
    """Shut a centre's key out, at once."""
    from feal.engines.flower.deployment import registry

    registry.unregister(registry.server_folder(folder), site)
    print(f"{site} can no longer connect.")


@app.command()
def node(
    folder: Centre,
    superlink: Annotated[str, Option(metavar="HOST:PORT", help="The server.")] = "127.0.0.1:8000",
) -> None:
    """Start a centre. It stays, and serves the studies that it has approved.

    CENTRE holds node.key, the server's ca.crt, and node.toml with `site`, `data` and `state`.
    """
    address = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+]):(\d{1,5})", superlink, re.ASCII)
    if not address or int(address[2]) > 65535:
        raise InputError(
            f"--superlink takes HOST:PORT, such as study.example.org:8000, and not '{superlink}'."
        )
    with _resident():
        from feal.engines.flower.deployment.approvals import Centre

        centre = Centre(folder.absolute())
        from feal.engines.flower.deployment import resident

        resident.run(centre, superlink)


@app.command()
def approve(
    folder: Centre,
    experiment: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT", help="A file, a preset, or the name of a study that the server has started."
        ),
    ],
    fingerprint: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="The roster's fingerprint, as the other centres see it. Nothing is then asked.",
        ),
    ] = None,
    settings: Settings = None,
) -> None:
    """Show what an experiment would take from this centre, and record the consent to one run of it."""
    from feal.config.changes import plugin_digests
    from feal.engines.flower.deployment import consent
    from feal.engines.flower.deployment.approvals import Centre

    centre = Centre(folder.absolute())
    study = consent.find(centre, experiment, given(settings))
    if fingerprint is not None:
        consent.require_fingerprint(study, fingerprint)
    admitted = centre.admit(study)
    plugins = plugin_digests(admitted)
    print(consent.explanation(centre, study, admitted), end="\n\n")
    if fingerprint is None:
        print("Do the other centres see this fingerprint, and do you approve? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("Nothing is approved. To approve, answer yes, or give --fingerprint.")
    centre.approve(study, plugins)
    print("Approved. `feal centre withdraw` takes that back.")


@app.command()
def withdraw(folder: Centre, study: Annotated[str | None, Argument(metavar="[STUDY]")] = None) -> None:
    """Take back the approval of one study, or of all. No further reply leaves, and the labels are kept."""
    from feal.engines.flower.deployment.approvals import Centre
    from feal.engines.flower.deployment.protocol import printable

    ended = [name or "a study that was not yet started" for name in Centre(folder.absolute()).withdraw(study)]
    print(printable(f"Withdrawn from {', '.join(ended)}.") if ended else "There was no approval to withdraw.")


@app.command()
def run(
    folder: Server,
    out: Annotated[
        Path, Option(metavar="DIR", help="Where results go. Its last part names the study at the centres.")
    ],
    file: File = None,
    sites: Annotated[
        str | None,
        Option(
            metavar="A,B,C", help="The centres. Unset: those that the study had, or all that are registered."
        ),
    ] = None,
    settings: Settings = None,
    detach: Annotated[
        bool, Option("--detach", help="Return at once, and leave the study to the server.")
    ] = False,
) -> None:
    """Have the server on this machine run an experiment file or a preset, and follow its progress."""
    from feal.cli.commands import METHODS_ASIDE
    from feal.engines.flower.deployment import following, orders, registry

    server, experiment = registry.server_folder(folder), experiment_from(file, settings)
    names = [] if sites is None else [name.strip() for name in sites.split(",")]
    order = orders.place(server, experiment, out.expanduser().resolve(), names)
    print(
        f"The study '{order.name}' is with the server. Its centres are {', '.join(order.sites)}.", flush=True
    )
    with display.watching() as progress:
        if experiment.methods:
            progress(Event(text=METHODS_ASIDE.partition(". ")[0] + "."))
        try:
            if not detach:
                print(following.follow(server, order, progress))
        except KeyboardInterrupt:
            progress(Event(text="The study goes on at the server. `feal centre stop` stops it."))
            sys.exit(130)


@app.command()
def stop(folder: Server, study: Annotated[str, Argument(metavar="STUDY")]) -> None:
    """Stop a study. What it has finished is kept, and `feal centre run` resumes it."""
    from feal.engines.flower.deployment import orders, registry

    orders.stop(registry.server_folder(folder), study)
    print(f"The study '{study}' is stopped.")


@app.command()
def status(folder: Folder, as_json: Json = False) -> None:
    """Say who is connected, who is awaited and why. DIR is the server's folder, a study's or a centre's."""
    from feal.engines.flower.deployment import orders, protocol, registry, status
    from feal.storage import records
    from feal.storage.folders import RunFolder

    if (folder / "node.toml").is_file():
        from feal.engines.flower.deployment import approvals, centre_status

        found = centre_status.of_centre(approvals.Centre(folder.absolute()))
        lines = centre_status.centre_lines(found)
    else:
        study = None
        if (origin := RunFolder(folder).origin_file).is_file():
            folder, study = records.read(orders.Origin, origin).server, folder.resolve().name
        elif not (folder / "server.crt").is_file():
            raise InputError(
                f"{folder} is not the folder of a server, of a centre, or of a study across centres."
            )
        lines = status.server_lines(found := status.of_server(registry.server_folder(folder), study))
    print(json.dumps(found, indent=1) if as_json else protocol.printable("\n".join(lines)))


@app.command()
def log(folder: Centre, as_json: Json = False) -> None:
    """List every reply that has left this centre. With --json, each has all its fields."""
    from feal.engines.flower.deployment import log
    from feal.engines.flower.deployment.approvals import Centre
    from feal.engines.flower.deployment.protocol import printable

    entries = list(log.entries(Centre(folder.absolute()).state))
    if as_json:
        print(json.dumps([entry.model_dump() for entry in entries], indent=1))
    elif entries:
        header = "Time", "Study", "Cycle", "Request", "Reply", "Form", "Bytes"
        rows = (
            (e.time, printable(e.study), e.cycle or "", printable(e.request), e.reply, e.form, e.bytes)
            for e in entries
        )
        display.table(header, rows)
    else:
        print("Nothing has left this centre.")


@app.command()
def rehearse(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("runs/rehearsal")) -> None:
    """Run a study across three centres on this machine, and leave each party's files in DIR."""
    from feal.engines.flower.deployment import rehearsal

    with display.watching() as progress:
        print(rehearsal.rehearse(folder.expanduser().resolve(), progress))


@contextmanager
def _resident() -> Iterator[None]:
    """Keep Flower off the network, and end quietly on Ctrl-C or SIGTERM."""
    import os
    import signal

    from feal.engines import offline

    os.environ.update(offline.SWITCHES)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Unfinished studies go on when this is started again.", flush=True)
    finally:
        signal.signal(signal.SIGTERM, previous)
