"""What sites compute for a ridge regression on their features, and how the server chooses its settings."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from feal.annotation.labels import Labelled
from feal.data import Samples
from feal.errors import FealError
from feal.federation import fixed_point
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Asked, Layout, SiteView, Statistic, floats
from feal.maths.arrays import Array, Arrays, part, prefixed
from feal.methods.analytic import personal, random_features, ridge
from feal.methods.analytic.random_features import RandomFeatures
from feal.methods.analytic.ridge import Regression, Spectrum
from feal.models import ModelRunner, feature_augmentation
from feal.schema import IGNORED
from feal.storage.records import CycleRecord
from feal.targets.multilabel import by_outcome

Total = Callable[[Statistic[Any], Any], Arrays]


class Problem(Request):
    """A request that says which regression is meant."""

    class_weights: list[float]
    view: int = 0
    """The place among the candidates of `model.views = "auto"`, or those of `model.random_features`."""
    own_ridge: float | None = None
    """If it is set, each site has a personal part under this ridge."""

    label: int | None = None
    """In multi-label data, each label has a regression of its own, on the samples where it is known."""

    def among(self, counts: Array) -> Array:
        """Pick from class counts those of this regression's outcomes."""
        return counts if self.label is None else by_outcome(counts)[..., self.label]

    def asking(self, kind: type[Asked], **more: Any) -> Asked:
        return kind(**self.model_dump(include=set(Problem.model_fields) - {"arrays"}), **more)


class Products(Problem):
    """It asks for Σ w·xxᵀ and Σ w·xyᵀ."""


class LeaveOneOut(Problem):
    """It asks for the summed leave-one-out error under each ridge. Arrays: the decomposed pooled sums."""

    ridges: list[float]


class Confidence(Problem):
    """It asks for the leave-one-out losses under each temperature. Arrays: a `Solved`."""


class Solved(NamedTuple):
    """The pooled sums, with the λ and the classes' offsets that were chosen for them."""

    spectrum: Spectrum
    ridge: float
    offsets: Array

    def arrays(self) -> Arrays:
        return prefixed("spectrum", vars(self.spectrum)) | {
            "ridge": np.array(self.ridge),
            "offsets": self.offsets,
        }

    @classmethod
    def of(cls, arrays: Arrays) -> "Solved":
        return cls(Spectrum(**part(arrays, "spectrum")), float(arrays["ridge"]), arrays["offsets"])

    def left_out(self, regression: Regression) -> Array:
        return np.asarray(regression.left_out(self.spectrum, np.array([self.ridge]))[0] + self.offsets)

    def weights(self, regression: Regression) -> Array:
        return regression.solution(self.spectrum.solution(self.ridge))


