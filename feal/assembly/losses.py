"""`train.loss` and `train.loss_options` are turned into what a site minimises here."""

from functools import partial
from typing import NamedTuple

from feal.assembly.networks import head_for
from feal.config import Experiment, plugins
from feal.config.fields import Section
from feal.methods.feal.head import Head
from feal.methods.feal.loss import LossOptions
from feal.methods.hybrid_edl import rivals
from feal.models import runtime
from feal.models.losses import SoftmaxOptions
from feal.models.network import Objective
from feal.training import options
from feal.training.objectives import Criterion, Supervised, head_loss, kafal

KEY = "train.loss_options"
BY_HEAD: dict[str, type[Section]] = {"edl": LossOptions, "softmax": SoftmaxOptions}


class Loss(NamedTuple):
    objective: Objective
    criterion: Criterion = head_loss
    options: Section | None = None
    """The options of the head's own loss, unless they are the defaults."""


def loss_for(experiment: Experiment) -> Loss:
    name, given = experiment.train.loss, experiment.train.loss_options
    if plugins.is_plugin(name):
        return Loss(options.bound(name, given, KEY, positional=3))
    if name == "focal":
        focal = partial(rivals.focal, gamma=options.of_built_in(rivals.FocalOptions, given, KEY, name).gamma)
        return Loss(Supervised(focal), focal)
    objective = kafal if name == "kafal" else Supervised(head_loss)
    return Loss(objective, head_loss, _of_the_head(experiment) if given else None)


def _of_the_head(experiment: Experiment) -> Section | None:
    """A head that has a loss of its own takes that loss's options as `model.head_options`."""
    model = experiment.model
    kind, name = BY_HEAD.get(model.head, Section), model.head
    if plugins.is_plugin(name):
        with runtime.seeded(0):
            head, name = head_for(model, features=128, classes=2), plugins.name_in(name)
        if type(head).loss is Head.loss:
            kind = LossOptions if head.evidential else SoftmaxOptions
    chosen = options.of_built_in(kind, experiment.train.loss_options, KEY, f"the {name} head's loss")
    return None if chosen == kind() else chosen


def idle_option(experiment: Experiment, per_pixel: bool) -> str | None:
    """Say why one of the options of a head's loss cannot act, if that is so."""
    chosen = loss_for(experiment).options
    changed = set(chosen.model_dump(exclude_defaults=True) if chosen else ())
    if per_pixel and (found := changed & {"risk", "balance", "smoothing"}):
        return f"masks are learnt by the Dice loss, which has no {min(found)}"
    if not isinstance(chosen, LossOptions):
        return None
    if "variance" in changed and not per_pixel and chosen.risk != "squared":
        return 'only the risk "squared" has a variance'
    if experiment.train.regulariser == 0 and (found := changed & {"kl", "pull", "annealing"}):
        return f"train.regulariser = 0 leaves out the term that {min(found)} is for"
    return "kl = 0 leaves nothing to anneal" if "annealing" in changed and not chosen.kl else None
