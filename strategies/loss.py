"""A loss to copy: `feal run --set train.loss=strategies/loss.py:remembering`."""

import torch
from torch import Tensor

import feal.nn

WEIGHT = 0.5


def remembering(network: torch.nn.Module, batch: feal.nn.Batch, step: feal.nn.Step) -> Tensor:
    """The head's own loss, plus a pull towards the global model on the classes that this site lacks."""
    logits = network(batch.inputs)
    with torch.no_grad():
        remembered = step.global_network()(batch.inputs)
    lacking = (step.label_shares == 0).view(-1, *[1] * (logits.ndim - 2))
    drift = (lacking * (logits - remembered).square()).mean()
    return network.head.loss(logits, batch.targets, step) + WEIGHT * drift
