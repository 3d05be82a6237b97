"""What a strategy may know of a site: its models' outputs, and the labels that were paid for."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike

from feal.errors import FealError, InputError, did_you_mean
from feal.maths import dirichlet
from feal.maths.arrays import Array, Arrays
from feal.query.pixels import Pixels, per_image
from feal.query.precomputed import MODELS, MissingArrayError, Precomputed, all_finite

BLOCK_VALUES = 1 << 18

Measure = Callable[..., Array]
"""From a batch of α, one for each model, to a value for each sample or pixel."""
ByModel = ArrayLike | Mapping[str, ArrayLike]


class SeveralClassesError(InputError):
    """A strategy asked for one class for each sample, where there are masks or several labels."""


class Head(Protocol):
    """The part of a model that turns features (n, D) into a prediction."""

    def classify(self, features: Array) -> Array:
        """The predicted classes."""

    def feature_gradients(self, features: Array) -> Array:
        """The gradient at each row of −ln p, where p is the probability of its predicted class."""


class Source(Protocol):
    """A site's models, run on demand. Two models' batches may be read in step, and must be of equal size."""

    def outputs(self, model: str, labelled: bool) -> Iterator[tuple[Array, Array]]:
        """Batches of α (n, K[, H, W]) and features (n, D), over the pool or the labelled training samples."""

    def dropout_probabilities(self, model: str, passes: int, rate: float | None = None) -> Iterator[Array]:
        """Batches of (passes, n, K[, H, W]), at the model's own rate unless one is given."""

    def gradient_norms(self, model: str) -> Array:
        """For each pool sample, the summed norms of its entropy's gradients, a parameter tensor at a time."""

    def head(self, model: str) -> Head:
        """A model's head."""

    def ids(self, labelled: bool) -> list[str]:
        """The names of the pool's samples, or of the labelled training samples."""

    def augmented(self, draw: int, kinds: Sequence[str] | None) -> "Pool":
        """The same pool, with each input randomly changed."""


