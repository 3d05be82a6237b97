"""The records of a run and of a benchmark. `folders.py` says which file holds each."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, JsonValue, ValidationError

from feal.schema import Schema
from feal.storage import migrate, store
from feal.storage.migrate import WithExperiment

METRIC_COLUMNS = ("strategy", "seed", "cycle", "labels", "site", "calibrated", "metric", "value")

Record = TypeVar("Record", bound=BaseModel)


class SiteRecord(BaseModel):
    """What the server knows of a site's data: one hash of it, and two sizes."""

    fingerprint: str
    pool: int
    test: int | None
    """None where the site keeps it to itself."""
    parts: list[int] = Field(default_factory=list)
    """The sizes of the pools that were merged into this one, if any were."""


class Change(BaseModel):
    """How a run has grown, and from which cycle on."""

    cycle: int
    kind: Literal["cycles", "budget", "samples", "class", "site", "refit"]
    text: str


class RunRecord(WithExperiment):
    """`run.json`: the run as it is now, and how it came to differ from its start."""

    title: str
    agreed: Schema
    sites: dict[str, SiteRecord]
    plugins: dict[str, str]
    versions: dict[str, str]
    warnings: list[str]
    caveats: list[str] = Field(default_factory=list)
    """Why the scores flatter the model, such as a split that leaks. They are shown beside every score."""
    changes: list[Change] = Field(default_factory=list)
    probabilities_only: bool = False
    """Set for a plug-in head without evidence, so that a report need not run its code to know."""

    @property
    def refits(self) -> list[int]:
        """The cycles that ask for no labels, and fit the model again because some have changed."""
        return [change.cycle for change in self.changes if change.kind == "refit"]

    @property
    def cycles(self) -> int:
        """How many cycles the run is to have, with its refits."""
        return self.experiment.query.cycles + len(self.refits)

    @property
    def evidential(self) -> bool:
        return self.experiment.model.evidential and not self.probabilities_only


class Score(BaseModel):
    """One metric's value. `site` is empty for the pooled test set."""

    site: str
    calibrated: bool
    metric: str
    value: float


class Cost(BaseModel):
    """The time and traffic of one phase of a cycle."""

    seconds: float = 0
    exchanges: int = 0
    bytes_to_sites: int = 0
    bytes_from_sites: int = 0


COST_COLUMNS = ("strategy", "seed", "cycle", "phase", *Cost.model_fields)


class Diagnostics(BaseModel):
    """Pooled summaries of the test predictions of a classifier."""

    calibrated: bool
    recall: list[list[int]]
    """(hits, samples) × classes."""
    confidence: list[list[float]]
    """(samples, Σ confidence, hits) × equal bins of confidence, closed on the right."""
    uncertainty: str
    percentiles: dict[str, list[float]]
    """The 0th to 100th percentile of that uncertainty, for `validation`, `test` and each `ood/NAME`."""
    auroc_error: dict[str, float]
    """The most by which binning can have moved each pooled AUROC."""
    confusion: list[list[int]] = Field(default_factory=list)
    """True × predicted classes, unless there are too many."""
    roc: dict[str, list[float]] = Field(default_factory=dict)
    """For those classes, the true-positive rate at false-positive rates of 0, 0.01, … 1."""
    error_bounds: dict[str, float] = Field(default_factory=dict)
    """By metric, the most by which coarse bins can have moved its pooled score. Empty where bins are fine."""


class LabelCounts(BaseModel):
    """What a site has labelled. Class counts are of samples, or of pixels in segmentation. In multi-label
    data, those of the samples that have each label are followed by those of the samples that lack it."""

    labels: int
    training: int
    remaining: int
    training_counts: list[int]
    validation_counts: list[int]
    audit: int = 0
    """Labels that score the model. They are paid for, and are not among `labels`."""
    disputed: int = 0
    """Audit samples on which readers disagree. They are left out of the score until they are reviewed."""
    unknown: int = 0
    """Samples that were answered as of no known class. They are paid for, and are not among `labels`."""
    held_back: int = 0
    """Labels that wait for `min_labels` new ones. They are paid for, and not among `labels`."""
    asked: int | None = None
    """All samples that were asked for, with those that were skipped."""


class Decision(BaseModel):
    """What the labels decided in one cycle about a setting that was left to them."""

    setting: str
    """Its key, such as `model.self_training`."""
    choice: JsonValue
    """The value that the cycle's model has."""
    reason: str
    """A sentence for the report."""
    evidence: dict[str, float] = Field(default_factory=dict)
    """The figures behind the sentence."""
    site: str = ""
    """Where each site has a model of its own, the site that decided."""


