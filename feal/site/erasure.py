"""`feal erase` takes a sample, a scan or a patient out of a run, a benchmark or a real centre's folder."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from feal.annotation.matching import Erased
from feal.annotation.status import site_folders
from feal.data import Roster, cache, files
from feal.data.splitting.roster import Kind
from feal.errors import FealError, InputError
from feal.site.traces import Mentions, Traces
from feal.storage import records, store
from feal.storage.folders import BenchmarkFolder, CentreFolder, Folder, Holds, RunFolder, SiteFolder

SHOWN = 5
Reports = Callable[[Path], Iterable[Path]]
"""A function that writes the report in a folder again, if it has one, and returns its files."""
Say = Callable[[str], None]
Sites = Mapping[str, tuple[Path, Roster]]


class Erasure(BaseModel):
    """What is to be erased. It is saved first and removed last, so that a repeat after a crash knows it."""

    name: str
    samples: dict[str, list[str]]
    """The samples' ids by their site's folder, as a path from the folder that was named."""
    masks: list[Path]
    """The annotators' files for those samples."""


class Journal(BaseModel):
    """The erasures that have begun in a folder and are not finished."""

    erasures: list[Erasure] = Field(default_factory=list)


def erase(
    folder: Path,
    name: str,
    site: str | None,
    kind: Kind | None = None,
    say: Say = lambda _: None,
    reports: Reports = lambda _: (),
) -> list[Path]:
    """Erase what `name` stands for, and return the files that people made and that may still hold it."""
    if not BenchmarkFolder(folder).benchmark_file.is_file():
        site_folders(folder, site)
    try:
        with _held(folder, say) as runs:
            file = Folder(folder).journal
            journal = records.read(Journal, file) if file.exists() else Journal()
            journal.erasures.append(_planned(folder, [_rosters(run, site) for run in runs], name, kind, say))
            records.write(file, journal)
            theirs = _carry_out(folder, runs, journal.erasures, reports)
            file.unlink()
    except OSError as error:
        raise FealError(
            f"The erasure is not finished: {error}. Mend this, and repeat the command."
        ) from error
    return theirs


def caches(folder: Path) -> list[Path]:
    return [cache.root(), *([centre.cache / "feal"] if (centre := CentreFolder.around(folder)) else [])]


@contextmanager
def _held(folder: Path, say: Say) -> Iterator[list[Path]]:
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
            runs = [run.path for run in BenchmarkFolder(folder).runs()]
        yield runs


def _planned(folder: Path, rosters: list[Sites], name: str, kind: Kind | None, say: Say) -> Erasure:
    if not (found := [traces for sites in rosters for traces in _find(sites, name, kind)]):
        hint = _hint([roster for sites in rosters for _, roster in sites.values()], name)
        raise InputError(f"'{name}' is not in {folder} as a {kind or 'sample, scan or patient'}.{hint}")
    if present := sorted({sample for traces in found for sample in traces.described()}):
        count = f"{len(present)} samples" if len(present) > 1 else "the sample"
        say(f"Erasing {count} {', '.join(present[:SHOWN])}{', …' if present[SHOWN:] else '.'}")
    else:
        say(f"'{name}' has been erased before. Looking for traces again.")
    return Erasure(
        name=name,
        samples={traces.site.path.relative_to(folder).as_posix(): sorted(traces.samples) for traces in found},
        masks=sorted(mask for traces in found for mask in traces.annotators_masks()),
    )


def _rosters(run: Path, site: str | None) -> Sites:
    if not (folders := site_folders(run, site)):
        raise InputError(f"{run} holds no site's samples. At a real centre, name its STATE/runs/NAME.")
    rosters = {name: (path, roster) for name, path in folders.items() if (roster := Roster.read(path))}
    if rosters.keys() != folders.keys():
        raise InputError(
            f"{run} has no list of its samples yet. Run the study's command once, on its own data."
        )
    return rosters


def _find(sites: Sites, name: str, kind: Kind | None) -> list[Traces]:
    """Find the samples in one run. An erasure cannot be undone, so it never guesses which are meant."""
    meanings = {site: roster.named(name) for site, (_, roster) in sites.items()}
    before = [site for site, (path, roster) in sites.items() if Erased(path, roster).has_id(name)]
    kind = kind or _plain_kind(meanings, name, bool(before))
    chosen = {site: ids[kind] for site, ids in meanings.items() if kind and kind in ids}
    if len(chosen) > 1 or kind == "patient":
        _require_one(sites, chosen, name, kind == "patient")
    earlier = {site: [name] * (name not in sites[site][1].ids) for site in before}
    return [Traces(*sites[site], samples) for site, samples in (earlier | chosen).items()]


