"""One local update at one site."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, repeat
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from feal.annotation.labels import Labelled
from feal.config.fields import Section
from feal.data import Samples
from feal.maths.arrays import Array, Arrays
from feal.models import ModelRunner, Network, feature_augmentation, runtime
from feal.models.network import Batch, Objective, Step
from feal.training.augment import augment
from feal.training.examples import Examples, Order, batches
from feal.training.fast.dense import Dense
from feal.training.objectives import Criterion, Supervised, head_loss
from feal.training.optimisers import Adam, Factory
from feal.training.scaffold import Correction
from feal.training.schedule import RoundConfig


@dataclass(frozen=True, eq=False)
class Trainer:
    """A trainer holds the settings of local updates. The sites of one process share one."""

    runner: ModelRunner
    objective: Objective
    criterion: Criterion
    """The plain loss of logits, for the models that are trained for a query alone."""
    regulariser: float | None
    loss_options: Section | None
    order: Order
    augmentations: Sequence[str]
    noise: float
    batch_size: int
    optimiser: Factory
    weight_decay: float
    _examples: WeakKeyDictionary[Labelled, Examples] = field(default_factory=WeakKeyDictionary)

    def examples(self, labelled: Labelled) -> Examples:
        """The tensors are kept for as long as the site keeps these labels."""
        if labelled not in self._examples:
            self._examples[labelled] = Examples(self.runner, labelled.samples, labelled.targets)
        return self._examples[labelled]

    def fit(
        self,
        weights: Arrays,
        moments: Arrays,
        labelled: Labelled | Examples,
        pool: Samples,
        round_config: RoundConfig,
        seed: int,
        only: Container[str] | None = None,
        correction: Correction | None = None,
        after_epoch: Callable[[Arrays], None] | None = None,
        order: Order | None = None,
    ) -> tuple[Arrays, Arrays]:
        """Train the global model on this site's labels, and return the new weights and optimiser state.

        `only` names the parameters to update. `after_epoch` is given the weights at the end of each epoch,
        which in an ensemble are the last member's epochs. `order` takes the place of the trainer's own.
        """
        runner, rng = self.runner, np.random.default_rng(seed)
        examples = labelled if isinstance(labelled, Examples) else self.examples(labelled)
        pool = pool.in_view(feature_augmentation.chosen(weights))
        sent = cache(lambda: runner.copy(weights).members())

        def epoch(member: int) -> Iterator[tuple[Batch, Step]]:
            rows = (order or self.order)(examples.strata, rng, member)
            step = self.step(examples, rows, round_config.age, lambda: sent()[member], pool, rng)
            yield from zip(self._batches(examples, rows), repeat(step))

        if self._dense and not after_epoch:
            steps = chain.from_iterable(epoch(0) for _ in range(round_config.epochs))
            with runtime.seeded(seed):
                return self._dense.fit(weights, moments, steps, round_config.rate, self.weight_decay, only)
        runtime.prepare_to_train(runner.device, runner.template.precision)
        network = runner.load(weights, training=True)
        moving = {name: p for name, p in self._learnt.items() if only is None or name in only}
        optimiser = self.optimiser(moving, moments, round_config.rate, self.weight_decay)
        members = network.members()
        with runtime.seeded(seed, runner.device):
            for number, member in enumerate(members):
                for _ in range(round_config.epochs):
                    for batch, step in epoch(number):
                        self.objective(member, batch, step).backward()
                        if correction:
                            correction.apply(moving, self.weight_decay)
                        optimiser.step()
                    if after_epoch and member is members[-1]:
                        after_epoch(network.weights())
        if only is not None:
            network.zero_grad()
        network.finish(examples.batch(rows) for rows in runner.blocks(len(examples)))
        return network.weights(), optimiser.moments()

    @cached_property
    def _dense(self) -> Dense | None:
        is_usual = self.objective == Supervised(head_loss) and self.optimiser is Adam
        return Dense.of(self.runner.shared) if is_usual and not self.loss_options else None

    @cached_property
    def _learnt(self) -> dict[str, Tensor]:
        return {name: p for name, p in self.runner.shared.named_parameters() if p.requires_grad}

    def _batches(self, examples: Examples, order: Array) -> Iterator[Batch]:
        """Small batches are fetched and augmented several at a time."""
        parts = batches(order, self.batch_size)
        at_once = max(1, self.runner.block_size // self.batch_size)
        for start in range(0, len(parts), at_once):
            group = parts[start : start + at_once]
            inputs, targets = augment(*examples.batch(np.concatenate(group)), self.augmentations, self.noise)
            sizes = [len(rows) for rows in group]
            yield from map(Batch, inputs.split_with_sizes(sizes), targets.split_with_sizes(sizes))

    def step(
        self,
        examples: Examples,
        order: Array,
        age: int,
        global_network: Callable[[], Network],
        pool: Samples,
        rng: np.random.Generator,
    ) -> Step:
        """What a loss is told throughout an epoch."""

        def unlabelled(count: int) -> Tensor:
            return self.runner.inputs(pool, rng.choice(len(pool), min(count, len(pool)), replace=False))

        shares = examples.shares(order), examples.label_shares
        return Step(
            age,
            *shares,
            global_network,
            unlabelled,
            rng,
            self.regulariser,
            self.runner.target,
            self.loss_options,
        )