@dataclass(frozen=True)
class Design:
    """A site's samples as rows of features, each ending in 1."""

    runner: ModelRunner
    levelled: bool
    """Whether a site that has a personal part also levels its classes."""
    by_patient: bool = True
    """Whether `model.ridge` is "patients"."""
    _personal: WeakKeyDictionary[Labelled, tuple[str, Regression]] = field(default_factory=WeakKeyDictionary)

    @property
    def kernel(self) -> RandomFeatures | None:
        return random_features.of(self.runner.template.head)

    @property
    def candidates(self) -> int:
        """How many sets of features the labels choose from: an image's views, or a table's kernels."""
        if self.kernel:
            return len(self.kernel.gammas)
        return feature_augmentation.candidates_of(self.runner.template.backbone)

    def allowed(self, guarded: bool) -> range:
        return self.kernel.allowed(guarded) if self.kernel else range(self.candidates)

    def width(self, view: int) -> int:
        if self.kernel:
            return self.kernel.widths[view] + 1
        return math.prod(self.runner.schema.shape) // self.candidates + 1

    def choice(self, view: int) -> Arrays:
        """The weights that make a network use this candidate."""
        if self.kernel:
            return self.kernel.choice(self.runner.seed, view)
        return feature_augmentation.choice(self.runner.template.backbone, view)

    def chosen(self, weights: Arrays) -> int:
        return self.kernel.chosen(weights) if self.kernel else feature_augmentation.chosen(weights)

    def padded(self, weights: Arrays) -> Arrays:
        """A head has rows for the widest candidate. These weights get zeros before their row for the bias."""
        widest = max(map(self.width, range(self.candidates)))
        return {
            name: np.insert(array, [-1] * (widest - len(array)), 0, axis=0) if array.ndim == 2 else array
            for name, array in weights.items()
        }

    @property
    def classes(self) -> int:
        return self.runner.target.outcomes

    def problems(self, cycle: int, counts: Array, balanced: bool = True, view: int = 0) -> list[Problem]:
        """The plain regressions for these class counts. A label that is never known has none."""
        target, found = self.runner.target, []
        for label in range(len(target.classes)) if target.multilabel else [None]:
            problem = Problem(cycle=cycle, class_weights=[], view=view, label=label)
            if (sizes := problem.among(counts)).any():
                weights = ridge.class_weights(sizes) if balanced else (sizes > 0).astype(float)
                found.append(problem.model_copy(update={"class_weights": weights.tolist()}))
        return found

    def rows(self, samples: Samples, view: int) -> Array:
        if not len(samples):
            return np.empty((0, self.width(view)))
        inputs = samples.in_view(view).batch(np.arange(len(samples)), self.runner.schema).flatten(1)
        if self.kernel:
            return ridge.with_bias(self.kernel.features(inputs, self.runner.seed, view))
        return ridge.with_bias(np.hsplit(inputs.numpy(), self.candidates)[view])

    def blocks(self, samples: Samples, view: int) -> Iterator[Array]:
        samples = samples.in_view(view)  # All that they lack is computed together.
        return (self.rows(samples.subset(rows), view) for rows in self.runner.blocks(len(samples)))

    def regression(self, site: SiteView, problem: Problem) -> Regression:
        if problem.view not in self.allowed(site.guarded):
            raise FealError("it was asked for sums of features that the experiment does not allow")
        labelled, weights = site.labels(problem.cycle).training, np.array(problem.class_weights)
        targets = labelled.targets if problem.label is None else labelled.targets[:, problem.label]
        known = np.flatnonzero((targets != IGNORED) | (problem.label is None))
        samples, targets = labelled.samples.subset(known), targets[known]
        groups = samples.groups if self.by_patient else None
        if problem.own_ridge is None:
            return Regression(self.rows(samples, problem.view), targets, weights, groups=groups)
        key = repr((problem.class_weights, problem.view, problem.own_ridge, problem.label))
        if labelled not in self._personal or self._personal[labelled][0] != key:
            if self.levelled:
                weights = weights * personal.levelling(np.bincount(targets, minlength=len(weights)))
            pool = site.summed_pool(problem.cycle) if site.policy.min_labels > 1 else site.data.pool
            sums = sum(np.stack([x.sum(0), (x**2).sum(0)]) for x in self.blocks(pool, problem.view))
            x, scale = self.rows(samples, problem.view), personal.site_scale(*np.asarray(sums))
            made = personal.PersonalRegression(x, targets, weights, scale, problem.own_ridge, groups=groups)
            self._personal[labelled] = key, made
        return self._personal[labelled][1]


def has_labels(site: SiteView, cycle: int) -> bool:
    return bool(len(site.labels(cycle).training))


@dataclass(frozen=True)
class _Products(Statistic[Products]):
    design: Design
    request = Products
    needs_company = True
    says: str = "sums of products of the labelled samples' features, and each class's sum of features"

    def sums_features(self) -> bool:
        return True

    def precision(self, name: str, dtype: np.dtype[np.generic]) -> fixed_point.Precision:
        return fixed_point.GRAM

    def layout(self, request: Problem) -> Layout:
        width, classes = self.design.width(request.view), self.design.classes
        shared = floats(gram=(width, width), cross=(width, classes))
        return shared if request.own_ridge is None else shared | floats(own=(classes,))

    def at_site(self, site: SiteView, request: Products) -> Arrays:
        return self.design.regression(site, request).moments() if has_labels(site, request.cycle) else {}


@dataclass(frozen=True)
class _SquaredErrors(Statistic[LeaveOneOut]):
    design: Design
    request = LeaveOneOut
    says = "the summed error of the labels' leave-one-out predictions"

    def layout(self, request: LeaveOneOut) -> Layout:
        count = len(request.ridges)
        has_pairs = self.design.by_patient and request.own_ridge is not None
        has_views = self.design.by_patient and self.design.candidates > 1 and not self.design.kernel
        extra = floats(pairs=(count, count)) if has_pairs else floats(common=(count,)) if has_views else {}
        return floats(squared=(count,)) | extra

    def at_site(self, site: SiteView, request: LeaveOneOut) -> Arrays:
        if not has_labels(site, request.cycle):
            return {}
        local = self.design.regression(site, request)
        outputs = local.left_out(Spectrum(**request.arrays), np.array(request.ridges))
        errors = ridge.squared_errors(outputs, local)
        sums = {"squared": errors.sum(axis=0), "pairs": errors.T @ errors}
        sums["common"] = ridge.common_errors(outputs, local)
        return {name: sums[name] for name in self.layout(request)}


