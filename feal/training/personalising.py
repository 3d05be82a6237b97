"""`model.personalise` under a trained head: each site adapts a part of the finished model, and keeps it."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from feal.errors import InputError
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic
from feal.maths.arrays import Arrays
from feal.methods.algorithm import Algorithm, AlgorithmWrapper, Previous, Stage, State
from feal.models import Network
from feal.training.schedule import RoundConfig, Schedule
from feal.training.trainer import Trainer

RATE, EPOCHS = 0.03, 5
"""These multiply a round's. At the full rate, a fresh Adam's first steps undo what the federation learnt."""


class Personalise(Request):
    """The site trains its personal part and keeps it. Arrays: the finished global model."""

    round_config: RoundConfig


def personal_names(network: Network, part: str) -> frozenset[str]:
    """The weights that `head` or `norm` stands for."""
    layers = {name for name, layer in network.named_modules() if _normalises(layer)}
    if part == "head":
        return frozenset(name for name in network.tensors() if name.startswith("head."))
    if not (names := frozenset(name for name in network.tensors() if name.rpartition(".")[0] in layers)):
        raise InputError('This model has no normalisation layers to train. Set model.personalise = "head".')
    return names


def _normalises(layer: nn.Module) -> bool:
    """Every kind of BatchNorm and InstanceNorm has `track_running_stats`."""
    return isinstance(layer, nn.GroupNorm | nn.LayerNorm) or hasattr(layer, "track_running_stats")


@dataclass(frozen=True)
class _PersonalPart(Statistic[Personalise]):
    trainer: Trainer
    names: frozenset[str]
    request = Personalise
    says = "nothing of the personal model, which stays at the centre"

    def layout(self, request: Personalise) -> Layout:
        return {}

    def at_site(self, site: SiteView, request: Personalise) -> Arrays:
        labels, round_config, weights = site.labels(request.cycle), request.round_config, request.arrays
        if len(labelled := labels.fitted(round_config.all_labels)):
            seed = site.seed(request.cycle, "personal")
            weights, _ = self.trainer.fit(
                weights, {}, labelled, labels.unasked, round_config, seed, only=self.names
            )
        site.state.save_personal(request.cycle, {name: weights[name] for name in sorted(self.names)})
        return {}


class Personalising(AlgorithmWrapper):
    """It has the sites train their personal parts after each fit."""

    def __init__(self, inner: Algorithm, trainer: Trainer, schedule: Schedule, part: str) -> None:
        self._personal, self._schedule = (
            _PersonalPart(trainer, personal_names(trainer.runner.template, part)),
            schedule,
        )
        super().__init__(inner, self._personal)

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        yield from self._inner.fit(federation, state, previous)
        record = state.record
        round_config = self._schedule.afterwards(record.cycle, record.all_labels)
        round_config = round_config.model_copy(
            update={"rate": RATE * round_config.rate, "epochs": EPOCHS * round_config.epochs}
        )
        request = Personalise(cycle=record.cycle, round_config=round_config, arrays=state.weights)
        with federation.phase("train"):
            step = f"the personal models of cycle {record.cycle}"
            federation.each(self._personal, dict.fromkeys(federation.labelled, request), step)
