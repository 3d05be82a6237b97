"""The models that some strategies train for a query alone, with their papers' recipes."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from feal.models import Network, runtime
from feal.training.examples import Examples, batches
from feal.training.learner import Learner

BATCH = 64
TEMPERATURE, DISTILLED = 4, 0.9
PATIENCE = 5

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def train_local_only(learner: Learner, network: Network, examples: Examples, seed: int) -> Network:
    """LoGo's model: the site's own labels alone, for 50 epochs or until it fits 99% of them."""
    with runtime.seeded(seed, learner.device):
        for _, accuracy in _epochs(learner, network, examples, lambda own, _logits, _inputs: own, 0.01, 50):
            if accuracy >= 0.99:
                break
    return network.eval()


def train_student(
    learner: Learner, network: Network, teacher: Network, examples: Examples, seed: int
) -> Network:
    """IFAL's model: the global model distilled on the site's labels, until the loss stops falling."""

    def distil(own: Tensor, logits: Tensor, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            target = functional.softmax(teacher(inputs) / TEMPERATURE, dim=1)
        gap = functional.kl_div(
            functional.log_softmax(logits / TEMPERATURE, dim=1), target, reduction="batchmean"
        )
        return (1 - DISTILLED) * own + DISTILLED * TEMPERATURE**2 * gap

    lowest, lowest_at = math.inf, 0
    with runtime.seeded(seed, learner.device):
        for epoch, (loss, _) in enumerate(_epochs(learner, network, examples, distil, 0.001, 500)):
            if loss < lowest:
                lowest, lowest_at = loss, epoch
            elif epoch - lowest_at >= PATIENCE:
                break
    return network.eval()


def _epochs(
    learner: Learner, network: Network, examples: Examples, combine: Loss, rate: float, count: int
) -> Iterator[tuple[float, float]]:
    """Train with SGD, and yield each epoch's mean loss and accuracy."""
    optimiser = torch.optim.SGD(
        network.train().parameters(), rate, momentum=0.9, weight_decay=1e-5, fused=True
    )
    shares = examples.shares(np.arange(len(examples)))
    for epoch in range(count):
        steps = []
        for rows in batches(torch.randperm(len(examples)).numpy(), BATCH):
            inputs, targets = examples.batch(rows)
            logits = network(inputs)
            loss = combine(learner.task.loss(network.head, logits, targets, shares, epoch), logits, inputs)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            steps.append(
                torch.stack([loss.detach().float(), (logits.argmax(dim=1) == targets).float().mean()])
            )
        mean_loss, accuracy = torch.stack(steps).mean(dim=0).tolist()
        yield mean_loss, accuracy
