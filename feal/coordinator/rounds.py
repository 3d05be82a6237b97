"""Federated training: rounds of local updates and aggregation."""

import time
from collections.abc import Callable

import numpy as np
import torch

from feal import aggregation, models
from feal.coordinator import assessment
from feal.coordinator.checkpoint import Checkpoint
from feal.coordinator.federation import Federation, differing_layout
from feal.errors import FealError
from feal.federation import messages
from feal.maths import seeding
from feal.maths.arrays import Arrays
from feal.storage.records import RunFolder, RunRecord


def starting_weights(run: RunRecord, federation: Federation, carried: Arrays) -> Arrays:
    experiment, record = run.experiment, federation.record
    network = models.initial_network(experiment, run.agreed, record.cycle)
    if carried and not experiment.train.restart:
        network.load(carried)
    counts = torch.tensor(record.training_counts(), dtype=torch.float32)
    if experiment.train.oversample:
        counts = (counts > 0) * counts.sum() / (counts > 0).sum()
    network.head.set_class_counts(counts)
    return network.weights()


def train(
    run: RunRecord,
    folder: RunFolder,
    federation: Federation,
    state: Checkpoint,
    on_round: Callable[[int], None],
) -> Arrays:
    """Go on from `state` to the cycle's global model."""
    experiment, record = run.experiment, state.record
    config = experiment.train
    with torch.random.fork_rng([]):
        learnable = {name for name, _ in models.build(experiment.model, run.agreed).named_parameters()}
    saved_rounds, saved_at = dict(record.last_rounds), time.monotonic()

    while record.rounds < config.rounds and not (
        state.best and record.rounds - state.best_rounds >= config.patience
    ):
        on_round(record.rounds)
        with federation.phase("train"):
            _round(run, federation, state, saved_rounds, learnable)
            if config.stop_on != "none" and any(record.validation_counts()):
                _keep_best(run, federation, state)
        if time.monotonic() - saved_at >= experiment.faults.checkpoint_seconds:
            federation.transport.flush()
            state.save(folder)
            saved_rounds, saved_at = dict(record.last_rounds), time.monotonic()
    return state.best or state.weights


def _round(
    run: RunRecord,
    federation: Federation,
    state: Checkpoint,
    saved_rounds: dict[str, int],
    learnable: set[str],
) -> None:
    experiment, record = run.experiment, state.record
    able = [site for site in federation.present if record.holdings[site].training]
    rng = seeding.generator(experiment.seed, record.cycle, record.rounds, "participation")
    drawn = rng.permutation(len(able))[: max(1, round(experiment.train.participation * len(able)))]
    requests = {
        site: messages.Train(
            cycle=record.cycle,
            round=record.rounds,
            last_round=record.last_rounds.get(site),
            saved_round=saved_rounds.get(site),
            arrays=state.weights,
        )
        for site in (able[index] for index in np.sort(drawn))
    }
    step = f"round {record.rounds + 1} of cycle {record.cycle}"
    replies = federation.ask(
        requests, messages.Update, step, lambda r: differing_layout(r.arrays, state.weights)
    )
    if replies:
        updates, sizes = [r.arrays for r in replies.values()], [record.holdings[s].training for s in replies]
        state.weights = aggregation.aggregate(
            experiment.train, state.weights, updates, sizes, state.server, learnable
        )
    if not all(np.isfinite(state.weights[name]).all() for name in learnable):
        raise FealError(f"{experiment.train.aggregation} gave NaN or infinite weights in {step}.")
    record.last_rounds |= dict.fromkeys(replies, record.rounds)
    record.rounds += 1


def _keep_best(run: RunRecord, federation: Federation, state: Checkpoint) -> None:
    """A tie goes to the later model, which has fitted the training labels for longer."""
    unchanged = np.ones((1, len(run.agreed.classes)))
    score = float(
        assessment.validate(run, federation, state.weights, unchanged, run.experiment.train.stop_on)[0]
    )
    if state.best_score is None or score >= state.best_score:
        state.best, state.best_score, state.best_rounds = state.weights, score, state.record.rounds
