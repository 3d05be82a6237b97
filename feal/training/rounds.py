"""Rounds of federated training: what the server asks for, and what a site answers."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from feal.errors import FealError
from feal.federation import fixed_point
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, floats, layout_of
from feal.maths import seeding
from feal.maths.arrays import Arrays, part, prefixed
from feal.methods.algorithm import Algorithm, Fitted, Previous, Stage, State
from feal.methods.hybrid_edl.omega import tempered
from feal.methods.hybrid_edl.omega_search import OmegaSearch
from feal.models import Network, feature_augmentation
from feal.storage.records import CycleRecord
from feal.storage.site_state import Mark
from feal.training import auxiliary, scaffold
from feal.training.aggregation import Aggregation
from feal.training.scaffold import CONTROL
from feal.training.schedule import RoundConfig, Schedule
from feal.training.stopping import EarlyStopping
from feal.training.trainer import Trainer


class Train(Request):
    """One round. Arrays: the global model, and under SCAFFOLD the federation's control.

    The site goes on from the optimiser that it had after the round `resume`, and keeps those named in `keep`.
    """

    round: int
    round_config: RoundConfig
    resume: Mark | None
    keep: list[Mark]

    per_site = ("resume", "keep")


class TrainForSum(Train):
    """One round whose replies are masked. `labels` is how many the whole federation trains on."""

    labels: int


@dataclass(frozen=True)
class LocalUpdate(Statistic[Train]):
    """A site trains the global model on its labels, and replies with the weights.

    Under SCAFFOLD, the reply also holds the change of the site's control.
    """

    trainer: Trainer
    keep_optimiser: bool

    request = Train
    says = "the model's weights, after training on the centre's labels"

    def layout(self, request: Train) -> Layout:
        return layout_of(request.arrays)

    def at_site(self, site: SiteView, request: Train) -> Arrays:
        mark, labels = (request.cycle, request.round), site.labels(request.cycle)
        kept = site.state.state(request.resume) if request.resume else {}
        shared = part(request.arrays, CONTROL)
        correction = scaffold.Correction(shared, part(kept, CONTROL)) if shared else None
        weights, config = scaffold.without_controls(request.arrays), request.round_config
        weights, moments = self.trainer.fit(
            weights,
            part(kept, "moments"),
            labels.fitted(config.all_labels),
            site.summed_pool(request.cycle),
            config,
            site.seed(*mark, "training"),
            correction=correction,
            after_epoch=site.after_epoch(mark, weights, config.all_labels, config.epochs),
        )
        control, change = (correction.control(), correction.change()) if correction else ({}, {})
        state = prefixed("moments", moments if self.keep_optimiser else {}) | prefixed(CONTROL, control)
        site.state.remember(mark, state, request.keep)
        return weights | prefixed(CONTROL, change)


@dataclass(frozen=True)
class WeightedUpdate(Statistic[TrainForSum]):
    """A site replies with how far its weights have moved, times its share of the labels.

    The sum takes the global model to the sites' mean, and leaves exactly as it was what no site has changed.
    """

    update: LocalUpdate
    says: str = "the change in the model's weights from training on the centre's labels"

    request = TrainForSum
    needs_company = True

    def layout(self, request: TrainForSum) -> Layout:
        return floats(**{name: array.shape for name, array in request.arrays.items()})

    def precision(self, name: str, dtype: np.dtype[np.generic]) -> fixed_point.Precision:
        return fixed_point.WEIGHTS

    def at_site(self, site: SiteView, request: TrainForSum) -> Arrays:
        if not (size := len(site.labels(request.cycle).fitted(request.round_config.all_labels))):
            return {}
        reply = {name: a.astype(np.float64) for name, a in self.update.at_site(site, request).items()}
        for name, before in scaffold.without_controls(request.arrays).items():
            reply[name] -= before
            reply[name] *= size / request.labels
        return reply


@dataclass(frozen=True)
class FederatedTraining(Algorithm):
    """It runs rounds, searches for ω on the validation labels, and finishes with rounds on all labels."""

    trainer: Trainer
    keep_optimiser: bool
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
        return [self._update, self._weighted, *filter(None, [self.stopping, self.omega])]

    def start(self, record: CycleRecord, previous: Previous | None) -> State:
        if previous and not self.schedule.restart:
            weights = part(previous.onward, "weights") or previous.weights
            server = part(previous.onward, "server")
        else:
            weights, server = self.trainer.runner.initial_network(record.cycle).weights(), {}
        return State(record, self._told(weights, record.training_counts()), server)

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        record = state.record
        inherited = previous.record.optimisers if previous else {}
        judges = [site for site in federation.present if _judges(record, site)]
        schedule = self.schedule if judges else replace(self.schedule, finish=0)
        rounds, total = schedule.before_omega, schedule.total

        def rounds_until(last: int) -> Iterator[Stage]:
            while record.rounds < last and not (self.stopping and self.stopping.exhausted(state)):
                with federation.phase("train"):
                    self._round(
                        federation, state, inherited, schedule.round_config(record.cycle, record.rounds)
                    )
                    if self.stopping:
                        self.stopping.keep_best(federation, state, judges)
                yield Stage(f"round {record.rounds} of {total}", record.rounds / total)

        yield from rounds_until(rounds)
        if not record.all_labels:  # A run that resumes among the finishing rounds is past this.
            state.weights = state.best or state.weights
            self._hand_on(state, inherited)
            if self.omega:
                fitted, judging = np.array(record.training_counts()), np.array(record.validation_counts())
                found = self.omega.search(federation, state.weights, judges, fitted, judging)
                # Finishing learns the very labels for whose sake ω moved, so less of ω is needed after it.
                support = judging.reshape(-1, len(found)).min(axis=0)  # Of a label, its rarer outcome.
                record.omega = tempered(found, support).tolist() if total > rounds else found
            if total > rounds:
                record.all_labels = True
                state.weights = self._told(state.weights, record.fitted_counts())
        yield from rounds_until(total)

    def model(self, site: SiteView, role: str, fitted: Fitted) -> Network:
        runner, labels, all_labels = self.trainer.runner, site.labels(fitted.cycle), fitted.last.all_labels
        labelled = labels.fitted(all_labels)
        seed = seeding.derive(site.seed(fitted.cycle + 1, "models"), role)
        if role == "local":
            round_config = self.schedule.afterwards(fitted.cycle, all_labels)
            weights, _ = self.trainer.fit(fitted.weights, {}, labelled, labels.unasked, round_config, seed)
            return runner.copy(weights)
        view = feature_augmentation.choice_in(fitted.weights)
        start = runner.copy(runner.initial_network(fitted.cycle).weights() | view)
        start.head.set_class_counts(torch.tensor(fitted.last.federation_counts))
        if role == "student":
            return auxiliary.train_student(self.trainer, start, runner.copy(fitted.weights), labelled, seed)
        return auxiliary.train_local_only(self.trainer, start, labelled, seed)

    def _hand_on(self, state: State, inherited: Mapping[str, Mark]) -> None:
        """Without a restart, the next cycle goes on from here, where no validation label has been seen."""
        if not self.schedule.restart:
            record = state.record
            record.optimisers = {**inherited, **_marks(record.cycle, record.last_rounds)}
            server = copy.deepcopy(state.server)
            state.onward = prefixed("weights", state.weights) | prefixed("server", server)

    def _round(
        self, federation: Federation, state: State, inherited: Mapping[str, Mark], round_config: RoundConfig
    ) -> None:
        record, cycle = state.record, state.record.cycle
        held = {site: record.holdings[site] for site in federation.present}
        sizes = {site: h.labels if round_config.all_labels else h.training for site, h in held.items()}
        latest = {**inherited, **_marks(cycle, record.last_rounds)}
        # A run may resume from its checkpoint or from this cycle's start, and the next cycle has a start too.
        needed = latest, _marks(cycle, state.saved_rounds), inherited, record.optimisers
        requests, able = {}, [site for site, size in sizes.items() if size]
        arrays = state.weights | prefixed(CONTROL, self._control(state, sites=len({*able, *latest})))
        for site in federation.members if federation.secure else self._drawn(able, record):
            resume, keep = latest.get(site), sorted({marks[site] for marks in needed if site in marks})
            requests[site] = Train(
                cycle=cycle,
                round=record.rounds,
                round_config=round_config,
                resume=resume,
                keep=keep,
                arrays=arrays,
            )
        step = f"round {record.rounds + 1} of cycle {cycle}"
        if federation.secure:
            labels, trained = sum(sizes.values()), able
            sent, counts = [self._masked_mean(federation, requests, labels, step)], [labels]
        else:
            updates = federation.each(self._update, requests, step)
            sent, counts, trained = list(updates.values()), [sizes[site] for site in updates], list(updates)
        if sent:
            state.weights = self.aggregation(state.weights, sent, counts, state.server, self._learnable)
        for update in sent if self.aggregation.has_controls else ():
            scaffold.add_changes(state.server, part(update, CONTROL))
        if not all(np.isfinite(state.weights[name]).all() for name in self._learnable):
            raise FealError(f"{self.aggregation.name} gave NaN or infinite weights in {step}.")
        record.last_rounds |= dict.fromkeys(trained, record.rounds)
        record.rounds += 1

    def _masked_mean(
        self, federation: Federation, requests: Mapping[str, Train], labels: int, step: str
    ) -> Arrays:
        """The update that one site with all the labels would have to send for the same next model."""
        asked = {site: TrainForSum(**dict(request), labels=labels) for site, request in requests.items()}
        total, _ = federation.tally(self._weighted, asked, step)
        for name, before in scaffold.without_controls(next(iter(requests.values())).arrays).items():
            total[name] = np.asarray(total[name] + before, before.dtype if before.dtype.kind == "f" else None)
        return total

    def _control(self, state: State, sites: int) -> Arrays:
        if not (self.aggregation.has_controls and sites):
            return {}
        parameters = {name: array for name, array in state.weights.items() if name in self._learnable}
        return scaffold.mean_control(state.server, parameters, sites)

    def _drawn(self, able: list[str], record: CycleRecord) -> list[str]:
        if self.participation == 1:
            return able
        rng = seeding.generator(self.trainer.runner.seed, record.cycle, record.rounds, "participation")
        drawn = rng.permutation(len(able))[: max(1, round(self.participation * len(able)))]
        return [able[index] for index in np.sort(drawn)]

    def _told(self, weights: Arrays, class_counts: list[int]) -> Arrays:
        """The weights, with the head told how many labels of each class the federation's epochs hold."""
        counts, network = torch.tensor(class_counts, dtype=torch.float32), self.trainer.runner.template
        if self.balanced:
            counts = (counts > 0) * counts.sum() / (counts > 0).sum()
        network.load(weights)
        network.head.set_class_counts(counts)
        return network.weights()

    @cached_property
    def _update(self) -> LocalUpdate:
        return LocalUpdate(self.trainer, self.keep_optimiser)

    @cached_property
    def _weighted(self) -> WeightedUpdate:
        if not self.aggregation.has_controls:
            return WeightedUpdate(self._update)
        return WeightedUpdate(
            self._update,
            f"{WeightedUpdate.says}, and in SCAFFOLD's control. The two totals have different weights, so "
            "the server can solve them for the update of a centre whose size alone differs from the others'",
        )

    @cached_property
    def _learnable(self) -> set[str]:
        return {name for name, _ in self.trainer.runner.template.named_parameters()}


def _judges(record: CycleRecord, site: str) -> bool:
    """Whether a site has validation labels. Where its class counts are masked, its sizes tell."""
    held = record.holdings[site]
    return held.labels > held.training and any(held.validation_counts or record.validation_counts())


def _marks(cycle: int, rounds: Mapping[str, int]) -> dict[str, Mark]:
    return {site: (cycle, round_) for site, round_ in rounds.items()}
