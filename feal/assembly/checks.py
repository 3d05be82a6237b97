"""Settings that suit neither each other nor the data are refused before any training."""

from operator import attrgetter

from feal import query
from feal.assembly import losses, plugin_checks
from feal.assembly.idle import Facts, refuse_idle
from feal.assembly.method import Method, assemble
from feal.assembly.networks import head_for
from feal.config import Experiment, plugins
from feal.errors import InputError
from feal.methods.hybrid_edl.rivals import ONE_SITE_ONLY
from feal.models import runtime
from feal.schema import Schema
from feal.targets import TARGETS
from feal.training import optimisers
from feal.training.aggregation import Aggregation


def check_experiment(experiment: Experiment, task: str | None = None) -> None:
    """Refuse what can be seen to be wrong without any data, or from the name of its task alone."""
    Aggregation(experiment.train.aggregation, experiment.train.aggregation_options)
    optimiser = optimisers.factory(experiment.train.optimiser, experiment.train.optimiser_options)
    if plugins.is_plugin(experiment.train.optimiser):
        plugin_checks.try_optimiser(experiment.train.optimiser, optimiser)
    strategy, model = query.resolve(experiment.query.strategy), experiment.model
    with runtime.seeded(0):
        head = head_for(model, features=128, classes=2)
    losses.loss_for(experiment)
    if experiment.query.cycles > 1:
        strategy.check(
            experiment.query.options,
            segmentation=task is not None and TARGETS[task].per_pixel,
            multilabel=task is not None and TARGETS[task].multilabel,
            evidential=head.evidential,
            dropout=model.dropout > 0,
            has_gradients=model.head != "analytic",
        )
    for key, allowed in TARGETS[task].allowed.items() if task else ():
        value = attrgetter(key)(experiment)
        if value not in allowed and not plugins.is_plugin(str(value)):
            choices = " or ".join(str(choice).lower() for choice in allowed)
            raise InputError(f"This data is for {task}, where {key} must be {choices}.")


def check_fit(experiment: Experiment, schema: Schema, sites: int) -> Method:
    """Assemble the method, unless it does not suit the described data. `sites` counts those with a pool."""
    check_experiment(experiment, schema.task)
    if sites > 1 and experiment.train.sharing != "local" and experiment.model.baseline in ONE_SITE_ONLY:
        raise InputError(
            f"model.baseline '{experiment.model.baseline}' runs on one site only, and there are {sites}. "
            'Set data.site = "none" and data.sites = 1.'
        )
    if experiment.data.ood and TARGETS[schema.task].per_pixel:
        raise InputError(f"data.ood is for classification. Remove it from a {schema.task} experiment.")
    if TARGETS[schema.task].multilabel and (both := experiment.data.ood.keys() & set(schema.classes)):
        raise InputError(
            f"'{min(both)}' is a label and a set in data.ood, and each has an AUROC. Rename the set."
        )
    refuse_idle(experiment, Facts(schema))
    method = assemble(experiment, schema)
    _try_plug_ins(experiment, method)
    return method


def _try_plug_ins(experiment: Experiment, method: Method) -> None:
    if plugins.is_plugin(experiment.model.head):
        plugin_checks.try_head(experiment.model.head, method.runner)
    if plugins.is_plugin(experiment.train.loss):
        plugin_checks.try_loss(experiment.train.loss, experiment.train.loss_options, method.runner)
    if experiment.query.cycles > 1:
        if method.sums:
            _ = method.sums.declared
        plugin_checks.try_statistic(method.strategy)
        if method.runner.target.multilabel:
            plugin_checks.try_on_labels(method.strategy, experiment.query.options, method.runner)
