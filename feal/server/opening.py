"""The server starts a run in a folder, or makes sure that the run already there is this one."""

import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from feal.assembly import check_fit
from feal.config import Experiment
from feal.config.changes import differences, plugin_digests
from feal.errors import InputError
from feal.federation.federation import OPENING, Federation
from feal.federation.messages import Describe, Description
from feal.federation.replies import of_kind
from feal.progress import Event
from feal.schema import Plan
from feal.server import allocation, census, growth
from feal.storage import migrate, records, store
from feal.storage.folders import RunFolder, SiteFolder
from feal.storage.records import RunRecord

LIBRARIES = "feal", "flwr", "ray", "torch", "torchvision", "timm", "numpy", "scipy", "scikit-learn", "pandas"
NO_SCORE = (
    "No site has test labels, so this study will have no score. For one, start it with query.audit, which "
    "has a random sample annotated before the first query."
)
_LEFT_BEHIND = SiteFolder.error_log.name, SiteFolder.nonce.name


def open_run(experiment: Experiment, folder: RunFolder, federation: Federation) -> RunRecord:
    stored = stored_run(experiment, folder)
    if federation.secure:  # The centres' roster says who takes part, and so who has left.
        federation.roll = federation.cohort(OPENING).names
    elif stored:
        federation.roll = list(stored.sites)
        away = [name for name in stored.sites if name not in federation.members]
        federation.excuse(dict.fromkeys(away, "it is not connected"), OPENING)

    def describe(plan: Plan | None) -> dict[str, Description]:
        requests = dict.fromkeys(federation.members, Describe(plan=plan))
        return of_kind(Description, federation.ask(requests, OPENING, everyone=stored is None))

    replies = describe(stored.agreed.plan if stored else None)
    if not stored and (plan := census.planned(federation, replies, experiment.data)):
        replies = describe(plan)
    sites, found = growth.site_records(replies), census.findings(federation, replies)
    if stored:
        check_data(stored, {name: s.fingerprint for name, s in (stored.sites | sites).items()}, folder.path)
        federation.members = list(sites)
        store.sweep(folder.path)
        run = growth.grown(stored, experiment, replies, len(list(folder.cycle_file)), federation.secure)
        _require_budgets(run, folder)
        is_whole = federation.secure or replies.keys() >= run.sites.keys()
        return _resumed(stored, _with_warnings(run, found, is_whole), folder, federation)
    run = RunRecord(
        experiment=experiment,
        title=", ".join(dict.fromkeys(reply.title for reply in replies.values())) or "The centres' data",
        agreed=census.agreed(federation, replies),
        sites=sites,
        plugins=plugin_digests(experiment),
        versions=_versions(),
        warnings=[],
    )
    _require_budgets(run, folder)
    run = _with_warnings(run, found, is_whole=True)
    learning = sum(site.pool > 0 for site in sites.values())
    run.probabilities_only = not check_fit(experiment, run.agreed, learning).runner.evidential
    records.write(folder.run_file, run)
    for warning in run.warnings:
        federation.progress(Event(text=f"Warning: {warning}"))
    return run


def _require_budgets(run: RunRecord, folder: RunFolder) -> None:
    if not folder.within:  # A site's separate run knows none of the others.
        allocation.require_sites(run.experiment.query, {name: site.pool for name, site in run.sites.items()})


def _with_warnings(run: RunRecord, found: census.Findings, is_whole: bool) -> RunRecord:
    """Enter what the sites say of their data now. While one is away, all that was said before stands too."""
    sources: list[RunRecord | census.Findings] = [found] if is_whole else [run, found]
    warnings = [text for source in sources for text in source.warnings if text != NO_SCORE]
    caveats = [text for source in sources for text in source.caveats]
    query, is_tested = run.experiment.query, found.is_tested or any(s.test for s in run.sites.values())
    if query.oracle == "human" and not query.audit and not is_tested:
        warnings.append(NO_SCORE)
    return run.model_copy(
        update={"warnings": list(dict.fromkeys(warnings)), "caveats": list(dict.fromkeys(caveats))}
    )


def _resumed(stored: RunRecord, run: RunRecord, folder: RunFolder, federation: Federation) -> RunRecord:
    if not federation.secure:
        federation.roll = list(run.sites)
    if news := run.changes[len(stored.changes) :]:
        check_fit(run.experiment, run.agreed, sum(site.pool > 0 for site in run.sites.values()))
        if any(change.kind in ("class", "site", "samples") for change in news):
            folder.checkpoint_file.unlink(missing_ok=True)
    has_grown = news or run.experiment.query != stored.experiment.query or run.agreed != stored.agreed
    if has_grown or (run.warnings, run.caveats) != (stored.warnings, stored.caveats):
        records.write(folder.run_file, run)
    for warning in run.warnings:
        if warning in run.caveats or warning not in stored.warnings:
            federation.progress(Event(text=f"Warning: {warning}"))
    for change in news:
        late = " Raise query.cycles to go on." if change.cycle > run.cycles else ""
        federation.progress(Event(text=f"From cycle {change.cycle}: {change.text}{late}"))
    return run


def stored_run(experiment: Experiment, folder: RunFolder) -> RunRecord | None:
    """The run that this one would resume. A different run, or somebody else's files, are refused."""
    if not folder.run_file.exists():
        require_empty(folder.path)
        return None
    try:
        stored = folder.run()
    except store.DamagedFile as error:
        raise store.DamagedFile(
            f"{error} Restore it from a backup. The labels are safe in the sites' folders."
        ) from error
    if changes := differences(stored.experiment, experiment, stored.plugins, growing=True):
        raise InputError(
            f"{folder.path} holds a different experiment: {'; '.join(changes)}. "
            "Restore the settings to resume it, or choose another output folder."
        )
    return stored


def require_empty(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"The output folder {path} is a file. Choose another.")
    if found := sorted(child.name for child in path.glob("*") if not _is_debris(child)):
        raise InputError(
            f"{path} already holds other files, such as {found[0]}. Choose a new or empty folder."
        )


def _is_debris(path: Path) -> bool:
    """Whether it is hidden, or is what sites leave behind when a run fails before it has begun."""
    if path == RunFolder(path.parent).sites and path.is_dir():
        left = (file.name for file in path.rglob("*") if not file.is_dir())
        return all(name.startswith(".") or name in _LEFT_BEHIND for name in left)
    return path.name.startswith(".")


def check_data(stored: RunRecord, fingerprints: Mapping[str, str], out: Path) -> None:
    changes = []
    for name, site in stored.sites.items():
        if name not in fingerprints:
            changes.append(f"site '{name}' is missing")
        # A centre that masks keeps its fingerprint, and checks its data against its own folder.
        elif site.fingerprint and fingerprints[name] not in ("", site.fingerprint):
            changes.append(f"the samples, labels or split of site '{name}' have changed")
    if changes:
        raise InputError(
            f"{out} holds a run on different data: {'; '.join(changes[:5])}. "
            "Restore the data to resume it, or choose another output folder." + rereading(stored)
        )


def rereading(stored: RunRecord | None) -> str:
    """What to add when the data of a stored run is not as it was."""
    return migrate.rereading(stored.agreed) if stored else ""


def _versions() -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in LIBRARIES}
    return {"python": platform.python_version(), **{name: d.version for name, d in found.items() if d}}
