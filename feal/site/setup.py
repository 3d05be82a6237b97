"""An experiment's sites are made here, with their data: all of a simulation's, or a real centre's one."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from feal import data
from feal.assembly import check_experiment
from feal.assembly.networks import NO_ENCODER
from feal.config import Experiment
from feal.config.policy import Policy
from feal.data import cache
from feal.data.embedding import embedded
from feal.data.inputs import Pictures
from feal.data.splitting import roster as rosters
from feal.data.splitting.site_data import derived_from
from feal.errors import InputError
from feal.models import feature_augmentation, frozen_maps, weights
from feal.models.frozen import Encoder
from feal.progress import FEATURES, Event, Progress, silent
from feal.schema import Encoded, Plan, Preprocessing, Schema, name_key
from feal.site import disclosure
from feal.site import policy as policies
from feal.site.policy import Refused
from feal.site.site import Site, rehearsing
from feal.storage import records, store
from feal.storage.folders import RunFolder, SiteFolder
from feal.storage.records import Record, RunRecord
from feal.targets import TARGETS


def simulated_sites(experiment: Experiment, out: Path, progress: Progress = silent) -> dict[str, Site]:
    """Read the data, and deal it out to sites as the run in `out` has them, if there is one."""
    policies.require_first_batch(experiment, Policy.simulated(experiment.privacy.secure is True))
    folder, config = RunFolder(out), experiment.data
    run = _stored(folder.run_file, RunRecord)
    agreed = run.agreed if run else None
    split = partial(_federate, experiment, list(run.sites) if run else [])
    dataset = _load(experiment, progress, split, list(folder.sites.glob("*")), agreed)
    shares = split(dataset)
    learning = [name for name in shares if not config.holds_out(name)]
    if experiment.train.sharing == "central":
        shares = data.centralised(shares)
    shares = _continued(shares, experiment, folder.site, agreed)
    whole = lru_cache(partial(_novel_sets, experiment))

    def share_of(name: str, schema: Schema) -> dict[str, data.Samples]:
        """Each site scores a part of every out-of-distribution set, and the parts are pooled."""
        sets = whole(schema.model_dump_json())
        if name not in learning:
            return {}
        return {
            key: s.subset(np.arange(learning.index(name), len(s), len(learning))) for key, s in sets.items()
        }

    sites = {
        name: Site(name, experiment, dataset.title, share, partial(share_of, name), folder.site(name))
        for name, share in shares.items()
    }
    return rehearsing(sites)


def real_site(
    name: str,
    experiment: Experiment,
    source: str,
    state: Path,
    policy: Policy | None = None,
    progress: Progress = silent,
) -> Site:
    """Open a centre's part in a run. An experiment that goes beyond the `policy` is `Refused`."""
    if experiment.train.sharing == "central":
        raise Refused('train.sharing = "central" would take the samples away, so a real centre refuses it.')
    policy = policy or Policy()
    policies.require_first_batch(experiment, policy)
    experiment = policies.admitted(experiment, policy).updated({"data.source": source})
    agreed = _stored(SiteFolder(state).schema_file, Schema)

    def split(dataset: data.Dataset) -> dict[str, data.SiteData]:
        return {name: data.as_one_site(dataset, experiment.data, experiment.seed, name)}

    dataset = _load(experiment, progress, split, [state], agreed)
    undeclared = policies.undeclared_columns(dataset, policy)
    if agreed:
        policies.require_declared(agreed, policy, undeclared)
    if undeclared:
        experiment = experiment.updated({"data.ignore": [*experiment.data.ignore, *undeclared]})
        dataset = _load(experiment, progress, split, [state], agreed)
    (share,) = _continued(split(dataset), experiment, lambda _: state, agreed).values()
    site = Site(
        name, experiment, dataset.title, share, lambda s: _novel_sets(experiment, s.model_dump_json()), state
    )
    site.policy = policy

    def reread(plan: Plan) -> data.SiteData:
        derived = derived_from(dataset).model_copy(update={"plan": plan})
        again = _embedded(data.load(experiment.data, None, derived), experiment, progress, Preprocessing())
        return split(again)[name]

    if not share.earlier:
        site.reread = reread
        site.settle(agreed.plan if agreed else None)
    # What the site cannot tell from its own data alone, it checks once the form is agreed.
    if not policy.analytic and (method := disclosure.foreseen(site)):
        policies.require_consent(method, policy)
    return site


def _federate(experiment: Experiment, names: list[str], dataset: data.Dataset) -> dict[str, data.SiteData]:
    """Split the data. Sites keep the run's `names` for them, though new samples may spell them otherwise."""
    if names and "site" in dataset.table:
        spelt = {name_key(name): name for name in names}
        sites = {site: spelt.get(name_key(site), site) for site in dataset.table["site"].unique()}
        dataset = replace(dataset, table=dataset.table.assign(site=dataset.table["site"].map(sites)))
    return data.federate(_answerable(dataset, experiment), experiment.data, experiment.seed)


