"""What a site minimises. Each objective is a function `(network, batch, step) -> loss`."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from feal.models.network import BaseHead, Batch, Network, Objective, Step

TINY = 1e-8

Criterion = Callable[[BaseHead, Tensor, Tensor, Step], Tensor]
"""A loss of a head's logits and their targets."""


def head_loss(head: BaseHead, logits: Tensor, targets: Tensor, step: Step) -> Tensor:
    return head.loss(logits, targets, step)


@dataclass(frozen=True)
class Supervised:
    """A criterion, summed over the network's exits."""

    criterion: Criterion

    def __call__(self, network: Network, batch: Batch, step: Step) -> Tensor:
        first, *others = (
            self.criterion(network.head, z, batch.targets, step) for z in network.exits(batch.inputs)
        )
        return sum(others, first)


@dataclass(frozen=True)
class Proximal:
    """FedProx: another objective, plus μ/2·‖w − w_global‖²."""

    objective: Objective
    mu: float

    def __call__(self, network: Network, batch: Batch, step: Step) -> Tensor:
        pairs = zip(network.parameters(), step.global_network().parameters(), strict=True)
        distance = torch.stack([(local - sent.detach()).square().sum() for local, sent in pairs]).sum()
        return self.objective(network, batch, step) + self.mu / 2 * distance


def kafal(network: Network, batch: Batch, step: Step) -> Tensor:
    """KAFAL's loss (Cao et al., 2023): class priors on the logits, and distillation on the pool."""
    # Relative to the largest class: softmax cannot tell, and evidence keeps its scale.
    prior = (step.shares / step.shares.max()).clamp(min=TINY).log().float()
    loss = network.head.loss(network(batch.inputs) + prior, batch.targets, step)
    if step.round == 0 or len(inputs := step.unlabelled(len(batch.inputs))) < 2:
        return loss
    return loss + _distillation(network, inputs, step)


def _distillation(network: Network, inputs: Tensor, step: Step) -> Tensor:
    """Follow the global model on mixed pool samples, most closely for the classes that are rare here."""
    partner = torch.randperm(len(inputs), device=inputs.device)
    beta = inputs.new_tensor(step.rng.beta(2, 2, len(inputs)))
    mixed = torch.lerp(inputs[partner], inputs, beta.view(-1, *[1] * (inputs.ndim - 1)))
    with torch.no_grad():
        target = step.global_network().probabilities(mixed)
    shares = step.label_shares.float()
    rarity = torch.where(shares > 0, 1 / shares, 0)
    rarity = (rarity / rarity.sum())[target.argmax(dim=1)]
    log_p = network.probabilities(mixed).clamp(min=TINY).log()
    divergence = (target.xlogy(target) - target * log_p).mean(dim=1)
    return (torch.lerp(rarity[partner], rarity, beta) * divergence).mean()