def _plain_kind(meanings: Mapping[str, dict[Kind, list[str]]], name: str, was_erased: bool) -> Kind | None:
    """A row number stays with the sample that first had it, so it means a present row only failing that."""
    samples: dict[Kind, set[tuple[str, str]]] = {}
    for site, by_kind in meanings.items():
        for kind, ids in by_kind.items():
            samples.setdefault(kind, set()).update((site, sample) for sample in ids)
    if samples.pop("row", None) and not (samples or was_erased):
        return "row"
    # Where an id repeats down a table, the patient P1 has the samples P1, P1#2 and so on.
    if "patient" in samples and all(s.partition("#")[0] == name for _, s in samples["patient"]):
        return "patient"
    if len(set(map(frozenset, samples.values()))) > 1:
        choices = " or ".join(f"--as {kind}" for kind in samples)
        raise InputError(f"'{name}' names a {' and a '.join(samples)}. Say which is meant, with {choices}.")
    return "patient" if "patient" in samples else next(iter(samples), None)


def _require_one(sites: Sites, chosen: Mapping[str, list[str]], name: str, is_patient: bool) -> None:
    """One patient may be at several sites. So may different patients, where each site numbers its own."""
    rosters = {site: sites[site][1] for site in chosen}
    groups = {group for site, r in rosters.items() for group in r.groups[np.isin(r.ids, chosen[site])]}
    if is_patient and len(groups) <= 1:
        return
    if len(chosen) > 1:
        raise InputError(f"'{name}' is at the sites {', '.join(chosen)}. Name one with --site.")
    raise InputError(f"Several patients have the id '{name}'. Erase the samples by their own ids.")


def _hint(rosters: list[Roster], name: str) -> str:
    """A sentence to append when `name` stands for nothing."""
    for sample in (sample for roster in rosters for sample in roster.ids):
        if name in (sample.rpartition("/")[2], files.stem(sample)):
            return f" Did you mean '{sample}'?"
    if all(roster.knows_patients for roster in rosters):
        return ""
    return " If it is a patient's id, first run the study's command once, which records who the patients are."


def _carry_out(folder: Path, runs: list[Path], erasures: list[Erasure], reports: Reports) -> list[Path]:
    store.sweep(folder)
    for part in (part for run in runs for part in RunFolder(run).with_local_only()):
        for file in part.holding(Holds.ANY_SAMPLE):
            file.unlink()
    names, cleared = {erasure.name for erasure in erasures}, set[Path]()
    for erasure in erasures:
        for site, samples in erasure.samples.items():
            if roster := Roster.read(folder / site):
                traces = Traces(folder / site, roster, samples)
                cleared |= traces.remove(erasure.name)
                names |= traces.samples | traces.tickets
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
    """The files that people made, and those with samples that feal wrote for them to work on."""
    for file in folder.rglob("*"):
        if file.is_file() and not files.is_litter(file.name):
            top = next((parent for parent in file.parents if parent in runs), folder)
            kinds: list[Folder] = [RunFolder(top), SiteFolder(top), BenchmarkFolder(top)]
            declared = next(filter(None, (kind.declaration_of(file) for kind in kinds)), None)
            if not declared or file.is_symlink() or (declared.editable and declared.holds != Holds.NO_SAMPLE):
                yield file


def _clear_logs(folder: Path, mentions: Mentions) -> None:
    """Drop the errors that name a sample from a centre's log and a benchmark's record."""
    if (centre := CentreFolder.around(folder)) and (log := centre.problems).is_file():
        lines = log.read_text("utf-8", errors="replace").splitlines(keepends=True)
        store.write_bytes(log, "".join(line for line in lines if not mentions.in_text(line)).encode())
    if BenchmarkFolder(folder).benchmark_file.is_file():
        record = BenchmarkFolder(folder).benchmark()
        if failed := [trial for trial in record.trials if mentions.in_text(trial.error or "")]:
            for trial in failed:
                trial.error = "Its message named a sample that has since been erased."
            records.write(BenchmarkFolder(folder).benchmark_file, record)
