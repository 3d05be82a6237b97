"""A simulation has all the data at hand, so it can refuse bad input before it starts."""

from collections.abc import Mapping
from pathlib import Path

from feal.assembly import check_experiment, check_fit
from feal.assembly.idle import Facts, refuse_idle
from feal.config import Experiment, privacy
from feal.errors import InputError
from feal.models import runtime
from feal.progress import Event, Progress
from feal.schema import Schema, agree
from feal.server import opening
from feal.site import Site, simulated_sites
from feal.storage.folders import RunFolder


def ready_sites(experiment: Experiment, out: Path, progress: Progress) -> dict[str, Site]:
    """Load the simulated sites, and check the experiment against their data and any stored run."""
    check_experiment(experiment)
    if conflict := privacy.conflict(experiment):
        raise InputError(conflict)
    refuse_idle(experiment, Facts())
    stored = opening.stored_run(experiment, RunFolder(out))
    try:
        sites = simulated_sites(experiment, out, progress)
    except InputError as error:
        raise InputError(f"{error}{opening.rereading(stored)}") from None
    if stored:
        opening.check_data(stored, fingerprints(sites), out)
    unlabelled = sum(site.data.pool_truth.labels.count(None) for site in sites.values())
    if unlabelled and experiment.query.oracle == "simulated":
        raise InputError(
            f"{unlabelled} samples have no label, and a simulation needs them all. "
            'Remove them, or set query.oracle = "human".'
        )
    schema = agree({name: site.data.summary() for name, site in sites.items()})
    kept, fresh = _colours(stored.agreed if stored else schema), _colours(schema)
    if kept != fresh and sorted(kept) == sorted(fresh):
        order = ", ".join(kept)
        text = f"This run keeps its order of the masks' classes ({order}), but a new one would go by index."
        progress(Event(text=text))
    runner = check_fit(experiment, schema, sum(bool(len(site.data.pool)) for site in sites.values())).runner
    refuse_idle(experiment, facts_of(sites))
    runtime.require_precision(runtime.choose_device(experiment.device), experiment.precision)
    if not stored:
        runner.initial_network(cycle=1)  # Fetches any published weights, or says why it cannot.
    next(iter(sites.values())).novel(schema)
    if experiment.privacy.secure is True and not stored:  # The server will not be told these.
        for warning in dict.fromkeys(text for site in sites.values() for text in site.data.warnings):
            progress(Event(text=f"Warning: {warning}"))
    return sites


def facts_of(sites: Mapping[str, Site]) -> Facts:
    schema = agree({name: site.data.summary() for name, site in sites.items()})
    return Facts(schema, next(iter(sites.values())).data.dataset)


def _colours(schema: Schema) -> list[str]:
    return [same[0] for same in schema.mask_values]


def fingerprints(sites: Mapping[str, Site]) -> dict[str, str]:
    return {name: site.data.fingerprint for name, site in sites.items()}
