"""A statistic: arrays that the server asks of sites, declared once for both sides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import numpy as np

from feal.annotation.labels import SiteLabels
from feal.config.policy import Policy
from feal.data import Samples, SiteData
from feal.federation import fixed_point
from feal.federation.messages import Description, LastCycle, Request
from feal.maths.arrays import Arrays
from feal.models import Network
from feal.query import Pool
from feal.storage.folders import SiteFolder
from feal.storage.site_state import Mark, SiteState

Layout = dict[str, tuple[tuple[int, ...], np.dtype[np.generic]]]
"""The shape and type of each array, by its name."""
Asked = TypeVar("Asked", bound=Request)


class SiteView(Protocol):
    """What a site puts at a statistic's disposal."""

    data: SiteData
    state: SiteState
    policy: Policy
    files: SiteFolder

    @property
    def guarded(self) -> bool:
        """Whether it is a real centre, or rehearses being one."""

    def description(self) -> Description:
        """All that the site can say of its data, before anything is withheld."""

    def labels(self, cycle: int) -> SiteLabels:
        """The site's labels as they stood in a cycle, less those that wait for `min_labels`."""

    def summed_pool(self, cycle: int) -> Samples:
        """The samples, taken without their labels, on which a reply may depend."""

    @property
    def scored(self) -> SiteData:
        """The data, with those test samples alone that the scores may count."""

    @property
    def probed(self) -> Samples:
        """The samples whose mean features a model's file holds."""

    def pool(self, cycle: int, arrays: Arrays, last: LastCycle) -> Pool:
        """The pool over which a strategy's sums for a cycle are taken. Arrays: as in `Acquire`."""

    def after_epoch(
        self, mark: Mark, weights: Arrays, all_labels: bool, epochs: int
    ) -> Callable[[Arrays], None] | None:
        """What the strategy wants done with the weights after each epoch of a round, if anything."""

    @property
    def novel_sets(self) -> Mapping[str, Samples]:
        """The out-of-distribution sets that the site has."""

    def keep_outlines(self, network: Network, omega: list[float] | None) -> None:
        """Write its masks for a few test images into its folder."""

    def seed(self, *purpose: str | int) -> int:
        """The site's seed for one purpose."""


class Statistic(ABC, Generic[Asked]):
    """A site computes only the statistics of the experiment that it has agreed to."""

    request: type[Asked]
    says = ""
    """What the reply holds, in plain words, for a centre that is asked to approve it."""
    needs_company = False
    """Whether a centre refuses its share of the sum unless another has training labels in that cycle too."""

    @abstractmethod
    def layout(self, request: Asked) -> Layout:
        """What every site's reply must look like. It cannot depend on how many samples a site has."""

    @abstractmethod
    def at_site(self, site: SiteView, request: Asked) -> Arrays:
        """One site's reply. Asking twice has the effect of asking once.

        A masked sum asks every site. One that has nothing to add may give no arrays, which count as zeros.
        """

    def sums_features(self) -> bool:
        """Whether the reply sums samples' features, which needs a centre's consent."""
        return False

    def is_summed(self, name: str) -> bool:
        """Whether the server needs this array's total."""
        return True

    def is_own(self, name: str) -> bool:
        """Whether this array serves the site's own scores. Beside a masked sum, it leaves only by consent."""
        return False

    def precision(self, name: str, dtype: np.dtype[np.generic]) -> fixed_point.Precision:
        """How an array is held in a masked sum."""
        return fixed_point.SUMS if dtype.kind == "f" else fixed_point.COUNTS


def layout_of(arrays: Arrays) -> Layout:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def floats(**shapes: tuple[int, ...]) -> Layout:
    return {name: (shape, np.dtype(np.float64)) for name, shape in shapes.items()}


def zeros(layout: Layout) -> Arrays:
    return {name: np.zeros(shape, dtype) for name, (shape, dtype) in layout.items()}


def departure(arrays: Arrays, layout: Layout) -> str | None:
    """How arrays differ from their layout, if they do."""
    if odd := sorted(arrays.keys() ^ layout.keys()):
        return f"the reply has {'an unknown array' if odd[0] in arrays else 'no array'} {odd[0]}"
    for name, array in arrays.items():
        shape, dtype = layout[name]
        if (array.shape, array.dtype) != (shape, dtype):
            return f"the reply has {name} as {array.dtype} {array.shape}, not {dtype} {shape}"
    return None
