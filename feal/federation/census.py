"""What sites say one by one in a plain run, and what they add up when replies are masked."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from feal.federation import fixed_point
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, floats
from feal.maths.arrays import Arrays
from feal.schema import Schema, planning, scaling
from feal.targets import Target

INTEGER = np.dtype(np.int64)


class CountTests(Request):
    """It asks, as a run is opened, for the number of test samples, and of sites whose split leaks."""


class CountGrids(Request):
    """It asks for the histograms from which the grid and the intensity rule of images or scans are chosen."""

    channels: int = Field(ge=1, le=1000)
    axes: int = Field(ge=2, le=3)


class SumValues(Request):
    """It asks for the number and the sum of each scaled input's values, over the pools."""

    form: Schema
    enlarged: bool


class SumSquares(SumValues):
    """It asks for their summed squares about the federation's mean. Arrays: `mean`."""


class CountClasses(Request):
    """It asks for the class counts of a cycle's training and validation labels."""


class _Tests(Statistic[CountTests]):
    request = CountTests
    says = "the number of test samples, and whether patients are on both sides of the split"

    def layout(self, request: CountTests) -> Layout:
        return {"samples": ((), INTEGER), "leaking": ((), INTEGER)}

    def at_site(self, site: SiteView, request: CountTests) -> Arrays:
        said = site.description()
        return {"samples": np.array(said.test, INTEGER), "leaking": np.array(bool(said.caveats), INTEGER)}


class _Grids(Statistic[CountGrids]):
    request = CountGrids
    says = "histograms of the sizes and spacings of the pool's images or scans, and of CT's values"

    def layout(self, request: CountGrids) -> Layout:
        empty = planning.histograms([], request.channels, request.axes)
        return {"counts": (planning.joined(empty).shape, INTEGER)}

    def at_site(self, site: SiteView, request: CountGrids) -> Arrays:
        counts = np.zeros(*self.layout(request)["counts"])
        for place, count in site.description().summary.histograms:
            counts[place] = count
        return {"counts": counts}


class _Values(Statistic[SumValues]):
    request = SumValues
    says = "the number and the sum of each column's or channel's values"

    def layout(self, request: SumValues) -> Layout:
        return floats(count=(scaling.width(request.form),), total=(scaling.width(request.form),))

    def precision(self, name: str, dtype: np.dtype[np.generic]) -> fixed_point.Precision:
        return fixed_point.RAW

    def at_site(self, site: SiteView, request: SumValues) -> Arrays:
        count, total, _ = scaling.moments(site.description().summary, request.form, request.enlarged)
        return {"count": count, "total": total}


class _Squares(_Values):
    request = SumSquares
    says = "the spread of each column's or channel's values"

    def layout(self, request: SumValues) -> Layout:
        return floats(squares=(scaling.width(request.form),))

    def at_site(self, site: SiteView, request: SumValues) -> Arrays:
        moments = scaling.moments(site.description().summary, request.form, request.enlarged)
        return {"squares": scaling.squares_about(request.arrays["mean"], moments)}


TESTS, GRIDS, VALUES, SQUARES = OF_THE_OPENING = _Tests(), _Grids(), _Values(), _Squares()
"""A site serves these before it knows the agreed form, and so before it has a method."""


@dataclass(frozen=True)
class ClassCounts(Statistic[CountClasses]):
    """The labels by class, as `Acquired` has them in a plain run."""

    target: Target

    request = CountClasses
    needs_company = True
    says = "how many labels each class has"

    def layout(self, request: CountClasses) -> Layout:
        width = self.target.class_counts(self.target.blank()[1]).shape[1]
        return {"training": ((width,), INTEGER), "validation": ((width,), INTEGER)}

    def at_site(self, site: SiteView, request: CountClasses) -> Arrays:
        labels = site.labels(request.cycle)
        return {
            name: self.target.class_counts(labelled.targets).sum(axis=0, dtype=INTEGER)
            for name, labelled in {"training": labels.training, "validation": labels.validation}.items()
        }
