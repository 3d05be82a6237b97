"""The commands of a study in which people label."""

import getpass
from contextlib import suppress
from functools import partial
from typing import Annotated

from typer import Argument, Option

from feal.cli.options import Folder

Site = Annotated[str | None, Option(metavar="NAME", help="One of a simulation's sites.")]


def annotate(
    folder: Folder,
    site: Site = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 0,
    annotator: Annotated[
        str | None, Option(metavar="NAME", help="Saved with each answer. Unset: your login.")
    ] = None,
) -> None:
    """Label the queue of the run in DIR in a browser. At a real centre, DIR is STATE/runs/NAME."""
    from feal.desk import server

    with suppress(KeyboardInterrupt):
        name = (annotator or "").strip() or getpass.getuser()
        server.serve(folder.expanduser().absolute(), site, port, name, partial(print, flush=True))


def status(folder: Folder, json: Annotated[bool, Option("--json", help="For programs.")] = False) -> None:
    """Say who is waited for, the score so far, and the learning curve."""
    from feal.report import status

    now = status.read(folder.expanduser().absolute())
    print(now.model_dump_json(indent=1) if json else now.text())


def erase(folder: Folder, sample: Annotated[str, Argument(metavar="ID")], site: Site = None) -> None:
    """Take a sample out of the run in DIR for good, with its labels and whatever shows it."""
    from feal import engines
    from feal.site import erasure

    folder = folder.expanduser().absolute()
    others = erasure.erase(folder, sample, site)
    if (folder / "report.html").exists():
        engines.conclude(folder)
    print(
        f"Erased '{sample}'. The models so far keep what they learnt from it, and feal does not change your "
        "data."
    )
    if others:
        print(f"These files are not feal's own, and may still name it: {', '.join(map(str, others))}.")
