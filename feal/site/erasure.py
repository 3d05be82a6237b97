"""Taking a sample, a scan or a patient out of a run, a benchmark or a real centre's folder."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from feal.annotation.status import site_folders
from feal.data import Roster, cache, files
from feal.data.splitting.roster import Kind
from feal.errors import FealError, InputError
from feal.site import naming
from feal.site.mentions import Mentions
from feal.site.naming import Wish
from feal.site.traces import Traces
from feal.storage import contents, records, store
from feal.storage.folders import BenchmarkFolder, RunFolder

JOURNAL = ".erasing.json"
SHOWN = 5
Reports = Callable[[Path], Iterable[Path]]
"""Writes the report in a folder again, if it has one, and returns its files."""


class Erasure(BaseModel):
    """What is to be erased. It is saved first and removed last, so that a repeat after a crash knows it."""

    name: str
    samples: dict[str, list[str]]
    """By site's folder, as a path from the folder that was named."""
    masks: list[Path]
    """The annotators' files for those samples."""


class Journal(BaseModel):
    erasures: list[Erasure] = Field(default_factory=list)


def erase(
    folder: Path,
    name: str,
    site: str | None,
    kind: Kind | None = None,
    say: Callable[[str], None] = lambda _: None,
    reports: Reports = lambda _: (),
) -> list[Path]:
    """Erase what `name` stands for, and return the files that people made and that may still hold it."""
    if not BenchmarkFolder(folder).benchmark_file.is_file():
        site_folders(folder, site)
    try:
        with _held(folder, say) as runs:
            file = folder / JOURNAL
            journal = records.parse(Journal, store.read_json(file), file) if file.exists() else Journal()
            journal.erasures.append(_planned(folder, runs, Wish(name, site, kind), say))
            store.write_json(file, journal.model_dump(mode="json"))
            theirs = _carry_out(folder, runs, journal.erasures, reports)
            file.unlink()
    except OSError as error:
        raise FealError(
            f"The erasure is not finished: {error}. Mend this, and repeat the command."
        ) from error
    return theirs


def centre_state(folder: Path) -> Path | None:
    """If `folder` is a real centre's STATE/runs/NAME, its STATE."""
    is_centre = folder.parent.name == "runs" and (folder / "schema.json").is_file()
    return folder.parents[1] if is_centre else None


def caches(folder: Path) -> list[Path]:
    return [cache.root(), *([state / "cache" / "feal"] if (state := centre_state(folder)) else [])]


@contextmanager
def _held(folder: Path, say: Callable[[str], None]) -> Iterator[list[Path]]:
    """Wait until nothing else works in the folder, and give the runs in it."""
    with ExitStack() as locks:
        locks.enter_context(store.exclusive(folder, wait=-1, name=store.ERASING))
        if store.is_held(folder):
            say(f"Waiting for the process that is working in {folder}. If you stop it, it can be resumed.")
        locks.enter_context(store.exclusive(folder, wait=-1))
        runs = [folder]
        if BenchmarkFolder(folder).benchmark_file.is_file():
            # A benchmark that was killed may have left copies of a trial.
            for copy in [*folder.rglob(".seed-*.incoming"), *folder.rglob(".seed-*.outgoing")]:
                shutil.rmtree(copy)
            runs = sorted(file.parent for file in folder.rglob("seed-*/run.json"))
        yield runs


def _planned(folder: Path, runs: list[Path], wish: Wish, say: Callable[[str], None]) -> Erasure:
    name, rosters = wish.name, [_rosters(run, wish.site) for run in runs]
    if not (found := [traces for own in rosters for traces in naming.find(own, wish)]):
        hint = naming.hint([roster for own in rosters for _, roster in own.values()], name)
        raise InputError(f"'{name}' is not in {folder} as a {wish.kind or 'sample, scan or patient'}.{hint}")
    if present := sorted({sample for traces in found for sample in traces.described()}):
        count = f"{len(present)} samples" if len(present) > 1 else "the sample"
        say(f"Erasing {count} {', '.join(present[:SHOWN])}{', …' if present[SHOWN:] else '.'}")
    else:
        say(f"'{name}' has been erased before. Looking for traces again.")
    return Erasure(
        name=name,
        samples={traces.site.relative_to(folder).as_posix(): sorted(traces.samples) for traces in found},
        masks=sorted(mask for traces in found for mask in traces.annotators_masks()),
    )


def _rosters(run: Path, site: str | None) -> dict[str, tuple[Path, Roster]]:
    if not (folders := site_folders(run, site)):
        raise InputError(f"{run} holds no site's samples. At a real centre, name its STATE/runs/NAME.")
    rosters = {name: (path, roster) for name, path in folders.items() if (roster := Roster.read(path))}
    if rosters.keys() != folders.keys():
        raise InputError(
            f"{run} has no list of its samples yet. Run the study's command once, on its own data."
        )
    return rosters


def _carry_out(folder: Path, runs: list[Path], erasures: list[Erasure], reports: Reports) -> list[Path]:
    store.sweep(folder)
    for run in runs:
        for part in run, *run.glob("alone/*"):
            RunFolder(part).checkpoint_file.unlink(missing_ok=True)
    names, cleared = {erasure.name for erasure in erasures}, set[Path]()
    for erasure in erasures:
        for site, samples in erasure.samples.items():
            if roster := Roster.read(folder / site):
                (traces := Traces(folder / site, roster, samples)).remove(erasure.name)
                names |= traces.samples | traces.tickets
                cleared |= {
                    *(sheet.path for sheet in traces.sheets()),
                    *traces.site.glob("queue/*.tasks.json"),
                }
    for root in caches(folder):
        cache.clear_decoded(root)
    mentions = Mentions(names)
    _clear_logs(folder, mentions)
    written = {file for place in dict.fromkeys([folder, *runs]) for file in reports(place)}
    # In a table that feal has just cleared, a number is no sign of a sample that is known by that number.
    in_cleared = Mentions(name for name in names if not files.stem(name).isdecimal())
    theirs = {mask for erasure in erasures for mask in erasure.masks if mask.exists()}
    for file in _unrecorded(folder, runs):
        if file not in written and (in_cleared if file in cleared else mentions).may_be_in(file):
            theirs.add(file)
    return sorted(theirs)


def _unrecorded(folder: Path, runs: list[Path]) -> Iterator[Path]:
    """The files that people made, and those that feal wrote for them to work on."""
    for file in folder.rglob("*"):
        run = next((parent for parent in file.parents if parent in runs), folder)
        is_guide = file.match("queue/README.txt") or file.match("queue/label-studio.xml")
        if file.is_file() and not (is_guide or files.is_litter(file.name) or contents.is_record(file, run)):
            yield file


def _clear_logs(folder: Path, mentions: Mentions) -> None:
    """A centre's log and a benchmark's record quote errors, which may name a sample."""
    if (state := centre_state(folder)) and (log := state / "problems.log").is_file():
        lines = log.read_text("utf-8", errors="replace").splitlines(keepends=True)
        store.write_bytes(log, "".join(line for line in lines if not mentions.in_text(line)).encode())
    if BenchmarkFolder(folder).benchmark_file.is_file():
        record = BenchmarkFolder(folder).benchmark()
        if failed := [trial for trial in record.trials if mentions.in_text(trial.error or "")]:
            for trial in failed:
                trial.error = "Its message named a sample that has since been erased."
            store.write_json(BenchmarkFolder(folder).benchmark_file, record.model_dump(mode="json"))
