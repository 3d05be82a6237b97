"""`model.self_training` under a trained head: each site's personal head also learns from the site's pool.

The pseudo-labels and the heads stay at the sites. Rounds that averaged such heads gained nothing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from feal.annotation.labels import Labelled
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, floats, zeros
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.methods import pseudo_labels
from feal.methods.algorithm import Algorithm, AlgorithmWrapper, Previous, Stage, State
from feal.models import feature_augmentation
from feal.storage.records import Decision
from feal.training.examples import Examples
from feal.training.schedule import RoundConfig, Schedule
from feal.training.trainer import Trainer

RATE, EPOCHS = 0.1, 10
"""For a pass, these multiply a round's."""
FROM_SCRATCH = (1.0, 0.3, 0.1)
"""The rates, again as multiples, at which a fold's head first learns from the real labels alone."""
PSEUDO_WEIGHT = 3
"""All pseudo-labels together count this many times as much as the real ones."""
PRIOR_SAMPLES = 5
"""Classes weigh the same, except those that are predicted about this rarely, and so perhaps never rightly."""
FOLDS, LARGEST_POOL = 3, 4000
SCALES = 2 ** np.arange(0, -4.1, -0.125)
"""Candidates for the factor on a self-trained head's logits."""


class TryPool(Request):
    """It asks how heads with and without self-training do on labels that they have not seen.

    Arrays: the choice of views, if there is one.
    """

    round_config: RoundConfig


class LearnPool(Request):
    """The site self-trains its personal head and keeps it. Arrays: the finished global model."""

    round_config: RoundConfig
    scale: float


class _Learner:
    """It trains heads on one site's labels and pool. Its rows are the labelled samples, and then the pool."""

    def __init__(
        self, trainer: Trainer, site: SiteView, request: TryPool | LearnPool, weights: Arrays
    ) -> None:
        self._trainer, self._config = trainer, request.round_config
        self._rng = np.random.default_rng(site.seed(request.cycle, "self-training"))
        labels, view = site.labels(request.cycle), feature_augmentation.chosen(weights)
        self.labelled, pool = labels.fitted(self._config.all_labels), site.summed_pool(request.cycle)
        pool = pool.subset(np.sort(self._rng.permutation(len(pool))[:LARGEST_POOL]))
        if len(labels.unknown) and len(pool):
            network = trainer.runner.load(weights)
            features = (
                np.concatenate([block for *_, block in trainer.runner.outputs(network, samples)])
                for samples in (pool, self.labelled.samples, labels.unknown)
            )
            pool = pool.subset(np.flatnonzero(pseudo_labels.familiar(*features)))
        self._pool = np.arange(len(pool)) + len(self.labelled)
        places = pd.Index(site.data.pool.names).get_indexer(np.r_[self.labelled.samples.names, pool.names])
        samples = site.data.pool.subset(places).in_view(view)
        self._examples = Examples(trainer.runner, samples, np.pad(self.labelled.targets, (0, len(pool))))

    @torch.no_grad()
    def logits(self, weights: Arrays, rows: Array) -> Tensor:
        network, blocks = self._trainer.runner.load(weights), self._trainer.runner.blocks(len(rows))
        return torch.cat([network(self._examples.batch(rows[block])[0]) for block in blocks])

    def from_labels(self, weights: Arrays, real: Array) -> Arrays:
        for rate in FROM_SCRATCH:
            weights = self._fit(weights, real, np.full(len(self._pool), pseudo_labels.NONE), rate)
        return weights

    def from_pool(self, weights: Arrays, real: Array) -> Arrays:
        """Each pass takes more of the surest predictions of the pass before."""
        for share in pseudo_labels.SHARES if len(self._pool) else ():
            guessed = pseudo_labels.surest(self.logits(weights, self._pool).cpu().numpy(), share)
            weights = self._fit(weights, real, guessed, RATE)
        return weights

    def _fit(self, weights: Arrays, real: Array, guessed: Array, rate: float) -> Arrays:
        taken = self._pool[guessed != pseudo_labels.NONE]
        targets = np.r_[self.labelled.targets, np.maximum(guessed, 0)]

        def order(strata: Array, rng: np.random.Generator, member: int) -> Array:
            return mixed(real[self._trainer.order(strata[real], rng, member)], taken, strata[taken], rng)

        config = self._config.model_copy(
            update={"rate": rate * self._config.rate, "epochs": EPOCHS * self._config.epochs}
        )
        examples, seed = self._examples.relabelled(targets, real), int(self._rng.integers(1 << 63))
        return self._trainer.fit(
            weights, {}, examples, examples.samples.subset(self._pool), config, seed, order=order
        )[0]


def mixed(epoch: Array, taken: Array, guessed: Array, rng: np.random.Generator) -> Array:
    """Replace most rows of a shuffled epoch by draws from the rows `taken`, whose classes are `guessed`."""
    if not len(taken):
        return epoch
    kept = epoch[: math.ceil(len(epoch) / (1 + PSEUDO_WEIGHT))]
    chances = 1 / (PRIOR_SAMPLES + np.bincount(guessed)[guessed])
    return rng.permutation(
        np.r_[kept, rng.choice(taken, PSEUDO_WEIGHT * len(kept), p=chances / chances.sum())]
    )


