"""Outputs that a caller has computed already, checked and served as a site would serve them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from feal.errors import InputError, did_you_mean
from feal.maths.arrays import Array
from feal.query.last_layer import LastLayer

MODELS = ("global", "local", "local-only", "previous", "student")

AXES = {
    "alpha": ("samples", "classes"),
    "features": ("samples", "features"),
    "labelled_alpha": ("labelled samples", "classes"),
    "labelled_features": ("labelled samples", "features"),
    "labels": ("labelled samples",),
    "dropout_probabilities": ("passes", "samples", "classes"),
    "gradient_norms": ("samples",),
    "head_weight": ("classes", "features"),
    "head_bias": ("classes",),
    "federation_counts": ("classes",),
}


class MissingArrayError(InputError):
    """A strategy asked a pool for something that `Pool.from_arrays` was not given."""

    def __init__(self, keyword: str) -> None:
        super().__init__(f"The strategy needs {keyword}, which the pool lacks. Pass it to Pool.from_arrays.")


@dataclass
class Precomputed:
    """Arrays by their kind, a key of `AXES`, and by model. One without a model serves every model."""

    arrays: dict[tuple[str, str | None], Array] = field(default_factory=dict)
    extents: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The length of each axis, and the argument that first showed it."""
    segmentation: bool = False

    def add(self, kind: str, value: Any, model: str | None = None) -> None:
        if isinstance(value, Mapping) and model is None:
            for name, array in value.items():
                if name not in MODELS:
                    raise InputError(f"{kind} names no model '{name}'. {did_you_mean(str(name), MODELS)}")
                self.add(kind, array, name)
        elif value is not None:
            name = _keyword(kind, model)
            array = numbers(value, name, np.float32 if kind.endswith("features") else None)
            if array.size or not kind.startswith("label"):
                self.arrays[kind, model] = self._checked(array, kind, model)

    def get(self, kind: str, model: str | None = None) -> Array | None:
        substitute = "local" if model == "local-only" else model
        return next(
            (self.arrays[kind, m] for m in (model, substitute, None) if (kind, m) in self.arrays), None
        )

    def extent(self, axis: str) -> int:
        return self.extents.get(axis, (0, ""))[0]

    def missing(self, kind: str, model: str) -> MissingArrayError:
        named = kind == "alpha" or any(kind == other for other, _ in self.arrays)
        keyword = _keyword(kind, model if named else None)
        return MissingArrayError(f"{keyword} or local_alpha" if keyword == "local_only_alpha" else keyword)

    def need(self, kind: str, model: str) -> Array:
        if (array := self.get(kind, model)) is None:
            raise self.missing(kind, model)
        return array

    def dropout_probabilities(self, model: str, passes: int, rate: float | None = None) -> Iterator[Array]:
        yield self.need("dropout_probabilities", model)[:passes]

    def gradient_norms(self, model: str) -> Array:
        return self.need("gradient_norms", model)

    def head(self, model: str) -> LastLayer:
        weight, bias = self.need("head_weight", model), self.get("head_bias", model)
        return LastLayer(weight, np.zeros(len(weight)) if bias is None else bias)

    def ids(self, labelled: bool) -> list[str]:
        """The samples are numbered, with the labelled ones last."""
        size = self.extent("samples")
        return [*map(str, range(size, size + self.extent("labelled samples")) if labelled else range(size))]

    def augmented(self, draw: int, kinds: Sequence[str] | None) -> NoReturn:
        raise InputError("The strategy needs to augment the inputs, which a pool from arrays does not have.")

    def _checked(self, array: Array, kind: str, model: str | None) -> Array:
        name, axes = _keyword(kind, model), AXES[kind]
        if "classes" in axes[1:] and (self.segmentation or array.ndim - len(axes) in (2, 3)):
            if "classes" in self.extents and not self.segmentation:
                raise InputError(f"{name} has a value for each pixel, but {self.extents['classes'][1]} not.")
            is_volume = "slices" in self.extents if self.segmentation else array.ndim == len(axes) + 3
            axes = *axes, *["slices"] * is_volume, "rows of pixels", "columns of pixels"
            self.segmentation = True
        if array.ndim != len(axes):
            raise InputError(f"{name} should have the shape ({', '.join(axes)}), but has {array.shape}.")
        for axis, length in zip(axes, array.shape, strict=True):
            least = {"samples": 0, "classes": 2, "passes": 2}.get(axis, 1)
            if length < least:
                raise InputError(f"{name} has {length} {axis}, and needs at least {least}.")
            self._agree(axis, length, name, model)
        if not kind.endswith(("features", "weight", "bias")) and array.size and array.min() < 0:
            hint = " Pass α or probabilities, not logits." if kind.endswith("alpha") else ""
            raise InputError(f"{name} is negative in row {np.argwhere(array < 0)[0, 0]}.{hint}")
        return self._class_indices(array) if kind == "labels" else array

    def _agree(self, axis: str, length: int, name: str, model: str | None) -> None:
        # Two models' features may differ in width.
        key = f"features of {model}" if axis == "features" and model else axis
        expected, source = self.extents.setdefault(key, self.extents.get(axis, (length, name)))
        if length != expected:
            raise InputError(f"{name} has {length} {axis}, but {source} has {expected}.")

    def _class_indices(self, labels: Array) -> Array:
        classes = self.extent("classes") or np.iinfo(np.int32).max
        if (wrong := labels[(labels % 1 != 0) | (labels >= classes)]).size:
            raise InputError(f"labels should be class indices, from 0 to {classes - 1}, but hold {wrong[0]}.")
        return labels.astype(np.int64)


def _keyword(kind: str, model: str | None) -> str:
    if model is None:
        return kind
    return f"{model.replace('-', '_')}_alpha" if kind == "alpha" else f"{kind}['{model}']"


def as_array(value: Any) -> Array:
    """An array, a list or a tensor on any device. NumPy has no bfloat16, so half precision is widened."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        return np.asarray(value.numpy())
    return np.asarray(value)


def all_finite(array: Array) -> bool:
    """The extremes are NaN if any value is, and need no temporary of the array's size."""
    return not array.size or bool(np.isfinite(array.min()) and np.isfinite(array.max()))


def numbers(value: Any, name: str, dtype: type | None) -> Array:
    try:
        array = as_array(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} should be a dense array of real numbers, but holds {array.dtype}.")
    with np.errstate(over="ignore"):
        array = np.asarray(array, dtype=dtype)
    if not all_finite(array):
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise InputError(f"{name} holds NaN or a value that is infinite as {array.dtype} in row {row}.")
    return array
