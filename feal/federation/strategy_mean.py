"""The one number that a query strategy declares as its `statistic`, averaged over the sites with labels."""

from dataclasses import dataclass

import numpy as np

from feal.federation.federation import Federation
from feal.federation.messages import LastCycle, Request
from feal.federation.statistic import Layout, SiteView, Statistic, floats
from feal.maths.arrays import Arrays
from feal.query import Strategy


class AverageForStrategy(Request):
    """It asks for the strategy's statistic. Arrays: as in `Acquire`."""

    last: LastCycle


@dataclass(frozen=True)
class StrategyMean(Statistic[AverageForStrategy]):
    """The statistic behind `pool.statistic`."""

    strategy: Strategy

    request = AverageForStrategy
    says = "one number that the query strategy computes from the pool and the labels"

    def of(self, federation: Federation, last: LastCycle, arrays: Arrays) -> float | None:
        request = AverageForStrategy(cycle=federation.record.cycle, last=last, arrays=arrays)
        total, _ = federation.sum(self, request, federation.members, f"the survey of cycle {request.cycle}")
        return float(total["statistic"] / total["sites"]) if total.get("sites") else None

    def layout(self, request: AverageForStrategy) -> Layout:
        return floats(statistic=(), sites=())

    def at_site(self, site: SiteView, request: AverageForStrategy) -> Arrays:
        pool, compute = site.pool(request.cycle, request.arrays, request.last), self.strategy.statistic
        value = compute(pool) if compute and pool.labelled else None
        return {
            "statistic": np.array(value or 0, np.float64),
            "sites": np.array(value is not None, np.float64),
        }
