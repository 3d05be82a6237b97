"""Each site sends a `Summary` of its data, and all of them then use one `Schema` of input and output."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from feal.schema.geometry import GEOMETRIES, Geometry, Modality
from feal.schema.names import name_key

TaskName = Literal["classification", "multilabel", "segmentation"]
Levels = tuple[float, float]
"""The pixel values that are black and white."""

DEFAULT_IMAGE_SIZE = 64
MAX_CLASSES = 1000
USUAL_LEVELS = ((0.0, 1.0), (0.0, 255.0))
IGNORED = 255
"""In a mask of class indices, a pixel that is left out of the loss and the metrics; likewise a label that
is not known in multi-label data."""


class Record(BaseModel):
    """A record is frozen, and refuses unknown fields and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Moments(Record):
    """Moments are a channel's or column's number of values, their sum, and their scatter about the mean."""

    count: float = Field(default=0, ge=0)
    total: float = 0
    scatter: float = Field(default=0, ge=0)


class Named(Record):
    """A named record is equal to another whatever the spelling of their headers."""

    name: str
    """The key by which a column is matched."""
    header: str = ""
    """The name as it was typed. It serves messages alone, so two spellings are one column."""

    @property
    def title(self) -> str:
        return self.header or self.name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) | {"header": self.header} == vars(self)


class ColumnSummary(Named):
    """A column's summary has `moments` for numbers, `categories` for text, and neither if it is empty."""

    moments: Moments | None = None
    categories: list[str] | None = None


class Column(Named):
    """A column becomes one standardised input with gaps at the mean, or for text one input per category."""

    mean: float = 0
    std: float = 1
    categories: list[str] | None = None


class Sound(Record):
    """These settings turn a recording into a spectrogram."""

    sample_rate: int
    seconds: float
    mels: int


class Encoded(Record):
    """This is a frozen backbone's input. In classification, the schema's columns are then its features."""

    modality: Modality
    shape: tuple[int, ...]
    weights: str | None = None
    """A digest of the backbone's weights."""

    @property
    def geometry(self) -> Geometry:
        return GEOMETRIES[self.modality](self.shape)


class Preprocessing(Record):
    """These settings prepare the input of a published backbone."""

    whole_patches: bool = True
    """Whether an image is resized so that the backbone's patches divide it."""
    torchvision_scaling: tuple[list[float], list[float]] | None = None
    """The mean and standard deviation for torchvision's backbones. Unset: those of their weights."""


class Plan(Record):
    """A plan is the one grid, spacing and intensity rule on which the sites read their images or scans."""

    size: tuple[int, ...]
    spacing: tuple[float, ...] | None = None
    """The distance between voxels along each axis. Without it, each sample is resized to fit."""
    in_millimetres: bool = False
    """If not, the distance is in the voxels of each sample's file."""
    windows: list[Levels | None] | None = None
    """For each channel of a scan, the values that are black and white, or None if each scan is standardised
    by itself. Without the list, the samples are pictures of 8 bits."""


class Form(Record):
    """A form holds what a site's summary and the federation's schema have in common."""

    task: TaskName
    modality: Modality
    shape: tuple[int, ...]
    """One input: (C, H, W), (C, slices, H, W), (1, mels, frames), (C, L) or (D,)."""
    classes: list[str]
    """In segmentation the background is first. In multi-label data they are the labels."""
    mask_values: list[list[str]] = Field(default_factory=list)
    """For each class, the values that stand for it in a mask file, as in `255` or `#ff0000`."""
    ignore_value: str | None = None
    """The value in a mask file that becomes `IGNORED`."""
    intensity: Levels | None = None
    """The scale of images that have more than 8 bits."""
    plan: Plan | None = None
    sound: Sound | None = None
    encoded: Encoded | None = None

    @property
    def geometry(self) -> Geometry:
        """The layout of what the trained network takes, which is a row if a frozen backbone comes first."""
        return GEOMETRIES[self.modality](self.shape)

    @property
    def sample_geometry(self) -> Geometry:
        """The layout of the samples themselves, before any frozen backbone."""
        return self.encoded.geometry if self.encoded else self.geometry


class Summary(Form):
    """A summary is all that the server learns of a site's data. Its sums are over the training pool."""

    channels: list[Moments] = Field(default_factory=list)
    enlarged_channels: list[Moments] = Field(default_factory=list)
    """The same at the default image size, which serves if the sites' own sizes differ."""
    columns: list[ColumnSummary] = Field(default_factory=list)
    needs_plan: bool = False
    """Whether the site waits for the federation's plan. Until then, the sizes in its shapes are 0."""
    histograms: list[tuple[int, int]] = Field(default_factory=list)
    """The bins that are not empty, and their counts, of the histograms from which the plan is chosen."""

    def before_plan(self) -> "Summary":
        """Give the summary without the grid and windows that the site's own samples would lead to."""
        geometry = self.sample_geometry
        shape = {"shape": (geometry.channels, *[0] * len(geometry.size))}
        blank: dict[str, object] = {"encoded": self.encoded.model_copy(update=shape)} if self.encoded else {}
        blank |= shape if self.geometry.has_pixels else {}
        return self.model_copy(update=blank | {"plan": None, "needs_plan": True})


class Schema(Form):
    """A schema holds enough to turn new input into the model's input, with no training data."""

    mean: list[float] = Field(default_factory=list)
    std: list[float] = Field(default_factory=list)
    """Per channel, of images in [0, 1], spectrograms or signals."""
    columns: list[Column] = Field(default_factory=list)
    preprocessing: Preprocessing = Preprocessing()

    def extends(self, earlier: "Schema") -> bool:
        """Say whether it is the same but for classes, or a class's mask values, added at the end."""
        values = [now[: len(then)] for now, then in zip(self.mask_values, earlier.mask_values, strict=False)]
        return earlier == self.model_copy(
            update={"classes": self.classes[: len(earlier.classes)], "mask_values": values}
        )

    def index_of(self, label: str) -> int | None:
        key = name_key(label)
        return next((i for i, name in enumerate(self.classes) if name_key(name) == key), None)
