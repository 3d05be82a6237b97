"""Arrays of images, signals or features as a data set."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
from PIL import Image

from feal.data import cache
from feal.data.dataset import Account, Dataset, Masks, Request, sample_table
from feal.data.inputs import Features, Inputs, Pictures, Signals
from feal.data.layouts.series import filled
from feal.data.limits import MAX_COLUMNS, MAX_PIXELS, MAX_SIGNAL_LENGTH
from feal.data.media import images, masks, remarks
from feal.data.media.intensity import Extent, Scale, is_deep
from feal.data.media.mask_tally import Tally
from feal.data.tables import numbers
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Encoded, Modality

FEW_CHANNELS = 16
_INPUTS: dict[str, Callable[[Array], Inputs]] = {
    "image": Pictures,
    "signal": Signals,
    "table": Features.unnamed,
}


class Stored(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def blocks(self) -> Iterator[Array]: ...


Parts = Mapping[str, Mapping[str, Stored]]


@dataclass(frozen=True)
class InMemory:
    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def blocks(self) -> Iterator[Array]:
        yield self.values


def read(title: str, source: str, version: str, parts: Parts, hint: str, request: Request) -> Dataset:
    """`parts` holds, for each split, arrays by role. `hint` is the name under which the inputs were saved."""
    parts = {name: _as_batch(part, request) for name, part in parts.items()}
    config, stored = request.config, [part["inputs"] for part in parts.values()]
    _check(source, parts)
    modality = _modality(stored[0], hint.casefold(), request)
    segmented = modality == "image" and not request.like and config.task != "classification"
    segmented = segmented and all("mask" in part for part in parts.values())
    legend = masks.Legend.of(config)

    def build(writer: cache.Writer) -> dict[str, Any]:
        done, total = 0, sum(array.shape[0] for array in stored)
        is_image, said = modality == "image", Counter[str]()
        scale = _fitted(stored, request) if is_image else request.scale
        for block in (
            _pictures(source, stored, request, scale, said)
            if is_image
            else _numbers(source, stored, modality, request)
        ):
            writer.add_inputs(block)
            request.report(done := done + len(block), total)
        tally = Tally(legend)
        mask_blocks = (part["mask"].blocks() for part in parts.values() if segmented)
        for mask in chain.from_iterable(chain.from_iterable(mask_blocks)):
            resized = masks.Mask.of(mask.squeeze()[None].astype(float), source).resized(block.shape[2:])
            writer.append("masks", places := tally.encode(resized, source))
            writer.append("mask_digests", cache.row_digests(places))
        return {"remarks": said, "levels": scale.levels, **tally.facts()}

    settings = [
        modality,
        segmented and [repr(legend), config.mask],
        config.image_size,
        repr(request.scale),
        config.missing,
    ]
    entry = cache.entry(["arrays", source, settings, repr(request.model_input)], version, build)
    inputs, facts = _INPUTS[modality](entry.arrays["inputs"]), entry.facts
    if isinstance(inputs, Pictures) and facts["levels"]:
        inputs = replace(inputs, intensity=tuple(facts["levels"]))
    found = Masks.cached(entry, legend) if segmented else None
    notes = [*facts["mask_notes"], *remarks.notes(facts["remarks"])]
    table = sample_table(**_columns(source, parts, request, segmented))
    roles = {role for part in parts.values() for role in part}
    taken: dict[str, str] = {
        role: "an array" for role in ("label", "site", "split", "group") if role in roles
    }
    taken |= {"split": f"the parts {', '.join(parts)}"} if len(parts) > 1 else {}
    taken |= {"label": "an array of masks"} if segmented else {}
    account = Account("in an array", taken)
    return Dataset(title, table, inputs, entry.arrays["digests"], found, notes, account=account)


def _as_batch(part: Mapping[str, Stored], request: Request) -> Mapping[str, Stored]:
    """A model may be given one sample, without an axis for samples."""
    inputs, wanted = part["inputs"], request.model_input
    if not wanted or len(part) > 1 or not _is_one_sample(inputs.shape, wanted):
        return part
    return {"inputs": InMemory(np.concatenate(list(inputs.blocks()))[None])}


def _is_one_sample(shape: tuple[int, ...], wanted: Encoded) -> bool:
    channels = wanted.shape[0]
    if wanted.modality != "image":
        is_signal = wanted.modality == "signal"
        return len(shape) == 1 or (is_signal and len(shape) == 2 and channels > 1 and channels in shape)
    if len(shape) != 3 or shape[1:] == wanted.shape[1:]:
        return len(shape) == 2 or (len(shape) == 3 and shape[0] == channels)
    return shape[2] in (1, 3, 4) or shape[0] == channels


def _check(source: str, parts: Parts) -> None:
    shapes = {part["inputs"].shape[1:] for part in parts.values()}
    if len(shapes) > 1:
        raise InputError(f"{source} holds inputs of different shapes: {' and '.join(map(str, shapes))}.")
    for part in parts.values():
        shape = part["inputs"].shape
        if not 2 <= len(shape) <= 4 or part["inputs"].dtype.kind not in "biuf":
            raise InputError(
                f"{source} holds inputs of shape {shape}: not rows of numbers, signals or 2-D images."
            )
        for role, array in part.items():
            if array.shape[0] != shape[0]:
                raise InputError(f"{source} holds {shape[0]} inputs but {array.shape[0]} values of '{role}'.")
        if "mask" in part and sum(side > 1 for side in part["mask"].shape[1:]) != 2:
            raise InputError(f"{source} holds masks of shape {part['mask'].shape}. Save them as (N, H, W).")


def _modality(inputs: Stored, hint: str, request: Request) -> Modality:
    shape, wanted = inputs.shape[1:], request.model_input
    said = wanted.modality if wanted else request.config.modality
    if len(shape) != 2:
        return "image" if len(shape) == 3 else "signal" if said == "signal" or "signal" in hint else "table"
    if said in ("image", "signal"):
        return "image" if said == "image" else "signal"
    if "image" in hint or "signal" in hint:
        return "image" if "image" in hint else "signal"
    return "signal" if min(shape) <= FEW_CHANNELS and max(shape) >= 4 * min(shape) else "image"


def _numbers(source: str, stored: list[Stored], modality: Modality, request: Request) -> Iterator[Array]:
    limit, count = MAX_COLUMNS if modality == "table" else MAX_SIGNAL_LENGTH, 0
    if max(stored[0].shape[1:]) > limit:
        raise InputError(
            f"{source} holds {max(stored[0].shape[1:]):,} values a sample; the limit is {limit:,}."
        )
    for block in (block for array in stored for block in array.blocks()):
        with np.errstate(over="ignore"):
            values = numbers.without(block.astype(np.float32), request.config.missing)
        if modality == "signal":
            values = values[:, None] if values.ndim == 2 else values
            values = values.transpose(0, 2, 1) if values.shape[1] > values.shape[2] else values
        for i in np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1)):
            if modality == "signal":
                values[i] = filled(values[i], f"{source}, sample {count + i}", request.like)
            elif np.isinf(values[i]).any():
                raise InputError(
                    f"{source}, sample {count + i} holds an infinite value. Use NaN for missing."
                )
        count += len(values)
        yield values


def _fitted(stored: list[Stored], request: Request) -> Scale:
    if request.like:
        return request.scale
    wide = [array for array in stored if array.dtype != np.uint8]
    blocks = (block for array in wide if not is_deep(array.dtype) for block in array.blocks())
    return request.scale.fitted([Extent.of(sample) for block in blocks for sample in block], bool(wide))


def _scaled(block: Array, scale: Scale, said: Counter[str]) -> Array:
    if block.dtype == np.uint8:
        return block
    scaled = [scale.apply(sample) for sample in block]
    said.update(remark for _, own in scaled for remark in own)
    return np.stack([pixels for pixels, _ in scaled])


def _pictures(
    source: str, stored: list[Stored], request: Request, scale: Scale, said: Counter[str]
) -> Iterator[Array]:
    shape = stored[0].shape[1:]
    first = len(shape) == 3 and shape[2] not in (1, 3, 4)
    height, width, channels = (*shape[1:], shape[0]) if first else (*shape, 1)[:3]
    if channels not in (1, 3, 4) or math.prod(shape) > channels * MAX_PIXELS:
        raise InputError(
            f"{source} holds samples of shape {shape}: not 2-D images of at most {MAX_PIXELS:,} pixels."
        )
    native, wanted = (min(channels, 3), height, width), request.model_input
    target = images.common_shape([native], request.config.image_size)
    target = wanted.shape if wanted and wanted.modality == "image" else target
    for block in (block for array in stored for block in array.blocks()):
        pixels = _scaled(block, scale, said)
        pixels = np.moveaxis(pixels, 1, -1) if first else pixels.reshape(-1, height, width, channels)
        if native == target and channels < 4:
            yield np.moveaxis(pixels, -1, 1)
        else:
            for picture in pixels[..., 0] if channels == 1 else pixels:
                yield images.fit(Image.fromarray(picture), target)[None]


def _columns(source: str, parts: Parts, request: Request, segmented: bool) -> dict[str, list[str]]:
    roles = {role for part in parts.values() for role in part} - {"inputs", "mask"}
    roles |= {"id", "label"} | ({"split"} if len(parts) > 1 else set())
    columns: dict[str, list[str]] = {role: [] for role in sorted(roles)}
    for name, part in parts.items():
        count, prefix = part["inputs"].shape[0], f"{name}/" if name else ""
        for role, cells in columns.items():
            if role == "label" and segmented:
                cells += ["mask"] * count
            elif role in part:
                cells += _texts(source, role, part[role])
            elif role == "id":
                cells += [f"{prefix}{i}" for i in range(count)]
            else:
                cells += [name if role == "split" else ""] * count
    return columns


def _texts(source: str, role: str, array: Stored) -> list[str]:
    values = np.concatenate(list(array.blocks())).reshape(array.shape[0], -1)
    if values.shape[1] > 1:
        one_hot = values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
        if role != "label" or not one_hot:
            raise InputError(
                f"{source} gives each sample {values.shape[1]} values of '{role}'. feal takes one."
            )
        values = values.argmax(axis=1)
    distinct, codes = np.unique(values.ravel(), return_inverse=True)
    words = [
        v.decode(errors="replace") if isinstance(v, bytes) else "" if v != v else str(v)
        for v in distinct.tolist()
    ]
    return list(np.array([word.strip() for word in words], object)[codes])
