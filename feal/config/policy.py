"""A centre's policy says what an experiment may use there, and what may leave."""

from typing import Annotated, Self

from pydantic import Field

from feal.config.fields import Count, Section


class Policy(Section):
    """A centre's `node.toml` fills it. No experiment can change it."""

    label: str | Annotated[list[str], Field(min_length=2)] = "auto"
    """The column of labels, as in `data.label`. `auto` is the column with a usual name."""
    classes: Annotated[list[str | int], Field(min_length=2)] | None = None
    """The classes that an experiment may use. Unset: those in the column of labels."""
    columns: Annotated[list[str], Field(min_length=1)] | None = None
    """The columns of a table that an experiment may learn from. Unset: those that feal finds unaided."""
    min_centres: Count = 3
    """The fewest centres, this one included, whose replies may be summed."""
    min_labels: Count = 5
    """The fewest patients by which the labels behind a reply may change from one cycle to the next."""
    plain: bool = False
    """Whether replies may leave unmasked."""
    site_scores: bool = False
    """Whether the centre's own scores may go to the server."""
    analytic: bool = False
    """Whether sums of features may leave, as the analytic head and `bait` need."""

    @property
    def min_of_class(self) -> int:
        """The fewest patients by which a sum of one class's features may change."""
        return max(2, self.min_labels // 2)

    @classmethod
    def simulated(cls, secure: bool) -> Self:
        """A secure simulation has a centre's defaults, and takes the consent to sums of features as given."""
        if secure:
            return cls(analytic=True)
        return cls(min_centres=1, min_labels=1, plain=True, site_scores=True, analytic=True)