@dataclass(frozen=True)
class _ConfidenceErrors(Statistic[Confidence]):
    design: Design
    request = Confidence
    says = "summed losses, and how many labelled and unlabelled samples are predicted as each class"

    def layout(self, request: Confidence) -> Layout:
        classes = self.design.classes
        return floats(brier=(classes, len(ridge.TEMPERATURES)), labelled=(classes,), pool=(classes,))

    def at_site(self, site: SiteView, request: Confidence) -> Arrays:
        if not has_labels(site, request.cycle):
            return {}
        local, solved = self.design.regression(site, request), Solved.of(request.arrays)
        blocks = self.design.blocks(site.summed_pool(request.cycle), request.view)
        weights, known = solved.weights(local), local.weights > 0
        pool = np.concatenate([np.empty((0, self.design.classes)), *(x @ weights for x in blocks)])
        return ridge.confidence_errors(solved.left_out(local), local.labels, pool + solved.offsets, known)


class RidgeSums:
    """The three statistics of a fit, and the server's steps that ask for them."""

    def __init__(self, design: Design) -> None:
        self.design = design
        revealing = design.kernel and not design.kernel.is_optional
        warning = f". Under model.random_features, {random_features.REVEALED}" if revealing else ""
        self.products = _Products(design, _Products.says + warning)
        self.squared, self.confidence = _SquaredErrors(design), _ConfidenceErrors(design)

    def solve(self, total: Total, problem: Problem, mass: Array) -> tuple[Solved, float]:
        """The fit under the ridge with the least leave-one-out error, and that error.

        `mass` is the summed weight of each class. The sites' own models lean to a stronger ridge, since the
        few labels that a site has of a class are the first to suffer under a weak one.
        """
        sums = total(self.products, problem.asking(Products))
        spectrum = Spectrum.of(sums["gram"], sums["cross"])
        ridges = ridge.RIDGES * self.design.width(problem.view)
        request = problem.asking(LeaveOneOut, ridges=ridges.tolist(), arrays=vars(spectrum))
        judged = total(self.squared, request)
        errors = judged["squared"]
        best = float(
            ridges[ridge.cautious(errors, judged["pairs"]) if "pairs" in judged else errors.argmin()]
        )
        offsets = ridge.handicaps(spectrum.on_true_class(best) + sums.get("own", 0), mass)
        return Solved(spectrum, best, offsets), float((errors - judged.get("common", 0))[errors.argmin()])

    def best_view(
        self,
        total: Total,
        cycle: int,
        counts: Array,
        balanced: bool = True,
        among: Iterable[int] = (),
        record: CycleRecord | None = None,
    ) -> list[tuple[Problem, Solved]]:
        """The plain fits on the features that have the least leave-one-out error, of all or `among` some.

        The choice of a kernel is entered in the `record`.
        """

        def fits(view: int) -> list[tuple[Problem, Solved, float]]:
            problems = self.design.problems(cycle, counts, balanced, view)
            return [(p, *self.solve(total, p, p.among(counts) * p.class_weights)) for p in problems]

        tried = {view: fits(view) for view in among or range(self.design.candidates)}
        labels = sum(problem.among(counts).sum() for problem in self.design.problems(cycle, counts))
        errors = {view: sum(error for *_, error in each) / max(labels, 1) for view, each in tried.items()}
        best = min(errors, key=errors.__getitem__)
        if record and self.design.kernel:
            record.decide(self.design.kernel.decision(errors, best))
        return [fit[:2] for fit in tried[best]]

    def temperature(self, total: Total, problem: Problem, solved: Solved) -> float:
        return ridge.best_temperature(
            total(self.confidence, problem.asking(Confidence, arrays=solved.arrays()))
        )


class Summing:
    """A `Total` over the sites that have training labels. One that misses a request is left out after it."""

    def __init__(self, federation: Federation) -> None:
        self._federation, held = federation, federation.record.holdings
        self.sites = federation.learning
        summed = federation.record.class_counts
        self.counts = np.sum(summed[:1] if summed else [held[s].training_counts for s in self.sites], axis=0)
        """Their training labels, by class."""

    def __call__(self, statistic: Statistic[Asked], request: Asked) -> Arrays:
        step = f"the fit of cycle {request.cycle}"
        summed, self.sites = self._federation.sum(statistic, request, self.sites, step)
        if not self.sites:
            raise FealError(f"No site answered in {step}. The same command resumes the run.")
        return summed
