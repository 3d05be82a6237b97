"""A prediction uses either the shared weights and limits, or those of one site."""

import warnings
from pathlib import Path

from feal.errors import InputError
from feal.maths.arrays import Arrays
from feal.schema import name_key
from feal.storage import migrate
from feal.storage.folders import RunFolder, SiteFolder
from feal.storage.records import ModelRecord
from feal.storage.site_state import SiteState, checksum
from feal.targets import target_for

NO_SETS = "There are no prediction sets"


def read(run: RunFolder, site: str | None) -> tuple[RunFolder, ModelRecord, Arrays, str]:
    """Give the run, record and weights that `site` is to use, and the text of `Model.about_sets`."""
    record, weights = run.model()
    members = {name_key(name): name for name in run.run().sites} if site and run.run_file.is_file() else {}
    member = members.get(name_key(site or ""))
    if record.experiment.train.sharing == "local" and not weights:
        if member is None:
            names = ", ".join(run.run().sites)
            raise InputError(f"In this run each site trained alone. Name one with --site, or site=: {names}.")
        run = run.local_only(member)
        record, weights = run.model()
    folder = None if site is None else _folder(run, site, member)
    if record.experiment.model.personalise:
        personal = _personal_weights(run, record, folder, member) if folder else {}
        weights, record.set_from = weights | personal, None
        if not personal:
            record.abstain_above = record.shared_abstain_above
    if not target_for(record.agreed).one_class:
        return run, record, weights, ""
    if site is None:
        about = _about_pooled_sets(record)
    else:
        record.set_from, about = _site_sets(record, weights, folder, member or site)
    return run, record, weights, about


def _folder(run: RunFolder, site: str, member: str | None) -> Path | None:
    if member:
        return run.site(member)
    if SiteFolder(state := Path(site).expanduser()).schema_file.is_file():
        return state
    warnings.warn(f"Site '{site}' took no part in this run, and gets the shared model.", stacklevel=4)
    return None


def _personal_weights(run: RunFolder, record: ModelRecord, folder: Path, member: str | None) -> Arrays:
    """A site that had no labels in the model's cycle, or that has joined since, has no personal weights."""
    if member:
        held = run.cycles()[record.cycle - 1].holdings.get(member)
        if held is None:
            warnings.warn(f"Site '{member}' has had no cycle yet, and gets the shared model.", stacklevel=4)
        if held is None or not held.labels:
            return {}
    state = SiteState(folder)
    if not (personal := state.personal(record.cycle)):
        if state.set_threshold(record.cycle, _checksum(record, run.model()[1])):
            return {}  # The centre was scored with the shared model, as a held-out one is.
        raise InputError(
            f"{folder} holds no personal model of cycle {record.cycle}. At a real centre, give its state "
            "folder as the site. Without a site, the shared model is used."
        )
    if not SiteFolder(folder).schema().extends(record.agreed):
        raise InputError(f"{folder} belongs to another run.")
    return personal


def _checksum(record: ModelRecord, weights: Arrays) -> int:
    return checksum(weights, record.omega, record.experiment.calibration.coverage)


def _about_pooled_sets(record: ModelRecord) -> str:
    if record.experiment.model.personalise:
        return "This is the shared model, which gives no prediction sets. --site NAME uses a site's own."
    if record.set_from is None:
        return f"{NO_SETS}: too few patients have test or audit labels for {_coverage(record)}."
    caveat = migrate.pooled_sets_caveat(record.sets_count_patients)
    return (
        f"The prediction sets have {_coverage(record)} over all sites' samples together, mixed as in the "
        f"test sets.{caveat} At any one site it can be far lower: "
        "--site NAME gives sets that are calibrated there."
    )


def _site_sets(
    record: ModelRecord, weights: Arrays, folder: Path | None, site: str
) -> tuple[float | None, str]:
    """Give the threshold of a site's sets, and what they hold for."""
    if folder is None:
        return None, f"{NO_SETS}, since none were calibrated at '{site}'."
    if why := migrate.why_no_site_sets(record.sets_count_patients, site):
        return None, f"{NO_SETS}: {why}"
    holds = f"The prediction sets have {_coverage(record)} for samples like those tested at '{site}'."
    if found := SiteState(folder).set_threshold(record.cycle, _checksum(record, weights)):
        few = (
            f"{NO_SETS}: '{site}' has too few test or audit patients ({found.patients}) for "
            f"{_coverage(record)}."
        )
        return found.set_from, few if found.set_from is None else holds
    if record.experiment.train.sharing == "local" and record.set_from is not None:
        return record.set_from, holds  # The site trained alone, so the pooled threshold is its own.
    return None, (
        f"{NO_SETS}: {folder} holds no calibration of this model. At a real centre, give its state folder "
        "as the site."
    )


def _coverage(record: ModelRecord) -> str:
    return f"{100 * record.experiment.calibration.coverage:g}% coverage"
