"""One plug-in of each kind that version 0.1.0 took. The stored trials know this file by its digest."""

from pathlib import Path

import numpy as np
import pandas as pd
from torch import nn

import feal


def read():
    return pd.read_csv(Path(__file__).with_name("table.csv"))


def body(shape):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.Tanh())


def plain_mean(current, updates, sizes, state):
    return {name: np.mean([update[name] for update in updates], axis=0) for name in current}


@feal.strategy(statistic=lambda pool: float(pool.alpha("global").sum(axis=1).mean()))
def far_from_usual(pool, budget, rng):
    return np.argsort(-np.abs(pool.alpha("global").sum(axis=1) - pool.statistic))[:budget]
