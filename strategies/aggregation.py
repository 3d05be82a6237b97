"""An aggregation rule to copy: `feal run --set train.aggregation=strategies/aggregation.py:clipped`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]


def clipped(
    current: Weights, updates: Sequence[Weights], sizes: Sequence[int], state: Weights, limit: float = 1.0
) -> Weights:
    """FedAvg in which no site's step is longer than `limit` times the median step."""
    steps = [{name: update[name] - current[name] for name in current} for update in updates]
    lengths = np.array([np.sqrt(sum(np.square(part).sum() for part in step.values())) for step in steps])
    scales = np.minimum(1, limit * np.median(lengths) / np.maximum(lengths, 1e-12))
    shares = scales * sizes / sum(sizes)
    return {
        name: current[name] + sum(share * step[name] for share, step in zip(shares, steps, strict=True))
        for name in current
    }