def _answerable(dataset: data.Dataset, experiment: Experiment) -> data.Dataset:
    """Leave out the samples that are marked as unlabelled, for which a simulated annotator has no answer."""
    if experiment.query.oracle == "human" or dataset.guesses.get(data.MINUS_ONE_IS_A_CLASS, True):
        return dataset
    labelled = dataset.column("label") != ""
    lacking = sum(~labelled)
    note = f"A simulation cannot ask for labels that the data lacks, so {lacking} samples are left out."
    return replace(dataset, table=dataset.table[labelled], warnings=[*dataset.warnings, note])


def _continued(
    shares: dict[str, data.SiteData],
    experiment: Experiment,
    folder_of: Callable[[str], Path],
    agreed: Schema | None,
) -> dict[str, data.SiteData]:
    known = {name: roster for name in shares if (roster := data.Roster.read(folder_of(name)))}
    return data.continued(shares, known, experiment.data, agreed.classes if agreed else ())


def new_inputs(
    source: data.NewInput, experiment: Experiment, schema: Schema, progress: Progress = silent
) -> data.Dataset:
    """Read samples from outside the run, and bring them to the form that its model takes."""
    dataset = data.load_like(source, schema, experiment.data)
    return _embedded(dataset, experiment, progress, schema.preprocessing, schema)


def _novel_sets(experiment: Experiment, schema: str) -> dict[str, data.Samples]:
    agreed = Schema.model_validate_json(schema)
    return {
        name: new_inputs(path, experiment, agreed).everything() for name, path in experiment.data.ood.items()
    }


def _stored(file: Path, kind: type[Record]) -> Record | None:
    """Read a record if there is one. A damaged record is reported by whoever cannot do without it."""
    with suppress(OSError, store.DamagedFile):
        return records.read(kind, file)
    return None


def _load(
    experiment: Experiment,
    progress: Progress,
    split: Callable[[data.Dataset], dict[str, data.SiteData]],
    site_folders: list[Path],
    agreed: Schema | None,
) -> data.Dataset:
    known = [roster for folder in sorted(site_folders) if (roster := data.Roster.read(folder))]
    read = partial(
        data.load_study, experiment.data, split, known, agreed, _steps(progress, "Decoding the data")
    )
    dataset, blank = _without_caching_erased(read, known)
    progress(Event(text=dataset.reading))
    check_experiment(experiment, dataset.task)
    preprocessing = agreed.preprocessing if agreed else Preprocessing()
    return _embedded(dataset, experiment, progress, preprocessing, blank=blank)


def _without_caching_erased(
    read: Callable[[], data.Dataset], known: list[data.Roster]
) -> tuple[data.Dataset, list[int]]:
    """Read the data, and find the rows of its inputs that belong to erased samples alone.

    While the originals of erased samples are in the data, it is decoded anew each time and not kept.
    """
    if not (erased := [roster.left_out[-len(roster.erased) :] for roster in known if roster.erased]):
        return read(), []
    with cache.provisional(known[0].fingerprint) as keep:
        dataset = read()
        contents = rosters.contents(dataset, known[0].columns, np.arange(len(dataset.digests)))
        if not (is_erased := np.isin(contents, np.concatenate(erased))).any():
            keep()
    has_twin = np.isin(contents, np.concatenate([roster.contents for roster in known]))
    return dataset, np.flatnonzero(is_erased & ~has_twin).tolist()


def _embedded(
    dataset: data.Dataset,
    experiment: Experiment,
    progress: Progress,
    preprocessing: Preprocessing,
    like: Schema | None = None,
    blank: Sequence[int] = (),
) -> data.Dataset:
    if not experiment.model.frozen or not dataset.geometry.is_picture:
        return dataset
    if TARGETS[(like or dataset).task].per_pixel:
        return _with_encoder(dataset, experiment, like)
    encoder = Encoder(experiment, dataset.shape, not dataset.geometry.has_pixels, preprocessing)
    weights.require_same(like.encoded if like else None, encoder.weights)
    settings = feature_augmentation.settings(experiment.model, dataset.modality)
    return embedded(dataset, encoder, settings, partial(_feature_step, progress), blank)


def _with_encoder(dataset: data.Dataset, experiment: Experiment, like: Schema | None) -> data.Dataset:
    """Note the frozen backbone's weights. The inputs stay images, since the decoder sees them too."""
    model, pictures = experiment.model, dataset.inputs
    assert isinstance(pictures, Pictures)
    if not dataset.geometry.is_flat:
        raise InputError(NO_ENCODER)
    digest = frozen_maps.weights_digest(model.backbone, model.pretrained, (like or pictures).shape)
    weights.require_same(like.encoded if like else None, digest)
    encoded = Encoded(modality="image", shape=pictures.shape, weights=digest)
    return replace(dataset, inputs=replace(pictures, encoded=encoded))


def _feature_step(progress: Progress, done: int, total: int) -> None:
    """Several actors of a simulation may report at once, so each has a piece of work of its own."""
    text, work = f"Computing the backbone's features ({total:,} vectors)", f"{FEATURES} {os.getpid()}"
    progress(Event(text=text, done=done, total=total, work=work))


def _steps(progress: Progress, text: str) -> Callable[[int, int], None]:
    return lambda done, total: progress(Event(text=text, done=done, total=total, work="data"))
