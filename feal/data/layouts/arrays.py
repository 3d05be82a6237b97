"""This module reads arrays of images, volumes, signals or features as a data set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from feal.data import cache
from feal.data.dataset import Account, Dataset, Masks, ReadRequest
from feal.data.inputs import Features, Inputs, Signals
from feal.data.labels import multilabel
from feal.data.layouts.series import filled
from feal.data.limits import MAX_CHANNELS, MAX_COLUMNS, MAX_SIGNAL_LENGTH
from feal.data.media import file_warnings, storing
from feal.data.media.arrays import ArrayDecoder
from feal.data.sample_table import sample_table
from feal.data.tables import numbers
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED, Geometry, Modality
from feal.schema.geometry import GEOMETRIES

FEW_CHANNELS = 16


@dataclass(frozen=True)
class StoredArray:
    """An array in a file is read a block of samples at a time."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[Array]]


AnyArray = StoredArray | Array
Blocks = Iterator[Array]
Parts = Mapping[str, Mapping[str, AnyArray]]


def one_by_one(pictures: Sequence[Array], shape: tuple[int, ...]) -> StoredArray:
    """Hold 8-bit pictures, which may differ in size, in place of an array of this shape."""
    return StoredArray("", shape, np.dtype(np.uint8), lambda: (np.atleast_3d(one)[None] for one in pictures))


def _blocks(*arrays: AnyArray) -> Iterator[Array]:
    for array in arrays:
        yield from [array] if isinstance(array, np.ndarray) else array.blocks()


def read(title: str, source: str, version: str, parts: Parts, hint: str, request: ReadRequest) -> Dataset:
    """`parts` holds, for each split, arrays by role. `hint` is the name under which the inputs were saved."""
    parts = {name: _as_batch(part, request) for name, part in parts.items()}
    config, stored = request.config, [part["inputs"] for part in parts.values()]
    modality = _modality(stored[0], hint.casefold(), request)
    kind = GEOMETRIES[modality]
    _check(source, parts, mask_axes=3 if kind.is_large else 2)
    is_image, shape = kind.has_pixels, stored[0].shape[1:]
    segmented = is_image and not request.like and config.task != "classification"
    segmented = segmented and all("mask" in part for part in parts.values())
    if is_image:
        masks = _blocks(*(part["mask"] for part in parts.values())) if segmented else None
        count, has_bytes = sum(a.shape[0] for a in stored), all(a.dtype == np.uint8 for a in stored)
        decoder = ArrayDecoder(source, version, kind.is_large, partial(_blocks, *stored), count, request)
        entry, survey, reader = decoder.decoded(shape, has_bytes, masks)
        inputs: Inputs = storing.pictures(entry, reader)
        found = Masks.cached(entry, reader.legend) if segmented else None
        notes = [*entry.facts["mask_notes"], *file_warnings.notes(entry.facts["remarks"])]
    else:
        subject = ["arrays", source, modality, config.missing, repr(request.model_input)]
        entry = cache.entry(subject, version, partial(_build_numbers, source, stored, modality, request))
        values, found, survey, notes = entry.arrays["inputs"], None, None, []
        inputs = Signals(values) if modality == "signal" else Features.unnamed(values)
    labels = None if segmented or request.like else _label_names(source, parts, request)
    table = sample_table(**_columns(source, parts, segmented, labels))
    roles = {role for part in parts.values() for role in part}
    taken: dict[str, str] = dict.fromkeys(sorted(roles & {"label", "site", "split", "group"}), "an array")
    taken |= {"split": f"the parts {', '.join(parts)}"} if len(parts) > 1 else {}
    taken |= {"label": "an array of masks"} if segmented else {}
    dataset = Dataset(title, table, inputs, entry.arrays["digests"], found, notes, labels, survey=survey)
    return replace(dataset, multilabel=bool(labels), account=Account("in an array", taken))


def _as_batch(part: Mapping[str, AnyArray], request: ReadRequest) -> Mapping[str, AnyArray]:
    """A model may be given one sample, without an axis for samples."""
    inputs, wanted = part["inputs"], request.model_input
    if not wanted or len(part) > 1 or not _is_one_sample(inputs.shape, wanted):
        return part
    return {"inputs": np.concatenate(list(_blocks(inputs)))[None]}


def _is_one_sample(shape: tuple[int, ...], wanted: Geometry) -> bool:
    channels = wanted.channels
    if wanted.is_large:
        return len(shape) == 3 or (len(shape) == 4 and shape[0] == channels > 1)
    if not wanted.is_flat:
        is_signal = wanted.modality == "signal"
        return len(shape) == 1 or (is_signal and len(shape) == 2 and channels > 1 and channels in shape)
    if len(shape) != 3 or shape[1:] == wanted.shape[1:]:
        return len(shape) == 2 or (len(shape) == 3 and shape[0] == channels)
    return shape[2] in (1, 3, 4) or shape[0] == channels


def _check(source: str, parts: Parts, mask_axes: int) -> None:
    shapes = {part["inputs"].shape[1:] for part in parts.values()}
    if len(shapes) > 1:
        raise InputError(f"{source} holds inputs of different shapes: {' and '.join(map(str, shapes))}.")
    for part in parts.values():
        shape = part["inputs"].shape
        if not 2 <= len(shape) <= 5 or part["inputs"].dtype.kind not in "biuf":
            raise InputError(
                f"{source} holds inputs of shape {shape}: not rows of numbers, signals, images or volumes."
            )
        for role, array in part.items():
            if array.shape[0] != shape[0]:
                raise InputError(f"{source} holds {shape[0]} inputs but {array.shape[0]} values of '{role}'.")
        if "mask" in part and sum(side > 1 for side in part["mask"].shape[1:]) != mask_axes:
            wanted = "(N, H, W)" if mask_axes == 2 else "(N, slices, H, W)"
            raise InputError(f"{source} holds masks of shape {part['mask'].shape}. Save them as {wanted}.")


