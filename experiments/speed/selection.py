"""FEAL's selection, against a fresh search of the pool for every candidate."""

import numpy as np
import torch
from bench import Bench, require_same, show, timed
from torch import Tensor
from torch.nn import functional

import feal
from feal.maths import dirichlet
from feal.maths.arrays import Array

SIMILARITY, NEIGHBOURS = 0.85, 5


def select(bench: Bench) -> None:
    """500 from 10,000 × 1,008 features, against one cosine similarity and one sort for each candidate."""
    size, width, budget = bench.size((10_000, 1008, 500), (300, 64, 40))
    rng = np.random.default_rng(0)
    # Clusters of about 25 within the similarity threshold, so that the relaxation has work to do.
    centres = rng.normal(size=(size // 25, width))[rng.integers(size // 25, size=size)]
    features = np.maximum(centres + 0.35 * rng.normal(size=(size, width)), 0).astype(np.float32)
    global_alpha, local_alpha = 1 + rng.lognormal(size=(2, size, 8))

    def ours() -> list[int]:
        pool = feal.Pool.from_arrays(global_alpha, local_alpha, features)
        return list(feal.select("feal", pool, budget, similarity=SIMILARITY, neighbours=NEIGHBOURS))

    feal.select("feal", feal.Pool.from_arrays(global_alpha[:9], local_alpha[:9], features[:9]), 2)  # Imports.
    fast, chosen = timed(ours)
    slow, expected = timed(lambda: plain_choice(global_alpha, local_alpha, torch.tensor(features), budget))
    require_same("samples", chosen, expected)
    show("baseline", f"{slow:.2f} s")
    show("feal", f"{fast:.2f} s")
    show("times as fast", f"{slow / fast:.1f}")


def plain_choice(global_alpha: Array, local_alpha: Array, features: Tensor, budget: int) -> list[int]:
    epistemic = dirichlet.epistemic(global_alpha)
    aleatoric = dirichlet.aleatoric(global_alpha) + dirichlet.aleatoric(local_alpha)
    order = np.argsort(-(epistemic - epistemic.min()) * aleatoric).tolist()
    chosen: list[int] = []
    for candidate in order:
        similarity = functional.cosine_similarity(features[candidate][None], features)
        similarity[candidate] = -1
        values, nearest = (part[:NEIGHBOURS] for part in similarity.sort(descending=True))
        if values[-1] < SIMILARITY or not set(nearest.tolist()) & set(chosen):
            chosen.append(candidate)
        if len(chosen) == budget:
            return chosen
    return (chosen + [candidate for candidate in order if candidate not in chosen])[:budget]