@dataclass(frozen=True)
class _Trial(Statistic[TryPool]):
    """The global model has seen every label, so each fold's heads start from scratch, at this site alone.

    The rows of `hits` and `confidence` are the heads without and with self-training. `hits[0, 1]` counts
    the labels that both get right.
    """

    trainer: Trainer
    request = TryPool
    needs_company = True
    says = "how often and how surely labels are predicted from the others, with and without self-training"

    def layout(self, request: TryPool) -> Layout:
        return floats(labels=(), hits=(2, 2), confidence=(2, len(SCALES)))

    def at_site(self, site: SiteView, request: TryPool) -> Arrays:
        total, runner = zeros(self.layout(request)), self.trainer.runner
        labelled = site.labels(request.cycle).fitted(request.round_config.all_labels)
        if len(np.unique(labelled.samples.groups)) < FOLDS:
            return total
        start = runner.initial_network(request.cycle).weights() | request.arrays
        learner, fold_of = _Learner(self.trainer, site, request, start), folds(labelled)
        for fold in range(FOLDS):
            real, left_out = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
            plain = learner.from_labels(start, real)
            logits = torch.stack(
                [learner.logits(w, left_out) for w in (plain, learner.from_pool(plain, real))]
            )
            total["labels"] += len(left_out)
            right = (logits.argmax(dim=2).cpu().numpy() == labelled.targets[left_out]).astype(int)
            total["hits"] += right @ right.T
            total["confidence"] += [[self._confidence(scale * z) for scale in SCALES] for z in logits]
        return total

    def _confidence(self, logits: Tensor) -> float:
        alpha = self.trainer.runner.template.head.alpha(logits.double())
        return float(dirichlet.mean(alpha.cpu().numpy()).max(axis=1).sum())


def folds(labelled: Labelled) -> Array:
    """Each label's fold. Patients stay whole, and are dealt in the order of their first label's class."""
    _, first, patient = np.unique(labelled.samples.groups, return_index=True, return_inverse=True)
    return np.asarray(np.lexsort((first, labelled.targets[first])).argsort()[patient] % FOLDS)


def best_scale(hits: Array, confidence: Array) -> float:
    """The factor under which self-training leaves confidence as far from accuracy as it was without.

    Queried labels are harder than the pool, and a fold's head is weaker than the site's. Both cancel here.
    """
    excess = confidence - hits[:, None]
    return float(SCALES[np.abs(excess[1] - excess[0, 0]).argmin()])


@dataclass(frozen=True)
class _PersonalHead(Statistic[LearnPool]):
    trainer: Trainer
    request = LearnPool
    says = "nothing of the personal model, which stays at the centre"

    def layout(self, request: LearnPool) -> Layout:
        return {}

    def at_site(self, site: SiteView, request: LearnPool) -> Arrays:
        if count := len(site.labels(request.cycle).fitted(request.round_config.all_labels)):
            learner = _Learner(self.trainer, site, request, request.arrays)
            weights = learner.from_pool(request.arrays, np.arange(count))
            head = {
                name: request.scale * array for name, array in weights.items() if name.startswith("head.")
            }
            site.state.save_personal(request.cycle, head)
        return {}


class SelfTrainingHeads(AlgorithmWrapper):
    """After each fit, self-trained heads take the place of the sites' personal ones, if the labels agree."""

    def __init__(self, inner: Algorithm, trainer: Trainer, schedule: Schedule, always: bool) -> None:
        self._trial, self._head = _Trial(trainer), _PersonalHead(trainer)
        self._schedule, self._always = schedule, always
        super().__init__(inner, self._trial, self._head)

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        yield from self._inner.fit(federation, state, previous)
        record, sites = state.record, federation.labelled
        cycle, step = record.cycle, f"the self-training of cycle {record.cycle}"
        config = self._schedule.afterwards(cycle, record.all_labels)
        with federation.phase("train"):
            trial = TryPool(
                cycle=cycle, round_config=config, arrays=feature_augmentation.choice_in(state.weights)
            )
            total = federation.sum(self._trial, trial, sites, step)[0] or zeros(self._trial.layout(trial))
            scale = best_scale(total["hits"].diagonal(), total["confidence"])
            record.decide(decision := decided(int(total["labels"]), total["hits"], scale, self._always))
            if decision.choice:
                request = LearnPool(cycle=cycle, round_config=config, scale=scale, arrays=state.weights)
                federation.each(self._head, dict.fromkeys(sites, request), step)


def decided(labels: int, hits: Array, scale: float, always: bool) -> Decision:
    """It is on unless it loses more hits than a standard error, or the labels say nothing.

    The trial understates a gain, since its heads start from a part of one site's labels.
    """
    without, with_ = map(int, hits.diagonal())
    error = math.sqrt(without + with_ - 2 * hits[0, 1])
    allowed = error > 0 and without - with_ <= error
    counts = (
        f"Of {labels} labels that were left out in turn, {with_} were right with it and {without} without"
    )
    rule = "It is always on" if always else "It is on unless it loses clearly, or changes no hit"
    return Decision(
        setting="model.self_training",
        choice=always or allowed,
        reason=f"{counts}, with a standard error of {error:.1f}. {rule}.",
        evidence={"labels": labels, "with": with_, "without": without, "error": error, "scale": scale},
    )