def _modality(inputs: AnyArray, hint: str, request: ReadRequest) -> Modality:
    shape, wanted = inputs.shape[1:], request.model_input
    said = wanted.modality if wanted else request.config.modality
    if len(shape) == 4 or (len(shape) == 3 and _are_volumes(shape, request)):
        return "volume"
    if len(shape) != 2:
        return "image" if len(shape) == 3 else "signal" if said == "signal" or "signal" in hint else "table"
    if said in ("image", "signal"):
        return "image" if said == "image" else "signal"
    if "image" in hint or "signal" in hint:
        return "image" if "image" in hint else "signal"
    return "signal" if min(shape) <= FEW_CHANNELS and max(shape) >= 4 * min(shape) else "image"


def _are_volumes(shape: tuple[int, ...], request: ReadRequest) -> bool:
    """Of three axes, the first or the last may be an image's channels."""
    if request.like or request.wants_volumes or request.config.modality == "image":
        return request.wants_volumes
    return min(shape[0], shape[2]) > MAX_CHANNELS


def _build_numbers(
    source: str, stored: list[AnyArray], modality: Modality, request: ReadRequest, writer: cache.Writer
) -> dict[str, Any]:
    done, total = 0, sum(array.shape[0] for array in stored)
    for block in _numbers(source, stored, modality, request):
        writer.add_inputs(block)
        request.report(done := done + len(block), total)
    return {}


def _numbers(source: str, stored: list[AnyArray], modality: Modality, request: ReadRequest) -> Blocks:
    limit, count = MAX_COLUMNS if modality == "table" else MAX_SIGNAL_LENGTH, 0
    if (longest := max(stored[0].shape[1:])) > limit:
        raise InputError(f"{source} holds {longest:,} values a sample; the limit is {limit:,}.")
    for block in _blocks(*stored):
        with np.errstate(over="ignore"):
            values = numbers.without(block.astype(np.float32), request.config.missing)
        if modality == "signal":
            values = values[:, None] if values.ndim == 2 else values
            values = values.transpose(0, 2, 1) if values.shape[1] > values.shape[2] else values
        for i in np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1)):
            sample = f"{source}, sample {count + i}"
            if modality == "signal":
                values[i] = filled(values[i], sample, request.like)
            elif np.isinf(values[i]).any():
                raise InputError(f"{sample} holds an infinite value. Use NaN for missing.")
        count += len(values)
        yield values


def _whole(array: AnyArray) -> Array:
    return np.concatenate(list(_blocks(array))).reshape(array.shape[0], -1)


def _label_names(source: str, parts: Parts, request: ReadRequest) -> list[str] | None:
    """Name the labels, if they are a matrix of flags that is not one-hot, as ChestMNIST's are."""
    matrices = [_whole(part["label"]) for part in parts.values() if "label" in part]
    matrices = [matrix for matrix in matrices if matrix.shape[1] > 1 and matrix.dtype.kind in "biuf"]
    is_detected = request.config.task == "auto" and not all(map(_is_one_hot, matrices))
    if not (matrices and (request.multilabel or is_detected)):
        return None
    names = list(map(str, request.config.classes or request.label_columns or range(matrices[0].shape[1])))
    for matrix in matrices:
        if matrix.shape[1] != len(names) or not (np.isin(matrix, (-1, 0, 1)) | np.isnan(matrix)).all():
            raise InputError(
                f"{source} gives each sample {matrix.shape[1]} values of 'label'. feal takes one class, or "
                f"for each of {len(names)} labels 1, 0, or -1 or NaN where it is not known."
            )
    return names


def _is_one_hot(values: Array) -> bool:
    return bool(values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


def _columns(source: str, parts: Parts, segmented: bool, labels: list[str] | None) -> dict[str, list[str]]:
    roles = {role for part in parts.values() for role in part} - {"inputs", "mask"}
    roles |= {"id", "label"} | ({"split"} if len(parts) > 1 else set()) | ({"blanks"} if labels else set())
    columns: dict[str, list[str]] = {role: [] for role in sorted(roles)}
    for name, part in parts.items():
        count, prefix = part["inputs"].shape[0], f"{name}/" if name else ""
        for role, cells in columns.items():
            if role == "label" and segmented:
                cells += ["mask"] * count
            elif role == "label" and labels and role in part:
                flags = _whole(part[role])
                cells += multilabel.of_flags(np.where(flags >= 0, flags == 1, IGNORED), labels, source)
            elif role == "blanks" and labels and "label" in part:
                cells += multilabel.of_flags(np.isnan(_whole(part["label"])).astype(np.uint8), labels, source)
            elif role in part:
                cells += _texts(source, role, part[role])
            elif role == "id":
                cells += [f"{prefix}{i}" for i in range(count)]
            else:
                cells += [name if role == "split" else ""] * count
    return columns


def _texts(source: str, role: str, array: AnyArray) -> list[str]:
    values = _whole(array)
    if (width := values.shape[1]) > 1:
        if role != "label" or not _is_one_hot(values):
            raise InputError(f"{source} gives each sample {width} values of '{role}'. feal takes one.")
        values = values.argmax(axis=1)
    distinct, codes = np.unique(values.ravel(), return_inverse=True)
    words = [
        v.decode(errors="replace") if isinstance(v, bytes) else "" if v != v else str(v)
        for v in distinct.tolist()
    ]
    return list(np.array([word.strip() for word in words], object)[codes])
