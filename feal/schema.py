"""What each site says of its data, and the one form of input and output on which all of them agree."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from feal.errors import InputError

Task = Literal["classification", "segmentation"]
Modality = Literal["image", "audio", "signal", "table"]
T = TypeVar("T")

DEFAULT_IMAGE_SIZE = 64
MAX_CLASSES = 1000
_WHOLE = re.compile(r"([+-]?\d{1,18})(\.0*|,00?)?|[+-]?\d\.\d+[eE]\+?[01]?\d")


def plain_name(text: str) -> str:
    """A name without stray spaces, and a whole number without the decimals that a program gave it."""
    name = " ".join(unicodedata.normalize("NFC", text).replace("−", "-").split())
    if not (number := _WHOLE.fullmatch(name)):
        return name
    return number[1] or (str(int(float(name))) if float(name).is_integer() else name)


def name_key(text: str) -> str:
    """Equal for all spellings of one class, site or category."""
    name = plain_name(unicodedata.normalize("NFKC", text))
    return str(int(name)) if re.fullmatch(r"[+-]?\d{1,18}", name) else name.casefold()


def natural_order(key: str) -> tuple[list[str | int], str]:
    """Sorts `x2` before `x10`, and `-1` before both."""
    if re.fullmatch(r"-\d{1,18}", key):
        return ["", int(key)], key
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", key))], key


def merged_names(spellings: Iterable[str]) -> dict[str, str]:
    """One spelling for each key, in order. Merging in stages gives what merging at once does."""
    names = sorted({plain_name(text) for text in spellings}, key=lambda name: (len(name), name), reverse=True)
    chosen = {name_key(name): name for name in names}
    return {key: chosen[key] for key in sorted(chosen, key=natural_order)}


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Moments(Record):
    """Of one channel or column: how many values, their sum, and their summed squares about their mean."""

    count: float = Field(default=0, ge=0)
    total: float = 0
    scatter: float = Field(default=0, ge=0)


class ColumnSummary(Record):
    """Holds `moments` for numbers, `categories` for text, and neither where the site has no values."""

    name: str
    moments: Moments | None = None
    categories: list[str] | None = None


class Column(Record):
    """One input, standardised, with gaps at the mean; or, for text, one input per category."""

    name: str
    mean: float = 0
    std: float = 1
    categories: list[str] | None = None


class Sound(Record):
    """How a recording becomes a spectrogram."""

    sample_rate: int
    seconds: float
    mels: int


class Encoded(Record):
    """What a frozen backbone took in, where a table's columns are its features."""

    modality: Modality
    shape: tuple[int, ...]


class Form(Record):
    task: Task
    modality: Modality
    shape: tuple[int, ...]
    """One input: (C, H, W), (1, mels, frames), (C, L) or (D,)."""
    classes: list[str]
    """In segmentation the background is first."""
    mask_values: list[list[str]] = Field(default_factory=list)
    """For each class, the values that stand for it in a mask file, as in `255` or `#ff0000`."""
    sound: Sound | None = None
    encoded: Encoded | None = None


class Summary(Form):
    """All that the server learns of a site's data. Sums are over the training pool alone."""

    channels: list[Moments] = Field(default_factory=list)
    enlarged_channels: list[Moments] = Field(default_factory=list)
    """The same at the default image size, which serves if the sites' own sizes differ."""
    columns: list[ColumnSummary] = Field(default_factory=list)


class Schema(Form):
    """Enough to turn new input into the model's input, with no training data."""

    mean: list[float] = Field(default_factory=list)
    std: list[float] = Field(default_factory=list)
    """Per channel, of images in [0, 1], spectrograms or signals."""
    columns: list[Column] = Field(default_factory=list)

    def index_of(self, label: str) -> int | None:
        key = name_key(label)
        return next((i for i, name in enumerate(self.classes) if name_key(name) == key), None)


def agree(summaries: Mapping[str, Summary]) -> Schema:
    sites = {name: summaries[name] for name in sorted(summaries)}
    task = _same("task", {name: site.task for name, site in sites.items()})
    modality = _same("kind of data", {name: site.modality for name, site in sites.items()})
    sound = _same("audio settings", {name: site.sound for name, site in sites.items()})
    outputs = _mask_classes(sites) if task == "segmentation" else {"classes": _classes(sites)}
    classes = outputs["classes"]
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only the class '{classes[0]}'" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(
            f"The data has {found}, and feal needs 2 to {MAX_CLASSES}. "
            "Check data.label, or name the classes in data.classes."
        )
    inputs = _table(sites) if modality == "table" else _channels(sites, modality)
    return Schema(task=task, modality=modality, sound=sound, **outputs, **inputs)


def _same(what: str, values: Mapping[str, T], remedy: str = "Give all sites data of one kind.") -> T:
    (first, value), *others = values.items()
    for name, other in others:
        if other != value:
            raise InputError(f"Sites differ in {what}: {value} at '{first}', {other} at '{name}'. {remedy}")
    return value


def _classes(sites: Mapping[str, Summary]) -> list[str]:
    names = merged_names(name for site in sites.values() for name in site.classes)
    orders = {tuple(map(name_key, site.classes)) for site in sites.values()}
    return [names[key] for key in (orders.pop() if len(orders) == 1 else names)]