class Pool:
    """A site's unlabelled samples, numbered from 0. Arrays are computed when first asked for, and read-only.

    `model` is "global", "local" (updated once more here), "local-only" (trained on its labels alone),
    "previous" (the last cycle's global model) or "student" (distilled from the global one).
    With `labelled=True` a method describes the labelled training samples instead of the pool.
    In `multilabel` data, α is (samples, 2, labels), and a score is averaged over the labels as over pixels.

    `memory` and `site_memory` are the strategy's to fill, and last from cycle to cycle. The first holds
    arrays with a row for each sample of the pool, and the second any other arrays.
    In an open set, `unknown` is a pool of the samples that were answered as of no class, if there are any.
    """

    def __init__(
        self,
        source: Source | Precomputed,
        *,
        size: int,
        classes: int,
        labels: Array | None = None,
        labelled: int = 0,
        federation_counts: Array | None = None,
        statistic: float | None = None,
        evidential: bool = True,
        segmentation: bool = False,
        multilabel: bool = False,
        pixels: Pixels = "mean",
        on_progress: Callable[[int, int], None] | None = None,
        unknown: "Pool | None" = None,
    ) -> None:
        if pixels not in get_args(Pixels):
            raise InputError(f"pixels cannot be '{pixels}'. {did_you_mean(str(pixels), get_args(Pixels))}")
        self.classes = classes
        self.labelled = labelled
        self.federation_counts = None if federation_counts is None else _read_only(federation_counts)
        self.statistic = statistic
        self.sums: Mapping[str, Array] = {}
        self.memory: Arrays = {}
        self.site_memory: Arrays = {}
        self.unknown = unknown
        self.evidential = evidential
        self.segmentation = segmentation
        self.multilabel = multilabel
        self._several = segmentation or multilabel
        self._source = source
        self._size = size
        self._labels = labels if labelled else np.empty(0, np.int64)
        self._pixels: Pixels = pixels if segmentation else "mean"
        self._on_progress = on_progress
        self._kept: dict[tuple[Any, ...], Array] = {}

    @classmethod
    def from_arrays(
        cls,
        global_alpha: ArrayLike | None = None,
        local_alpha: ArrayLike | None = None,
        features: ByModel | None = None,
        labelled_features: ByModel | None = None,
        labels: ArrayLike | None = None,
        *,
        local_only_alpha: ArrayLike | None = None,
        previous_alpha: ArrayLike | None = None,
        labelled_alpha: ByModel | None = None,
        dropout_probabilities: ByModel | None = None,
        gradient_norms: ByModel | None = None,
        head_weight: ByModel | None = None,
        head_bias: ByModel | None = None,
        federation_counts: ArrayLike | None = None,
        statistic: float | None = None,
        evidential: bool = True,
        pixels: Pixels = "mean",
        on_progress: Callable[[int, int], None] | None = None,
    ) -> "Pool":
        """A pool from your own models' outputs, as arrays, lists or tensors. Give what the strategy needs.

        α is (samples, classes), or (samples, classes, [slices,] H, W) for masks; with `evidential=False` it
        holds probabilities. One array of `features` serves every model, or pass a dict by model name.
        The local model stands in for a local-only one that is not given. `head_weight`, (classes, features),
        and `head_bias` are the last layer's, and are taken for a softmax's.
        """
        arrays = Precomputed()
        arrays.add("alpha", global_alpha, "global")
        arrays.add("alpha", local_alpha, "local")
        arrays.add("alpha", local_only_alpha, "local-only")
        arrays.add("alpha", previous_alpha, "previous")
        arrays.add("dropout_probabilities", dropout_probabilities)
        arrays.add("labelled_alpha", labelled_alpha)
        arrays.add("features", features)
        arrays.add("labelled_features", labelled_features)
        arrays.add("gradient_norms", gradient_norms)
        arrays.add("head_weight", head_weight)
        arrays.add("head_bias", head_bias)
        arrays.add("federation_counts", federation_counts)
        arrays.add("labels", labels)
        if "samples" not in arrays.extents:
            raise InputError(
                "Pool.from_arrays needs an array over the pool, such as global_alpha or features."
            )
        if evidential and dropout_probabilities is not None:
            raise InputError(
                "dropout_probabilities are for a softmax model. Pass evidential=False with them."
            )
        return cls(
            arrays,
            size=arrays.extent("samples"),
            classes=arrays.extent("classes"),
            labels=arrays.get("labels"),
            labelled=arrays.extent("labelled samples"),
            federation_counts=arrays.get("federation_counts"),
            statistic=statistic,
            evidential=evidential,
            segmentation=arrays.segmentation,
            pixels=pixels,
            on_progress=on_progress,
        )

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<Pool of {len(self)} samples, beside {self.labelled} labelled>"

    @cached_property
    def ids(self) -> tuple[str, ...]:
        """A name for each sample, which it keeps throughout a run and which says nothing of its class."""
        return tuple(self._source.ids(False))

    @cached_property
    def labelled_ids(self) -> tuple[str, ...]:
        """The names of the labelled training samples."""
        return tuple(self._source.ids(True))

    @property
    def labels(self) -> Array:
        """The class index of each labelled training sample."""
        if self._several:
            kind = "masks have" if self.segmentation else "multi-label samples have"
            raise SeveralClassesError(
                f"The strategy needs a class for each labelled sample, and {kind} several."
            )
        if self._labels is None:
            raise MissingArrayError("labels")
        return _read_only(self._labels)

    @property
    def class_counts(self) -> Array:
        """How many labelled training samples the site has of each class."""
        return np.bincount(self.labels, minlength=self.classes)

    def alpha(self, model: str = "global", *, labelled: bool = False) -> Array:
        """The Dirichlet parameters, (samples, classes). A softmax head's are its probabilities."""
        if self._several:
            kind = "pixels" if self.segmentation else "several labels"
            raise SeveralClassesError(
                f"The strategy needs one prediction for each sample. For {kind}, use pool.score."
            )
        return self._output("alpha", model, labelled)

    def probabilities(self, model: str = "global", *, labelled: bool = False) -> Array:
        """The expected class probabilities, (samples, classes)."""
        key = "probabilities", model, labelled
        return self._once(key, lambda: dirichlet.mean(self.alpha(model, labelled=labelled)))

    def features(self, model: str = "global", *, labelled: bool = False) -> Array:
        """The backbone's output, (samples, features), in float32."""
        return self._output("features", model, labelled)

    def asked_features(self, model: str = "global") -> Array:
        """The features that need no covering: those of the labelled samples, then of the `unknown` ones."""
        labelled = self.features(model, labelled=True)
        return np.vstack([labelled, self.unknown.features(model)]) if self.unknown else labelled

    def augmented(self, draw: int = 0, kinds: Sequence[str] | None = None) -> "Pool":
        """The same pool with each input randomly changed, by `kinds` of `train.augment` or as in training.

        Each `draw` is another change, and is the same for every model.
        """
        return self._source.augmented(draw, [kinds] if isinstance(kinds, str) else kinds)

    def score(self, measure: Measure, *models: str, labelled: bool = False) -> Array:
        """`measure(α)` for each sample, reduced over any pixels. It gets one α for each model named."""
        return self.scores([measure], *models, labelled=labelled)[0]

    def scores(self, measures: Sequence[Measure], *models: str, labelled: bool = False) -> list[Array]:
        """Several scores from one pass. Pixel maps are not kept, so in segmentation each call is a pass."""
        models = models or ("global",)
        if new := [measure for measure in measures if (measure, models, labelled) not in self._kept]:
            values: list[list[Array]] = [[np.empty(0)] for _ in new]
            for alphas in zip(*(self._alpha_blocks(model, labelled) for model in models), strict=True):
                for measure, parts in zip(new, values, strict=True):
                    parts.append(self._per_sample(measure(*alphas), alphas[0]))
            for measure, parts in zip(new, values, strict=True):
                self._kept[measure, models, labelled] = _read_only(np.concatenate(parts))
        return [self._kept[measure, models, labelled] for measure in measures]

    def summaries(self, summary: Measure, model: str = "global") -> Array:
        """`summary(α)` for each sample, in any shape. Unlike a score, it reduces the pixels itself."""
        key, blocks = ("summaries", summary, model), partial(self._alpha_blocks, model, False)
        return self._once(key, lambda: np.concatenate([*map(summary, blocks())] or [np.empty(0)]))

    def dropout_score(self, measure: Measure, model: str = "global", passes: int = 20) -> Array:
        """`measure(p)` for each sample, where p is (samples, passes, classes[, H, W]) under dropout."""
        batches = (p.swapaxes(0, 1) for p in self._source.dropout_probabilities(_known(model), passes))
        blocks = (_finite(p, model) for p in _blocks(batches))
        return np.concatenate([np.empty(0), *(self._per_sample(measure(p), p.mean(axis=1)) for p in blocks)])

    def dropout_votes(self, model: str = "global", passes: int = 3, rate: float = 0.75) -> Array:
        """The predicted class, (samples, passes), when this share of the features is dropped at random."""
        batches = self._source.dropout_probabilities(_known(model), passes, rate)
        return np.concatenate([_finite(p, model).argmax(axis=2).swapaxes(0, 1) for p in batches])

    def gradient_norms(self, model: str = "global") -> Array:
        """How strongly each sample's entropy pulls on the weights."""
        key = "gradient_norms", _known(model)
        return self._once(key, lambda: _finite(self._source.gradient_norms(model), model))

    def classify(self, features: Array, model: str = "global") -> Array:
        """The class that a model's head predicts for each row of any features."""
        return self._head(model).classify(np.asarray(features, np.float32))

    def feature_gradients(self, model: str = "global") -> Array:
        """For each sample, the gradient at its features of the cross-entropy with its predicted class."""
        key, head = ("feature_gradients", model), self._head(model)
        return self._once(key, lambda: _finite(head.feature_gradients(self.features(model)), model))

    def progress(self, done: int, total: int) -> None:
        """Tell the user how far a long computation has come."""
        if self._on_progress:
            self._on_progress(done, total)

    def _head(self, model: str) -> Head:
        if self._several:
            raise SeveralClassesError("The strategy needs a head that predicts one class for each sample.")
        return self._source.head(_known(model))

    def _once(self, key: tuple[Any, ...], compute: Callable[[], Array]) -> Array:
        if key not in self._kept:
            self._kept[key] = _read_only(compute())
        return self._kept[key]

    def _per_sample(self, values: Array, alpha: Array) -> Array:
        values, expected = np.asarray(values), (len(alpha), *alpha.shape[2:])
        if values.shape != expected:
            raise InputError(f"A score should reduce the class axis, to {expected}, but gave {values.shape}.")
        return per_image(values, alpha, self._pixels) if self._several else values

    def _alpha_blocks(self, model: str, labelled: bool) -> Iterator[Array]:
        if self.segmentation and not isinstance(self._source, Precomputed):
            return _blocks(self._run(self._source, _known(model), labelled))
        return _blocks([self._output("alpha", model, labelled)])

    def _output(self, kind: str, model: str, labelled: bool) -> Array:
        key = kind, _known(model), labelled
        if labelled and not self.labelled:
            return self._output(kind, model, False)[:0]
        if isinstance(self._source, Precomputed):
            return _read_only(self._source.need(f"labelled_{kind}" if labelled else kind, model))
        if not labelled and not len(self) and self.labelled:
            return self._output(kind, model, True)[:0]
        if key not in self._kept:
            for _ in self._run(self._source, model, labelled):
                pass
        return self._kept.get(key, np.empty((0, self.classes), np.float32))

    def _run(self, source: Source, model: str, labelled: bool) -> Iterator[Array]:
        """Yield a model's α by the batch, and keep whatever has no pixels."""
        total, done = self.labelled if labelled else len(self), 0
        whole: dict[str, Array] = {}
        for alpha, features in source.outputs(model, labelled) if total else ():
            batch = {"features": features} if self.segmentation else {"features": features, "alpha": alpha}
            for kind, rows in batch.items():
                if kind not in whole:
                    whole[kind] = np.empty((total, *rows.shape[1:]), rows.dtype)
                whole[kind][done : done + len(rows)] = rows
            _finite(features, model)
            done += len(alpha)
            self.progress(done, total)
            yield _finite(alpha, model)
        if done != total:
            raise FealError(f"The {model} model gave outputs for {done} samples of {total}.")
        for kind, rows in whole.items():
            self._kept.setdefault((kind, model, labelled), _read_only(rows))


def _blocks(batches: Iterable[Array]) -> Iterator[Array]:
    """In float64, where α cannot overflow, and so small that a measure's temporaries do not matter."""
    for batch in batches:
        rows = max(1, BLOCK_VALUES // math.prod(batch.shape[1:]))
        for start in range(0, len(batch), rows):
            yield _read_only(np.asarray(batch[start : start + rows], np.float64))


def _known(model: str) -> str:
    if model not in MODELS:
        raise InputError(f"A pool has no model '{model}'. {did_you_mean(str(model), MODELS)}")
    return model


def _finite(output: Array, model: str) -> Array:
    if not all_finite(output):
        raise FealError(f"The {model} model's outputs hold NaN or infinity. Try a lower train.learning_rate.")
    return output


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
