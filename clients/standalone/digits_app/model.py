"""Both sides build this network."""

import numpy as np
import torch
from flwr.app import ArrayRecord
from numpy.typing import NDArray
from torch import Tensor, nn

import feal.nn

CLASSES = 10


class Network(nn.Module):
    def __init__(self, weights: ArrayRecord | None = None) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 64), nn.ReLU())
        self.head = feal.nn.EvidentialHead(64, CLASSES)
        if weights is not None:
            self.load_state_dict(weights.to_torch_state_dict())

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.body(pixels))

    @torch.no_grad()
    def alpha(self, pixels: Tensor) -> NDArray[np.float32]:
        return self.head.alpha(self(pixels)).numpy()
