"""The arrays that a query strategy declares, summed over the sites before each query."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feal.errors import InputError
from feal.federation.messages import LastCycle, Request
from feal.federation.statistic import Layout, SiteView, Statistic, departure, layout_of, zeros
from feal.maths.arrays import Arrays
from feal.models import ModelRunner
from feal.query import Strategy
from feal.query.synthetic_pool import SyntheticPool


class SumForStrategy(Request):
    """It asks for the strategy's sums. Arrays: as in `Acquire`."""

    last: LastCycle


@dataclass(frozen=True)
class StrategySums(Statistic[SumForStrategy]):
    """The statistic behind `pool.sums`."""

    strategy: Strategy
    runner: ModelRunner

    request = SumForStrategy

    @property
    def says(self) -> str:  # type: ignore[override]
        what = "sums of samples' features" if self.sums_features() else "sums"
        return f"the {what} that the strategy '{self.strategy.name}' declares: {', '.join(self.declared)}"

    def sums_features(self) -> bool:
        return self._depends_on_features

    @cached_property
    def _depends_on_features(self) -> bool:
        """Two made-up sites tell, which differ in their features alone."""
        one = self._rehearsed(40, 2, self.runner.feature_width)
        try:
            other = self._rehearsed(40, 2, self.runner.feature_width + 1)
        except InputError:  # It was written for this model's features.
            return True
        return one.keys() != other.keys() or not all(np.array_equal(one[name], other[name]) for name in one)

    def _rehearsed(self, size: int, repeats: int, width: int) -> Arrays:
        runner, classes = self.runner, len(self.runner.schema.classes)
        made_up = SyntheticPool(
            size=size,
            classes=classes,
            labels=tuple(range(classes)) * repeats,
            width=width,
            evidential=runner.evidential,
            pixels=runner.target.blank()[1].shape[1:] if runner.target.per_pixel else (),
            multilabel=runner.target.multilabel,
        )
        return self.strategy.rehearse_sums(made_up.pool())

    @cached_property
    def declared(self) -> Layout:
        """Read from two made-up sites of different sizes, so that no per-sample array can ever be sent."""
        small, large = (self._rehearsed(*site, self.runner.feature_width) for site in ((40, 2), (53, 3)))
        if difference := departure(large, layout_of(small)):
            raise InputError(
                f"The sums of the strategy '{self.strategy.name}' should have the same shapes at every site, "
                f"but with more samples {difference}."
            )
        return layout_of(small)

    def layout(self, request: SumForStrategy) -> Layout:
        return self.declared

    def at_site(self, site: SiteView, request: SumForStrategy) -> Arrays:
        pool = site.pool(request.cycle, request.arrays, request.last)
        sums = self.strategy.sums_of(pool) if len(pool) or pool.labelled else zeros(self.declared)
        if departure(sums, self.declared):
            raise InputError(
                f"The sums of the strategy '{self.strategy.name}' changed their names or shapes."
            )
        return sums