def mask_classes(values: Iterable[str], background: str) -> list[list[str]]:
    """The background, then a class for each other value. Masks of 0/1 and of 0/255 mean the same."""
    others = sorted(set(values) - {background}, key=natural_order, reverse=background == "255")
    if background == "0" and others == ["1", "255"]:
        return [[background], others]
    return [[background], *([value] for value in others)]


def mask_names(values: Sequence[Sequence[str]]) -> list[str]:
    if len(values) == 2:
        return ["background", "foreground"]
    return ["background", *(f"value {same[0]}" for same in values[1:])][: len(values)]


def _mask_classes(sites: Mapping[str, Summary]) -> dict[str, Any]:
    remedy = "List the masks' values in data.mask_values, background first, and name them in data.classes."
    seen = {name: site.mask_values for name, site in sites.items() if site.mask_values}
    values = next(iter(seen.values()), [])
    if any(other != values for other in seen.values()):
        background = _same("the masks' background", {name: v[0][0] for name, v in seen.items()}, remedy)
        values = mask_classes((value for v in seen.values() for same in v for value in same), background)
    named = {name: s.classes for name, s in sites.items() if s.classes != mask_names(s.mask_values)}
    classes = _same("their classes", named, remedy) if named else mask_names(values)
    if len(values) < 2 <= len(classes):
        values = [["0"], ["255", "1"]] if len(classes) == 2 else [[str(i)] for i in range(len(classes))]
    if len(values) != len(classes):
        found = ", ".join(value for same in values for value in same)
        raise InputError(f"data.classes names {len(classes)} classes, but the masks hold {found}. {remedy}")
    return {"classes": classes, "mask_values": values}


def _standard(parts: Iterable[Moments]) -> tuple[float, float]:
    """The pooled mean and standard deviation. A constant is left unscaled."""
    parts = [part for part in parts if part.count]
    if not (count := sum(part.count for part in parts)):
        return 0.0, 1.0
    mean = sum(part.total for part in parts) / count
    std = math.sqrt(sum(p.scatter + p.count * (p.total / p.count - mean) ** 2 for p in parts) / count)
    return mean, std if std > max(abs(mean) * 1e-7, float(np.finfo(np.float32).tiny)) else 1.0


def _channels(sites: Mapping[str, Summary], modality: Modality) -> dict[str, Any]:
    sizes = {site.shape[1:] for site in sites.values()}
    moments = [site.channels for site in sites.values()]
    if modality != "image":
        _same("the number of channels", {name: site.shape[0] for name, site in sites.items()})
    elif len(sizes) > 1:
        sizes = {(DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE)}
        moments = [site.enlarged_channels or site.channels for site in sites.values()]
    count = max(site.shape[0] for site in sites.values())
    # A grey site's one channel stands for all three.
    standards = [_standard(site[c % len(site)] for site in moments if site) for c in range(count)]
    mean, std = zip(*standards, strict=True)
    return {"shape": (count, *max(sizes)), "mean": mean, "std": std}


def _table(sites: Mapping[str, Summary]) -> dict[str, Any]:
    reports: dict[str, dict[str, ColumnSummary]] = {}
    for name, site in sites.items():
        for column in site.columns:
            reports.setdefault(column.name, {})[name] = column
    if len(sites) > 1:
        _require_overlap(sites, reports)
    columns = [_column(name, reports[name]) for name in sorted(reports, key=natural_order)]
    columns = [column for column in columns if column.categories != []]
    if not columns:
        raise InputError("No column can serve as a feature: each is empty or holds only rare words.")
    width = sum(len(column.categories or [column.name]) for column in columns)
    return {"shape": (width,), "columns": columns, "encoded": _encoded(sites)}


def _require_overlap(
    sites: Mapping[str, Summary], reports: Mapping[str, Mapping[str, ColumnSummary]]
) -> None:
    if all(column.isdigit() for column in reports):
        _same("the number of unnamed features", {name: len(site.columns) for name, site in sites.items()})
    for name, site in sites.items():
        if all(len(reports[column.name]) == 1 for column in site.columns):
            raise InputError(f"Site '{name}' shares no column with another. Give columns the same names.")


def _column(name: str, reports: Mapping[str, ColumnSummary]) -> Column:
    numbers = {site: c.moments for site, c in reports.items() if c.moments is not None}
    texts = {site: c.categories for site, c in reports.items() if c.categories is not None}
    if numbers and texts:
        raise InputError(
            f"Column '{name}' holds numbers at '{next(iter(numbers))}' but text at '{next(iter(texts))}'. "
            "Write it alike at both, or list it in data.categorical or data.ignore."
        )
    if numbers:
        mean, std = _standard(numbers.values())
        return Column(name=name, mean=mean, std=std)
    return Column(name=name, categories=list(merged_names(word for own in texts.values() for word in own)))


def _encoded(sites: Mapping[str, Summary]) -> Encoded | None:
    sizes = {name: site.encoded and site.encoded.shape[1:] for name, site in sites.items()}
    _same("the size of a frozen backbone's input", sizes, "Set data.image_size.")
    return max((site.encoded for site in sites.values() if site.encoded), key=lambda e: e.shape, default=None)
