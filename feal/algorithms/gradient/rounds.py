"""Rounds of federated training: what the server asks for, and what a site answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from feal.algorithms.algorithm import Algorithm, Fitted, Previous, Stage
from feal.algorithms.gradient import auxiliary
from feal.algorithms.gradient.aggregation import Aggregation
from feal.algorithms.gradient.schedule import Lesson, Schedule
from feal.algorithms.gradient.stopping import EarlyStopping
from feal.algorithms.gradient.trainer import Trainer
from feal.algorithms.omega import OmegaSearch
from feal.algorithms.state import State
from feal.errors import FealError
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths import seeding
from feal.maths.arrays import Arrays, part, prefixed
from feal.models import Network
from feal.storage.memory import Mark
from feal.storage.records import CycleRecord


class Train(Request):
    """One round. Arrays: the global model.

    The site goes on from the optimiser that it had after the round `resume`, and keeps those named in `keep`.
    """

    round: int
    lesson: Lesson
    resume: Mark | None
    keep: list[Mark]


@dataclass(frozen=True)
class LocalUpdate(Statistic[Train]):
    trainer: Trainer

    request = Train

    def layout(self, request: Train) -> Layout:
        return layout_of(request.arrays)

    def at_site(self, site: SiteView, request: Train) -> Arrays:
        mark, labels = (request.cycle, request.round), site.labels(request.cycle)
        moments = part(site.memory.state(request.resume), "moments") if request.resume else {}
        weights, moments = self.trainer.fit(
            request.arrays,
            moments,
            labels.training,
            labels.unasked,
            request.lesson,
            site.seed(*mark, "training"),
        )
        site.memory.remember(mark, prefixed("moments", moments) | prefixed("weights", weights), request.keep)
        return weights


@dataclass(frozen=True)
class Gradient(Algorithm):
    trainer: Trainer
    schedule: Schedule
    aggregation: Aggregation
    participation: float
    balanced: bool
    """Whether the sites' epochs level the classes."""
    stopping: EarlyStopping | None
    omega: OmegaSearch | None
    validation_share: float

    @property
    def statistics(self) -> Sequence[Statistic[Any]]:
        return [LocalUpdate(self.trainer), *filter(None, [self.stopping, self.omega])]

    def start(self, record: CycleRecord, previous: Previous | None) -> State:
        network = self.trainer.learner.initial_network(record.cycle)
        if previous and not self.schedule.restart:
            network.load(previous.weights)
        return State(record, self._told(network, record.training_counts()).weights())

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        record, total = state.record, self.schedule.rounds
        judges = [site for site in federation.present if any(record.holdings[site].validation_counts)]
        while record.rounds < total and not (self.stopping and self.stopping.exhausted(state)):
            with federation.phase("train"):
                self._round(federation, state)
                if self.stopping and judges:
                    self.stopping.keep_best(federation, state, judges)
            yield Stage(f"round {record.rounds} of {total}", record.rounds / total)
        state.weights = state.best or state.weights
        if self.omega:
            counts = np.array(record.training_counts()), np.array(record.validation_counts())
            record.omega = self.omega.search(federation, state.weights, judges, *counts)

    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        learner, labelled = self.trainer.learner, site.labels(fitted.cycle).training
        if role == "local":
            if fitted.last.last_round is None:
                return learner.copy(fitted.weights)
            return learner.copy(part(site.memory.state((fitted.cycle, fitted.last.last_round)), "weights"))
        start = learner.copy(learner.initial_network(fitted.cycle).weights())
        start.head.set_class_counts(torch.tensor(fitted.last.federation_counts))
        seed = seeding.derive(site.seed(fitted.cycle + 1, "models"), role)
        if role == "student":
            return auxiliary.train_student(self.trainer, start, learner.copy(fitted.weights), labelled, seed)
        return auxiliary.train_local_only(self.trainer, start, labelled, seed)

    def _round(self, federation: Federation, state: State) -> None:
        record = state.record
        cycle, lesson = record.cycle, self.schedule.lesson(record.cycle, record.rounds)
        sizes = {site: size for site in federation.present if (size := record.holdings[site].training)}
        requests = {}
        for site in self._drawn(list(sizes), record):
            resume, saved = (
                (cycle, r[site]) if site in r else None for r in (record.last_rounds, state.saved_rounds)
            )
            keep = [mark for mark in (resume, saved) if mark]
            requests[site] = Train(
                cycle=cycle,
                round=record.rounds,
                lesson=lesson,
                resume=resume,
                keep=keep,
                arrays=state.weights,
            )
        step = f"round {record.rounds + 1} of cycle {cycle}"
        if updates := federation.each(LocalUpdate(self.trainer), requests, step):
            state.weights = self.aggregation(
                state.weights,
                list(updates.values()),
                [sizes[s] for s in updates],
                state.server,
                self._learnable,
            )
        if not all(np.isfinite(state.weights[name]).all() for name in self._learnable):
            raise FealError(f"{self.aggregation.name} gave NaN or infinite weights in {step}.")
        record.last_rounds |= dict.fromkeys(updates, record.rounds)
        record.rounds += 1

    def _drawn(self, able: list[str], record: CycleRecord) -> list[str]:
        if self.participation == 1:
            return able
        rng = seeding.generator(self.trainer.learner.seed, record.cycle, record.rounds, "participation")
        drawn = rng.permutation(len(able))[: max(1, round(self.participation * len(able)))]
        return [able[index] for index in np.sort(drawn)]

    def _told(self, network: Network, class_counts: list[int]) -> Network:
        """The network, with its head told how many labels of each class the federation's epochs hold."""
        counts = torch.tensor(class_counts, dtype=torch.float32)
        network.head.set_class_counts(
            (counts > 0) * counts.sum() / (counts > 0).sum() if self.balanced else counts
        )
        return network

    @cached_property
    def _learnable(self) -> set[str]:
        return {name for name, _ in self.trainer.learner.template.named_parameters()}
