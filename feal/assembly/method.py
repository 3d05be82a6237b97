"""The server and the sites turn an experiment into the same objects."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from feal import query
from feal.assembly import plugin_checks
from feal.assembly.networks import runner_for
from feal.assembly.training import algorithm_for
from feal.config import Experiment, plugins
from feal.evaluation.scoring import Evaluation
from feal.federation.census import ClassCounts
from feal.federation.messages import Message
from feal.federation.statistic import Statistic
from feal.federation.strategy_mean import StrategyMean
from feal.methods.algorithm import Algorithm
from feal.models import ModelRunner
from feal.schema import Schema
from feal.training.strategy_sums import StrategySums


@dataclass(frozen=True)
class Method:
    """A method holds the objects that fit, score and query for one experiment."""

    runner: ModelRunner
    algorithm: Algorithm
    evaluation: Evaluation
    strategy: query.Strategy
    sums: StrategySums | None

    @cached_property
    def statistics(self) -> dict[type[Message], Statistic[Any]]:
        """All that a site computes for this method, by the request for it."""
        served = [
            *self.algorithm.statistics,
            *self.evaluation.statistics,
            self.sums,
            ClassCounts(self.runner.target),
        ]
        served += [StrategyMean(self.strategy)] if self.strategy.statistic else []
        return {statistic.request: statistic for statistic in served if statistic}


def assemble(experiment: Experiment, schema: Schema) -> Method:
    """The sites of one process share the result."""
    code = tuple(
        plugins.fingerprint(name) for key, name in experiment.plugins().items() if key != "data.source"
    )
    return _assembled(experiment.model_dump_json(), schema.model_dump_json(), code)


@lru_cache(maxsize=1)
def _assembled(settings: str, form: str, code: tuple[str, ...]) -> Method:
    """`code` only keeps a plug-in that was edited between two runs from being reused."""
    experiment = Experiment.model_validate_json(settings)
    runner = runner_for(experiment, Schema.model_validate_json(form), cached=True)
    metrics = plugin_checks.metrics(experiment.metrics, runner.target)
    strategy = query.resolve(experiment.query.strategy)
    return Method(
        runner=runner,
        algorithm=algorithm_for(experiment, runner),
        evaluation=Evaluation(runner, metrics, experiment),
        strategy=strategy,
        sums=StrategySums(strategy, runner) if strategy.sums else None,
    )
