"""FEAL's and Hybrid-EDL's parts, for your own heads, losses and training code. docs/nn.md shows them at work.

Classes are on axis 1 throughout: α and logits are (batch, K), or (batch, K, H, W) for masks.
"""

from feal.methods.feal.head import EvidentialHead, Head
from feal.models.network import Batch, Step
from feal.nn.outputs import aleatoric, apply_omega, epistemic, omega_counts, probabilities, search_omega
from feal.nn.training import Oversampler, evidential_dice_loss, evidential_loss

__all__ = [
    "Batch",
    "EvidentialHead",
    "Head",
    "Oversampler",
    "Step",
    "aleatoric",
    "apply_omega",
    "epistemic",
    "evidential_dice_loss",
    "evidential_loss",
    "omega_counts",
    "probabilities",
    "search_omega",
]