class CycleRecord(BaseModel):
    """`cycles/N.json`: all that the server learnt in a cycle. A checkpoint holds a partial one."""

    cycle: int
    holdings: dict[str, LabelCounts] = Field(default_factory=dict)
    class_counts: tuple[list[int], list[int]] | None = None
    """The federation's training and validation counts, where the sites' own are masked."""
    present: list[str] = Field(default_factory=list)
    """The sites that answered the query. Any other sits this cycle out, and keeps its earlier holdings."""
    statistic: float | None = None
    rounds: int = 0
    last_rounds: dict[str, int] = Field(default_factory=dict)
    optimisers: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """Without a restart: the cycle and round of the optimiser that each site takes into the next cycle."""
    all_labels: bool = False
    """Whether the model was finished on the validation labels too."""
    method: int = migrate.METHOD
    """The revision of the methods by which the cycle was run."""
    omega: list[float] | None = None
    scores: list[Score] = Field(default_factory=list)
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """At 95%, for the sampling of the test set, of some of the delivered model's pooled scores."""
    tested: int | None = None
    patients: int | None = None
    """The pooled test set's samples and patients. None where an earlier feal's intervals counted samples."""
    diagnostics: list[Diagnostics] = Field(default_factory=list)
    costs: dict[str, Cost] = Field(default_factory=dict)
    absent: dict[str, list[str]] = Field(default_factory=dict)
    """The steps that each site missed."""
    notes: list[str] = Field(default_factory=list)
    decisions: list[Decision] = Field(default_factory=list)

    def decide(self, decision: Decision) -> None:
        """Record a decision. It replaces the one that the cycle made before it was interrupted."""
        self.decisions = [*(d for d in self.decisions if d.setting != decision.setting), decision]

    @property
    def labels(self) -> int:
        return sum(h.labels + h.audit + h.unknown + h.held_back for h in self.holdings.values())

    def widened(self, classes: int) -> "CycleRecord":
        """The record as if the classes that were added later had been there, without a label."""

        def padded(values: list[Any], filler: float) -> list[Any]:
            return values and values + [filler] * (classes - len(values))

        by_class = "training_counts", "validation_counts"
        holdings = {
            site: counts.model_copy(update={name: padded(getattr(counts, name), 0) for name in by_class})
            for site, counts in self.holdings.items()
        }
        summed = self.class_counts and tuple(padded(counts, 0) for counts in self.class_counts)
        omega = self.omega and padded(self.omega, 1.0)
        return self.model_copy(update={"holdings": holdings, "class_counts": summed, "omega": omega})

    def training_counts(self) -> list[int]:
        if self.class_counts:
            return self.class_counts[0]
        return _summed(h.training_counts for h in self.holdings.values())

    def validation_counts(self) -> list[int]:
        if self.class_counts:
            return self.class_counts[1]
        return _summed(h.validation_counts for h in self.holdings.values())

    def fitted_counts(self) -> list[int]:
        """By class, the labels behind the cycle's model."""
        pairs = zip(self.training_counts(), self.validation_counts(), strict=True)
        return [training + held_out * self.all_labels for training, held_out in pairs]


def _summed(counts: Iterable[list[int]]) -> list[int]:
    """A site that has been absent since replies were masked has no counts."""
    return [sum(column) for column in zip(*filter(None, counts), strict=True)]


class Region(BaseModel):
    """Where one site's features lie."""

    mean: list[float]
    variance: list[float]
    radius: float


class Limits(BaseModel):
    """What the evaluation of a model says of how far to trust it."""

    abstain_above: float | None = None
    shared_abstain_above: float | None = None
    """The same for the shared model, where the other limits are those of personal models."""
    regions: list[Region] = Field(default_factory=list)
    set_from: float | None = None
    """A prediction set holds the classes with at least this probability."""
    sets_count_patients: bool = True
    """False where an earlier feal found `set_from` as if each sample were a patient."""


class ModelRecord(Limits, WithExperiment):
    """The header of `model.safetensors`: all that a prediction needs besides the weights."""

    cycle: int
    agreed: Schema
    omega: list[float] | None


def read(kind: type[Record], file: Path) -> Record:
    return parse(kind, store.read_json(file), file)


def write(file: Path, record: BaseModel) -> None:
    store.write_json(file, record.model_dump(mode="json"))


def parse(kind: type[Record], content: object, file: Path) -> Record:
    """Make a record of what `file` holds, in whichever format that was written."""
    try:
        return kind.model_validate(migrate.upgraded(kind, content))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise store.DamagedFile(f"{file} is damaged at '{where}': {problem['msg']}.") from error


def strategy_label(strategy: str) -> str:
    """How a strategy is named in results: a plug-in without its folder."""
    return Path(strategy).name


def metric_rows(run: RunRecord, cycles: list[CycleRecord]) -> list[tuple[object, ...]]:
    trial = strategy_label(run.experiment.query.strategy), run.experiment.seed
    starts = (((*trial, c.cycle, c.labels), c.scores) for c in cycles)
    return [(*start, s.site, s.calibrated, s.metric, s.value) for start, scores in starts for s in scores]


def cost_rows(run: RunRecord, cycles: list[CycleRecord]) -> list[tuple[object, ...]]:
    trial = strategy_label(run.experiment.query.strategy), run.experiment.seed
    return [
        (*trial, cycle.cycle, phase, round(c.seconds, 3), c.exchanges, c.bytes_to_sites, c.bytes_from_sites)
        for cycle in cycles
        for phase, c in cycle.costs.items()
    ]


CEILING = "all-labels"


class TrialRecord(BaseModel):
    """One run of a benchmark. `strategy` is its label or `CEILING`, and `folder` is a relative path."""

    strategy: str
    seed: int
    varied: dict[str, str]
    folder: str
    done: bool = False
    error: str | None = None
    method: dict[str, JsonValue] | None = None
    """The keys that its method sets. None for a plain strategy."""


class SkippedCell(BaseModel):
    """A strategy or method with values of `--vary` that it cannot have."""

    strategy: str
    varied: dict[str, str]
    reason: str


class BenchmarkRecord(WithExperiment):
    """`benchmark.json`: a benchmark's experiment and trials."""

    trials: list[TrialRecord]
    skipped: list[SkippedCell] = Field(default_factory=list)
    control: str | None = None
    metric: str | None = None
    """What the verdict is against, and about, where the last command named them."""
