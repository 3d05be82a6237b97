"""The server agrees the federation's schema from the sites' summaries."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from feal.errors import InputError
from feal.schema import scaling
from feal.schema.forms import (
    DEFAULT_IMAGE_SIZE,
    MAX_CLASSES,
    USUAL_LEVELS,
    Column,
    ColumnSummary,
    Encoded,
    Levels,
    Schema,
    Summary,
)
from feal.schema.names import merged_names, name_key, natural_order

T = TypeVar("T")
_FULL_RANGES = {*USUAL_LEVELS, *((0.0, 2.0**bits - 1) for bits in range(9, 17))}


def agree(summaries: Mapping[str, Summary]) -> Schema:
    """Agree the form, and scale its inputs by the sites' moments."""
    form, enlarged = agree_form(summaries), scaling.is_enlarged(summaries.values())
    moments = [scaling.moments(summaries[name], form, enlarged) for name in sorted(summaries)]
    count, total, _ = np.sum(moments, axis=0)
    mean = scaling.mean_of(total, count)
    squares = np.sum([scaling.squares_about(mean, site) for site in moments], axis=0)
    return scaling.scaled(form, count, mean, squares)


def agree_form(summaries: Mapping[str, Summary]) -> Schema:
    """Agree all but the scaling. That needs none of the sites' sums."""
    sites = {name: summaries[name] for name in sorted(summaries)}
    task = _same("task", {name: site.task for name, site in sites.items()}, "Set data.task.")
    modality = _same("kind of data", {name: site.modality for name, site in sites.items()})
    sound = _same("audio settings", {name: site.sound for name, site in sites.items()})
    outputs = _mask_classes(sites) if task == "segmentation" else {"classes": _classes(sites)}
    classes = outputs["classes"]
    if task == "multilabel":  # A label that a site has never heard of is not known to be absent there.
        known = {name: sorted(map(name_key, site.classes)) for name, site in sites.items()}
        _same("their labels", known, "List them all in data.classes.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only the class '{classes[0]}'" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(
            f"The data has {found}, and feal needs 2 to {MAX_CLASSES}. "
            "Check data.label, or name the classes in data.classes."
        )
    inputs = _table(sites) if modality == "table" else _channels(sites)
    inputs["intensity"] = _intensity(sites)
    inputs["plan"] = _same("their grid and spacing", {name: site.plan for name, site in sites.items()})
    return Schema(task=task, modality=modality, sound=sound, **outputs, **inputs)


def _same(what: str, values: Mapping[str, T], remedy: str = "Give all sites data of one kind.") -> T:
    (first, value), *others = values.items()
    for name, other in others:
        if other != value:
            raise InputError(f"Sites differ in {what}: {value} at '{first}', {other} at '{name}'. {remedy}")
    return value


def _intensity(sites: Mapping[str, Summary]) -> Levels | None:
    """Sites may differ where each fills the range of its number type, since they then mean the same."""
    levels = {name: site.intensity for name, site in sites.items() if site.intensity}
    if not levels or (len(set(levels.values())) > 1 and set(levels.values()) <= _FULL_RANGES):
        return None
    return _same("the range of their pixel values", levels, "Give black and white in data.intensity.")


def same_scale(new: Levels | None, agreed: Levels | None) -> bool:
    """Say whether a site that joins a run means by its pixel values what the others do."""
    return new in (None, agreed) or {new, agreed} <= {None, *_FULL_RANGES}


def _classes(sites: Mapping[str, Summary]) -> list[str]:
    names = merged_names(name for site in sites.values() for name in site.classes)
    orders = {tuple(map(name_key, site.classes)) for site in sites.values()}
    return [names[key] for key in (orders.pop() if len(orders) == 1 else names)]


def mask_classes(values: Iterable[str], background: str) -> list[list[str]]:
    """List the background, then a class for each other value. Masks of 0/1 and of 0/255 mean the same."""
    others = sorted(set(values) - {background}, key=natural_order, reverse=background == "255")
    if background == "0" and others == ["1", "255"]:
        return [[background], others]
    return [[background], *([value] for value in others)]


def mask_names(values: Sequence[Sequence[str]]) -> list[str]:
    if len(values) == 2:
        return ["background", "foreground"]
    return ["background", *(f"value {_number(same)}" for same in values[1:])][: len(values)]


def _number(same: Sequence[str]) -> str:
    """Give the first of a class's values that is not a colour, if there is one."""
    return min(same, key=lambda value: value.startswith("#"))


def _joined(classes: list[list[str]], background: str) -> list[list[str]]:
    """Join the classes of several sites. A palette's colour goes with its index."""
    index_of = {v: _number(same) for same in classes for v in same if same[0][0] == "#" != _number(same)[0]}
    values = {index_of.get(value, value) for same in classes for value in same}
    return [
        [*(colour for colour, index in index_of.items() if index in same and colour != index), *same]
        for same in mask_classes(values, index_of.get(background, background))
    ]


def _mask_classes(sites: Mapping[str, Summary]) -> dict[str, Any]:
    remedy = "List the masks' values in data.mask_values, background first, and name them in data.classes."
    seen = {name: site.mask_values for name, site in sites.items() if site.mask_values}
    values = next(iter(seen.values()), [])
    if any(other != values for other in seen.values()):
        background = _same("the masks' background", {name: v[0][0] for name, v in seen.items()}, remedy)
        values = _joined([same for site in seen.values() for same in site], background)
    named = {name: s.classes for name, s in sites.items() if s.classes != mask_names(s.mask_values)}
    classes = _same("their classes", named, remedy) if named else mask_names(values)
    if len(values) < 2 <= len(classes):
        values = [["0"], ["255", "1"]] if len(classes) == 2 else [[str(i)] for i in range(len(classes))]
    if len(values) != len(classes):
        found = ", ".join(value for same in values for value in same)
        raise InputError(f"data.classes names {len(classes)} classes, but the masks hold {found}. {remedy}")
    ignored = _same("data.ignore_value", {name: s.ignore_value for name, s in sites.items()}, "Set it alike.")
    return {"classes": classes, "mask_values": values, "ignore_value": ignored}


def _channels(sites: Mapping[str, Summary]) -> dict[str, Any]:
    sizes = {site.shape[1:] for site in sites.values()}
    if not next(iter(sites.values())).geometry.is_flat:
        _same("the number of channels", {name: site.shape[0] for name, site in sites.items()})
    elif len(sizes) > 1:
        sizes = {(DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE)}
    count = max(site.shape[0] for site in sites.values())
    return {"shape": (count, *max(sizes)), "encoded": _encoded(sites)}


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
    header = min(column.title for column in reports.values())
    if numbers:
        return Column(name=name, header=header)
    words = merged_names(word for site in texts.values() for word in site)
    return Column(name=name, header=header, categories=list(words))


def _encoded(sites: Mapping[str, Summary]) -> Encoded | None:
    sizes = {name: site.encoded and site.encoded.shape[1:] for name, site in sites.items()}
    _same("the size of a frozen backbone's input", sizes, "Set data.image_size or data.volume_size.")
    weights = {name: site.encoded and site.encoded.weights for name, site in sites.items()}
    _same("their frozen backbone's weights", weights, "Give all sites the same weights.")
    return max((site.encoded for site in sites.values() if site.encoded), key=lambda e: e.shape, default=None)
