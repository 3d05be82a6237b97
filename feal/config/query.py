"""The table `[query]` sets the strategy, the budget and who annotates."""

import math
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from feal.config.fields import Amount, Count, Section


def count_of(amount: int | str, pool: int) -> int:
    """How many samples an amount stands for in a pool of this size. A share is at least one sample."""
    return amount if isinstance(amount, int) else max(1, math.floor(float(amount[:-1]) * pool / 100 + 0.5))


class QueryConfig(Section):
    strategy: str = "feal"
    """A name from `feal strategies`, or `file.py:function`."""
    cycles: Annotated[int, Field(ge=1, le=10_000)] = 5
    """How many times the model is trained and evaluated. There is a query between cycles."""
    budget: Amount = 20
    """Labels per site and cycle, or a share of the site's pool such as `"5%"`."""
    initial: Amount | None = None
    """Labels drawn at random for the first cycle. Unset: `budget`."""
    limit: Amount | None = None
    """The most labels that a site may acquire in all, such as `"85%"`."""
    first: Literal["random", "coverage"] = "random"
    """How a site chooses its first batch, before there is a model: at random, or to cover its pool."""
    allocation: Literal["equal", "proportional", "adaptive"] = "equal"
    """How the federation's total is shared after the first cycle: as `budget` says, by pool size, or by
    where the most informative samples are."""
    floor: Annotated[int, Field(ge=0)] = 0
    """The fewest labels that `proportional` and `adaptive` give a site in a cycle."""
    cap: Count | None = None
    """The most labels that they give a site in a cycle."""
    oracle: Literal["simulated", "human"] = "simulated"
    """Who annotates: the data's own labels, or people, who are handed a queue."""
    audit: Annotated[int, Field(ge=0)] = 0
    """Samples per site that are drawn at random before the first query, by whole groups, and annotated. They
    join its test set, are never trained on, and count as labels."""
    suggest: bool = False
    """Show the model's guess in `feal annotate`, and start the brush from its outline. Never for an audit."""
    noise: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of simulated labels that are of a wrong class, or in multi-label data flipped. Test
    labels stay right."""
    pixels: Literal["mean", "boundary", "top"] = "mean"
    """In segmentation, which pixels' uncertainty stands for an image."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the strategy."""
