"""An experiment: everything that decides a run's result."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PlainValidator, ValidationError

from feal.config import parsing
from feal.config.data import DataConfig
from feal.config.section import Section
from feal.errors import InputError

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0)]


def _amount(value: object) -> int | str:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 1:
        return value
    if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+ ?%", value) and 0 < float(value[:-1]) <= 100:
        return value
    raise ValueError('should be a whole number of at least 1, or a share of the pool such as "5%"')


Amount = Annotated[int | str, PlainValidator(_amount)]


def count_of(amount: int | str, pool: int) -> int:
    """How many samples an amount stands for in a pool of this size. A share is at least one sample."""
    return amount if isinstance(amount, int) else max(1, math.floor(float(amount[:-1]) * pool / 100 + 0.5))


class ModelConfig(Section):
    backbone: str = "auto"
    """`mlp`, `cnn`, `fcn`, `unet`, a torchvision name, `timm:NAME` or `file.py:function`. `auto` suits
    the data."""
    pretrained: bool = True
    """Start a torchvision or timm backbone from its published weights."""
    width: Annotated[int, Field(ge=1, le=8192)] | None = None
    """The first layer's width in a built-in backbone. Unset: each backbone's own."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout between the backbone and the head."""
    head: Literal["edl", "softmax"] = "edl"
    """What turns features into a prediction."""
    evidence: Literal["exp", "relu", "softplus", "squared"] = "exp"
    """How the `edl` head turns a logit into α."""


class TrainConfig(Section):
    rounds: Count = 30
    """Rounds of federated training in each cycle."""
    epochs: Count = 2
    """Local epochs in each round."""
    batch_size: Annotated[int, Field(ge=2)] = 32
    """Samples in each step."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """Adam's rate. Unset: 0.003, or 0.0005 for a torchvision or timm backbone."""
    schedule: Literal["constant", "cosine", "step"] = "cosine"
    """How the rate falls over a cycle's rounds; `step` divides it by ten half-way."""
    weight_decay: Weight = 5e-4
    """Adam's L2 penalty."""
    regulariser: Weight | None = None
    """λ, the weight of the evidential loss's KL and evidence terms. Unset: the paper's."""
    oversample: bool = True
    """Balance each site's classes anew in every epoch."""
    epoch_cap: Annotated[float, Field(ge=1)] = 3.0
    """An oversampled epoch is at most this many times as long as the site's labelled set."""
    augment: bool = True
    """Augment training batches, as suits the data."""
    loss: Literal["auto", "kafal"] = "auto"
    """`auto` is the head's own loss. `kafal` adds class-prior logits and distillation on the pool."""
    aggregation: str = "fedavg"
    """`fedavg`, `fedprox`, `fedavgm`, `fedadam`, `fedyogi`, `median` or `file.py:function`."""
    aggregation_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the aggregation."""
    participation: Share = 1.0
    """The share of sites that train in each round."""
    restart: bool = True
    """Start each cycle from new weights."""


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
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the strategy."""


class CalibrationConfig(Section):
    enabled: bool = True
    """Search for Hybrid-EDL's ω after training."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of acquired labels held out for it. They count against the budget."""
    sampling: bool = True
    """Give the query strategy the calibrated global α."""


class Experiment(Section):
    """Build one from keyword arguments shaped like the file, or with `Experiment.load`."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the split, the first labels, the initial weights and every other draw."""
    engine: Literal["local", "flower"] = "local"
    """In this process, or as a Flower simulation on Ray. The results are the same."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """Threads per site. Results are reproducible for a given number."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    query: QueryConfig = QueryConfig()
    calibration: CalibrationConfig = CalibrationConfig()

    @classmethod
    def load(
        cls, file: str | os.PathLike[str] | None = None, settings: Mapping[str, Any] | None = None
    ) -> Self:
        """Read an experiment file, if any, then apply `settings` such as `{"query.budget": 25}`."""
        if file is None:
            return cls().updated(settings or {})
        path = Path(file).expanduser()
        tree = parsing.anchor_paths(parsing.read_toml(path), path.resolve().parent)
        return cls._checked(tree, f"{path}: ").updated(settings or {})

    def updated(self, settings: Mapping[str, Any]) -> Self:
        """A copy with these dotted keys changed, and with relative paths made absolute."""
        tree = parsing.with_settings(self.model_dump(), settings)
        return self._checked(parsing.anchor_paths(tree, Path.cwd()), "")

    @classmethod
    def _checked(cls, tree: dict[str, Any], origin: str) -> Self:
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            raise InputError(origin + parsing.explain(error, cls)) from None
