"""The `[data]` table."""

from typing import Annotated, Literal

from pydantic import Field

from feal.config.section import Section

BUILT_IN = ("digits", "mnist", "cifar10", "svhn")
MAX_SITES = 1000


class DataConfig(Section):
    source: str = "digits"
    """A built-in name, or a file or folder whose layout is detected."""
    label: str = "auto"
    """The column of labels. `auto` looks for the usual names."""
    site: str = "auto"
    """The column of sites. `none` ignores the data's own sites and partitions it."""
    split: str = "auto"
    """The column that says `train` or `test`. `none` ignores the data's own split and draws one."""
    group: str = "auto"
    """The column of patients or lesions, whose samples stay on one side of every split; or `none`."""
    image_size: Annotated[int, Field(ge=8, le=2048)] = 64
    """Images are resized to a square of this many pixels."""
    test: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share held out for testing where the data has no split."""
    sites: Annotated[int, Field(ge=1, le=MAX_SITES)] = 4
    """How many sites to make where the data names none."""
    partition: Literal["iid", "dirichlet", "shards"] = "iid"
    """How samples are dealt to those sites."""
    concentration: Annotated[float, Field(gt=0)] = 0.5
    """Of the `dirichlet` partition: the smaller, the more the sites' classes differ."""
    imbalance: Annotated[float, Field(ge=1)] | list[Annotated[float, Field(gt=0, le=1)]] | None = None
    """Thin the training pool to this largest:smallest ratio, or by a share per class. Unset: 10 for
    `digits`, and no thinning otherwise."""
