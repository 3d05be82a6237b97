"""The `[data]` table says how data is read, split and dealt to sites."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from feal.config.fields import Grid, Section
from feal.schema import TaskName, name_key

BUILT_IN = ("digits", "two-clusters", "mnist", "fashion-mnist", "cifar10", "cifar100", "svhn")
MAX_SITES = 1000
UNKNOWN = "unknown"
"""The answer for a sample of `data.unknown`, and the name of the set of such test samples."""


def _rising(levels: list[float]) -> list[float]:
    if len(levels) != 2 or levels[0] >= levels[1]:
        raise ValueError("should give black and then a higher value for white")
    return levels


def _three(spacing: list[float]) -> list[float]:
    if len(spacing) != 3:
        raise ValueError("should give the millimetres between slices, rows and columns")
    return spacing


Spacing = Annotated[list[Annotated[float, Field(ge=0.001, le=1000)]], AfterValidator(_three)]


class DataConfig(Section):
    source: str = "digits"
    """A built-in name, a file or folder whose layout is detected, or a reader as `file.py:function`."""
    label: str | Annotated[list[str], Field(min_length=2)] = "auto"
    """The column of labels. `auto` looks for the usual names; `none` treats the data as unlabelled. A list
    names a column of 0 and 1 for each label of multi-label data."""
    site: str = "auto"
    """The column of sites. `none` ignores the data's own sites and partitions it."""
    split: str = "auto"
    """The column that says `train` or `test`. `none` ignores the data's own split and draws one."""
    test_split: str | int | None = None
    """The value of the data's own split that is the test set, such as `train` or a fold's number. All other
    samples form the pool. Unset: `test`, or else `val`."""
    validation: Literal["pool", "unused"] = "pool"
    """Whether the data's own `val` split joins the pool or is left out, where it is not the test set."""
    group: str = "auto"
    """The column of patients or lesions, whose samples stay on one side of every split; or `none`. `auto`
    looks for the usual names, for an id that repeats, and for patients in the files' paths."""
    group_scope: Literal["auto", "site", "all"] = "auto"
    """Whether one patient id at two sites is two patients (`site`) or one (`all`). `auto` takes it for one,
    unless most of a site's ids recur elsewhere with unrelated labels."""
    id: str = "auto"
    """The column that names each sample. With `none`, a sample's path or its place in the table does."""
    path: str = "auto"
    """A manifest's column of files; or, without a table, a part of the path that only the images have. `none`
    reads a table as features, and a folder without its tables."""
    mask: str = "auto"
    """A manifest's column of masks; or, without a table, a part of the path that only the masks have; or
    `none`."""
    task: Literal["auto", TaskName] = "auto"
    """`auto` is `segmentation` where the data has masks, `multilabel` where its labels are as `a|b` or a
    matrix of 0 and 1, and otherwise `classification`."""
    blank: Literal["auto", "unknown", "absent"] = "auto"
    """What an empty cell means in multi-label data. `auto` is `unknown`, unless a label's column has 1s and
    blanks but no 0."""
    infer: bool = True
    """Work out what the data only implies: patients from paths and repeated ids, -1 as no label, lists in
    text as several labels, and what a second table or an annotation file adds."""
    unit: Literal["slice", "volume"] = "slice"
    """What is queried, paid for and predicted where the files are scans. 3-D arrays are always volumes."""
    classes: list[str | int] | None = None
    """The classes, in order. Needed where the data has no labels; otherwise any other label is refused.
    In segmentation, names for the masks' values, background first."""
    unknown: list[str | int] = Field(default_factory=list)
    """Classes outside the task. They lie in the pools, cost a label when queried, and are never learnt. Their
    test samples are not classified, but are the out-of-distribution set `unknown`."""
    mask_values: list[int | str | list[int | str]] | None = None
    """Each class's value in a mask, background first, as in `[255, 128, 0]`, `[0, "#ff0000"]` or
    `[0, [1, 2]]`. Unset: the values found."""
    ignore_value: int | str | None = None
    """The value in a mask, such as 255, of pixels to leave out of the loss and the metrics."""
    features: list[str] | None = None
    """The columns to learn from. Unset: all that have no other role and do not look like ids."""
    ignore: list[str] = Field(default_factory=list)
    """Columns to leave out."""
    categorical: list[str] = Field(default_factory=list)
    """Columns whose numbers are codes, not amounts."""
    missing: list[int | float | str] = Field(default_factory=list)
    """Numbers or words that mean a missing value in any feature or signal, as in `[-9999, "unknown"]`."""
    decimal: Literal["auto", ".", ","] = "auto"
    """A table's decimal mark, for when its numbers do not show it."""
    modality: Literal["auto", "image", "signal"] = "auto"
    """What the arrays in an `.npz` file are, for when their names and shapes do not show it."""
    image_size: Annotated[int, Field(ge=8, le=2048)] | None = None
    """Images and slices are resized to fit a square of this many pixels. Unset, for masks: their usual size,
    up to 512 pixels. Otherwise their own size if all share one of at most 64 pixels, and else 64."""
    fit: Literal["pad", "stretch"] = "pad"
    """With `pad`, images keep their proportions. `stretch` resizes each to fill the square, which is then 64
    pixels unless you give `image_size`. With `spacing = "none"`, it stretches scans to one size too."""
    spacing: Literal["auto", "none"] | Spacing = "auto"
    """Scans are resampled to so many millimetres between slices, rows and columns, as in `[3.0, 0.5, 0.5]`.
    `auto` is the pools' median, made coarser if the grid would be too large. `none` ignores the files'."""
    volume_size: Grid | None = None
    """Whole volumes are stretched to this many slices, rows and columns, whatever their spacing. Unset: they
    are resampled to `spacing` and padded, with `image_size` rows and columns if that is set."""
    mask_grid: Literal["own", "model"] = "own"
    """The grid on which masks are scored. With `own`, it is that of the image's file. `model` scores resized
    masks, as some papers do, which flatters small structures."""
    intensity_rule: Literal["auto", "ct", "mri", "bytes"] = "auto"
    """How scans are scaled. `ct` clips all to one window found from the pools, and `mri` standardises each.
    `auto` tells them apart by headers and values. `bytes` keeps 8 bits, of DICOM CT's ±1000 or a scan's
    range, and reads DICOM headers as feal 0.2 did."""
    bit_depth: Annotated[int, Field(ge=8, le=16)] = 16
    """How many bits of a 16-bit image are in use, which sets the value that is white."""
    intensity: Annotated[list[float], AfterValidator(_rising)] | None = None
    """The values that are black and white in volumes and in images of more than 8 bits, as in `[-160, 240]`.
    Unset: one scale is found from the pools' images, and scans follow `intensity_rule`."""
    intensity_from: Literal["pools", "all"] = "pools"
    """The images from which that scale is found. `all` includes the test images."""
    empty_slices: bool = True
    """Keep the slices of a volume whose mask is all background."""
    sample_rate: Annotated[int, Field(ge=1000, le=96_000)] = 4000
    """Audio is resampled to this many hertz."""
    clip_seconds: Annotated[float, Field(ge=0.25, le=60)] = 8.0
    """Audio is cut, or repeated, to this length."""
    mels: Annotated[int, Field(ge=8, le=256)] = 64
    """Bands in a spectrogram."""
    test: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share held out for testing where the data has no split."""
    test_set: Literal["sites", "shared"] = "sites"
    """With `sites`, each site is tested on samples like its pool's. `shared` is one test set for the whole
    federation: each site scores an even part of every class, and the pooled score is that of all of it."""
    sites: Annotated[int, Field(ge=1, le=MAX_SITES)] | None = None
    """How many sites to make where the data names none. Unset: 4, or as many as the pool has groups."""
    only_sites: Annotated[list[str | int], Field(min_length=1)] | None = None
    """The sites that take part in a simulation, by name. Unset: all of them."""
    hold_out: Annotated[str, Field(min_length=1)] | int | None = None
    """A site that stands for an unseen centre. All of it is test data: it trains and queries nothing, and is
    scored apart from the pooled score."""
    partition: Literal["iid", "dirichlet", "dirichlet-equal", "shards"] = "iid"
    """How samples are dealt to those sites. `dirichlet-equal` makes sites of one size, as LoGo does."""
    concentration: Annotated[float, Field(gt=0)] = 0.5
    """Of both Dirichlet partitions: the smaller, the more the sites' classes differ."""
    imbalance: Annotated[float, Field(ge=1)] | list[Annotated[float, Field(gt=0, le=1)]] | None = None
    """Thin the training pool until its largest class is this many times its smallest, or list the share to
    keep of each class. Unset: `digits` keeps from all to a tenth of each class, and other data is whole."""
    thinning: Literal["ratio", "shares", "ordered"] = "ratio"
    """With `shares`, `imbalance = 10` keeps from all to a tenth of each class, whatever ratio that leaves.
    `ordered` is the usual long tail, which falls in the classes' own order whatever the seed."""
    duplicates: Literal["auto", "together", "apart"] = "auto"
    """Whether identical samples stay on one side of every split, and count as one patient. `auto` keeps
    copies together, but not rows that are alike by chance, nor a blank image that many patients have."""
    ood: dict[str, str] = Field(default_factory=dict)
    """Out-of-distribution sets by name, each a path or a built-in name, as in `ood.far = "svhn"`."""

    @property
    def unfamiliar(self) -> list[str]:
        """The names of all out-of-distribution sets."""
        return [*self.ood, *[UNKNOWN] * bool(self.unknown)]

    def holds_out(self, site: str) -> bool:
        return self.hold_out is not None and name_key(str(self.hold_out)) == name_key(site)
