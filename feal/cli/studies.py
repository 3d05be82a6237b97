"""`feal annotate`, `status` and `erase` serve a study in which people label."""

import getpass
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

from feal.cli.options import Folder
from feal.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from feal.data.splitting.roster import Kind

Site = Annotated[str | None, Option(metavar="NAME", help="One of a simulation's sites.")]
KINDS = "sample", "scan", "patient", "row"
WHAT_REMAINS = """\
The models trained so far, with their scores, and the first summary of the data, by which inputs are scaled,
keep its influence.
Remove it from your data too: feal does not, and another run, a new trial or feal inspect would read it again.
Other runs, and files that feal predict or feal inspect wrote elsewhere, are not searched."""
ROW_NUMBERS = """\
If your ids are row numbers, each stays with its sample. After removing a row, run the study's command before
anyone labels: the queue then gives each sample's present place in its column `row`. To erase by that place,
add --as row."""


def annotate(
    folder: Folder,
    site: Site = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 0,
    annotator: Annotated[
        str | None, Option(metavar="NAME", help="Saved with each answer. Unset: your login.")
    ] = None,
) -> None:
    """Label the queue of the run in DIR in a browser. At a real centre, DIR is STATE/runs/NAME."""
    from feal.web import server

    with suppress(KeyboardInterrupt):
        name = (annotator or "").strip() or getpass.getuser()
        server.serve(folder.expanduser().absolute(), site, port, name, partial(print, flush=True))


def status(folder: Folder, json: Annotated[bool, Option("--json", help="For programs.")] = False) -> None:
    """Say who is waited for, the score so far, and the learning curve."""
    from feal.report import status

    now = status.read(folder.expanduser().absolute())
    print(now.model_dump_json(indent=1) if json else now.text())


def erase(
    folder: Folder,
    name: Annotated[str, Argument(metavar="ID", help="Of a sample, a scan or a patient.")],
    site: Site = None,
    kind: Annotated[
        str | None,
        Option(
            "--as",
            metavar="|".join(KINDS),
            help="What ID names, if that is not clear. `row` is a place in the table as last read.",
        ),
    ] = None,
) -> None:
    """Take a sample, a scan or a patient out of the run or benchmark in DIR, and the cache, for good."""
    from feal import report
    from feal.report.words import printable
    from feal.site import erasure

    def say(text: str) -> None:
        print(printable(text), flush=True)

    if kind not in (None, *KINDS):
        raise InputError(f"--as cannot be '{kind}'. {did_you_mean(str(kind), KINDS)}")
    folder = folder.expanduser().resolve()
    theirs = erasure.erase(folder, name, site, cast("Kind | None", kind), say, report.rewrite)
    caches = " and ".join(str(root) for root in erasure.caches(folder) if root.is_dir())
    say(f"Erased '{name}' from {folder}." + f" The decoded data in {caches} is cleared." * bool(caches))
    print(WHAT_REMAINS)
    if name.rstrip("+").rpartition("/")[2].isdecimal():
        print(ROW_NUMBERS)
    if theirs:
        print("People made or edited these files, which may still hold it. Look at each:")
        for file in theirs:
            say(f"    {file}")
