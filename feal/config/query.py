"""The table `[query]` sets the strategy, the budget and who annotates."""

import math
from typing import Annotated, Literal

from pydantic import Field, JsonValue, PlainValidator, TypeAdapter, ValidationError

from feal.config.fields import Amount, Count, Section

BY_SITE = ("budget", "initial", "limit")
"""The keys whose value may be a table, with an amount for each site."""
_AMOUNT: TypeAdapter[int | str] = TypeAdapter(Amount)


def _amounts(value: object) -> int | str | dict[str, int | str]:
    if not isinstance(value, dict):
        return _AMOUNT.validate_python(value)
    if not value or not all(isinstance(site, str) for site in value):
        raise ValueError("should name each site, as in { north = 20, south = 50 }")
    for site, amount in value.items():
        try:
            if amount != 0 or type(amount) is not int:
                _AMOUNT.validate_python(amount)
        except ValidationError:
            raise ValueError(f"""should give '{site}' a whole number, or a share such as "5%\"""") from None
    return dict(value)


Amounts = Annotated[int | str | dict[str, int | str], PlainValidator(_amounts)]


def count_of(amount: int | str, pool: int) -> int:
    """How many samples an amount stands for in a pool of this size. A share is at least one sample."""
    return amount if isinstance(amount, int) else max(1, math.floor(float(amount[:-1]) * pool / 100 + 0.5))


class QueryConfig(Section):
    strategy: str = "feal"
    """A name from `feal strategies`, or `file.py:function`."""
    cycles: Annotated[int, Field(ge=1, le=10_000)] = 5
    """How many times the model is trained and evaluated. There is a query between cycles."""
    budget: Amounts = 20
    """Labels per site and cycle, or a share of the site's pool such as `"5%"`. A table gives each site an
    amount, which may be 0: `{ north = 20, south = "5%" }`."""
    initial: Amounts | None = None
    """Labels drawn at random for the first cycle, in the same forms. Unset: `budget`."""
    limit: Amounts | None = None
    """The most labels that a site may acquire in all, in the same forms, such as `"85%"`."""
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
