"""The models that some strategies train for a query alone, with their papers' recipes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feal.annotation.labels import Labelled
from feal.models import Network, runtime
from feal.training.augment import augment
from feal.training.examples import batches
from feal.training.trainer import Trainer

BATCH = 64
TEMPERATURE, DISTILLED = 4, 0.9
PATIENCE = 5

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def train_local_only(trainer: Trainer, network: Network, labelled: Labelled, seed: int) -> Network:
    """Train LoGo's model on the site's labels alone, for 50 epochs or until it fits 99% of them.

    Its recipe's only augmentation is a mirror, which it uses where the federation's training does.
    """
    mirror = [kind for kind in trainer.augmentations if kind == "mirror"]
    with runtime.seeded(seed, trainer.runner.device):
        for _, accuracy in _epochs(trainer, network, labelled, lambda loss, *_: loss, 0.01, 50, mirror):
            if accuracy >= 0.99:
                break
    return network.eval()


def train_student(
    trainer: Trainer, network: Network, teacher: Network, labelled: Labelled, seed: int
) -> Network:
    """Train IFAL's model by distilling the global one on the site's labels, until the loss stops falling."""

    def distil(loss: Tensor, logits: Tensor, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            target = functional.softmax(teacher(inputs) / TEMPERATURE, dim=1)
        gap = functional.kl_div((logits / TEMPERATURE).log_softmax(dim=1), target, reduction="batchmean")
        return (1 - DISTILLED) * loss + DISTILLED * TEMPERATURE**2 * gap

    lowest, lowest_at = math.inf, 0
    with runtime.seeded(seed, trainer.runner.device):
        for epoch, (loss, _) in enumerate(_epochs(trainer, network, labelled, distil, 0.001, 500)):
            if loss < lowest:
                lowest, lowest_at = loss, epoch
            elif epoch - lowest_at >= PATIENCE:
                break
    return network.eval()


def _epochs(
    trainer: Trainer,
    network: Network,
    labelled: Labelled,
    combine: Loss,
    rate: float,
    count: int,
    augmentations: Sequence[str] = (),
) -> Iterator[tuple[float, float]]:
    """Train with SGD, and yield each epoch's mean loss and accuracy."""
    network.train()
    optimiser = torch.optim.SGD(network.parameters(), rate, momentum=0.9, weight_decay=1e-5, fused=True)
    examples, no_pool = trainer.examples(labelled), labelled.samples.subset(np.arange(0))
    everyone, rng = np.arange(len(examples)), np.random.default_rng(0)
    step = trainer.step(examples, everyone, 0, lambda: network, no_pool, rng)
    for epoch in range(count):
        steps = []
        for rows in batches(torch.randperm(len(examples)).numpy(), BATCH):
            inputs, targets = augment(*examples.batch(rows), augmentations)
            logits = network(inputs)
            supervised = trainer.criterion(network.head, logits, targets, replace(step, round=epoch))
            loss = combine(supervised, logits, inputs)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            right = (logits.argmax(dim=1) == targets).float().mean()
            steps.append(torch.stack([loss.detach().float(), right]))
        mean_loss, accuracy = torch.stack(steps).mean(dim=0).tolist()
        yield mean_loss, accuracy
