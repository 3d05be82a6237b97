"""Choosing which samples to label. A strategy is a function `(pool, budget, rng, **options) -> indices`."""

from feal.query.contract import Epoch, Strategy, strategy
from feal.query.pool import Pool, Source
from feal.query.registry import available, resolve, select

__all__ = ["Epoch", "Pool", "Source", "Strategy", "available", "resolve", "select", "strategy"]
