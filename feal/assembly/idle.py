"""An idle setting cannot act. It is refused, since a result would be put down to it.

A setting that only waits is not idle: a run can gain cycles, sites, another engine or a fault.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from feal import query
from feal.assembly.losses import idle_option
from feal.assembly.training import augmentations, without_self_training, without_usual
from feal.config import Experiment, parsing, presets
from feal.config.data import BUILT_IN
from feal.config.objects import is_reference
from feal.config.plugins import is_plugin
from feal.data import Dataset, files
from feal.data.inputs import Features
from feal.errors import InputError
from feal.models import backbones, runtime
from feal.query.options import settle
from feal.schema import Schema
from feal.schema.geometry import Geometry, Row, Spectrogram
from feal.targets import TARGETS, Target, target_for


class _NotKnownYet(Exception):
    """A rule has asked for a fact that comes with the data."""


@dataclass(frozen=True)
class Facts:
    """Facts are what is known besides the settings: at a server the schema, in a simulation the data too."""

    schema: Schema | None = None
    dataset: Dataset | None = None
    real_centres: bool = False


class _Run:
    """The rules read a run's settings and facts through this object."""

    def __init__(self, experiment: Experiment, facts: Facts) -> None:
        self.experiment, self._facts, self.real_centres = experiment, facts, facts.real_centres
        self.data, self.model, self.train = experiment.data, experiment.model, experiment.train
        self.query, self.calibration = experiment.query, experiment.calibration
        self.analytic = self.model.head == "analytic"
        self.one_site = self.train.sharing != "federated" or (self.data.sites == 1 and not self.real_centres)

    @property
    def dataset(self) -> Dataset:
        if self._facts.dataset is None:
            raise _NotKnownYet
        return self._facts.dataset

    @cached_property
    def target(self) -> Target:
        if self._facts.schema is None:
            raise _NotKnownYet
        return target_for(self._facts.schema, self.model.patch)

    @property
    def kind(self) -> type[Target]:
        return TARGETS[self.task_name]

    @property
    def task_name(self) -> str:
        return (self._facts.schema or self.dataset).task

    @property
    def geometry(self) -> Geometry:
        """The layout of the data itself, before any frozen backbone."""
        schema = self._facts.schema
        return schema.sample_geometry if schema else self.dataset.geometry

    @property
    def segments(self) -> bool:
        return self.kind.per_pixel

    @property
    def has_columns(self) -> bool:
        inputs = self.dataset.inputs if isinstance(self.geometry, Row) else None
        return isinstance(inputs, Features) and bool(inputs.headers)

    @property
    def has_scans(self) -> bool:
        cases = self.dataset.survey.cases if self.dataset.survey else ()
        return self.geometry.is_large or self.has("volume") or any(case.is_scan for case in cases)

    @property
    def has_dicom(self) -> bool:
        return self.has("path") and any(map(files.is_dicom, self.dataset.column("path")))

    def has(self, column: str) -> bool:
        return column in self.dataset.table

    @property
    def has_options(self) -> bool:
        strategy = query.resolve(self.query.strategy)
        try:
            settle(strategy.name, strategy.function, self.query.options)
        except InputError:
            return False
        return True


class Rule(NamedTuple):
    """A rule says when some settings are idle, and why."""

    keys: str
    """Separated by spaces. A bare name is in the table of the key before it."""
    holds: Callable[[_Run], object]
    cause: str
    """It follows "KEY has no effect, because", and may name the `run`."""

    def each_key(self) -> Iterator[str]:
        table = ""
        for word in self.keys.split():
            table = word.rpartition(".")[0] or table
            yield f"{table}.{word.rpartition('.')[2]}".lstrip(".")


_THE_DATA = "this is {run.geometry.modality} data"
_OMEGA = "calibration.finish rule min_labels min_gain sampling"
_SCORELESS = ("random", "coreset", "typiclust")

# fmt: off
RULES = (
    # The head
    Rule("train.rounds epochs batch_size volume_batch_size learning_rate schedule weight_decay regulariser "
         "epoch_cap augment noise loss patience aggregation aggregation_options participation restart "
         "optimiser optimiser_options keep_optimiser milestones loss_options",
         lambda r: r.analytic,
         "the analytic head is solved exactly from the sites' sums, without rounds of training"),
    Rule("calibration.validation finish", lambda r: r.analytic, "the analytic head holds out no labels"),
    Rule("model.width", lambda r: r.analytic, "the analytic head trains no backbone"),
    Rule("model.dropout", lambda r: r.analytic and not is_plugin(r.query.strategy),
         "the analytic head is not trained"),
    Rule("model.ridge", lambda r: not r.analytic and r.model.views not in ("auto", "hits"),
         "no ridge regression is fitted"),
    Rule("model.self_training", lambda r: without_self_training(r.model), "{cause}"),
    Rule("model.self_training", lambda r: r.model.self_training is True and not r.kind.one_class,
         "pseudo-labels need one class for each sample, and this is {run.task_name} data"),
    Rule("model.random_features", lambda r: r.model.random_features != "auto" and not r.analytic,
         "only the analytic head has it"),
    Rule("model.random_features", lambda r: r.model.random_features != "auto" and r.geometry.is_picture,
         "they are for tables and signals, and " + _THE_DATA),
    Rule("model.evidence", lambda r: r.model.head != "edl", "only the edl head has it"),
    Rule("model.latent flows rescale_density", lambda r: r.model.head != "postnet",
         "only the postnet head has it"),
    Rule("train.regulariser", lambda r: r.model.head == "softmax" and not is_plugin(r.train.loss),
         "the softmax head's loss has no regulariser"),
    Rule("model.members", lambda r: r.model.baseline == "none", "there is no model.baseline"),
    Rule("train.oversample epoch_cap", lambda r: r.model.baseline == "bagging",
         "bagging draws a balanced subset for each member"),

    # The backbone
    Rule("model.backbone width pretrained stages",
         lambda r: r.model.frozen and not r.geometry.is_picture,
         "under model.frozen, {run.geometry.modality} data goes to the head as it is"),
    Rule("model.pretrained stages", lambda r: not backbones.is_published(r.model.backbone),
         "the backbone is no DINOv2, torchvision or timm model"),
    Rule("model.stages", lambda r: not r.model.frozen, "model.frozen is off"),
    Rule("model.stages", lambda r: r.model.backbone.startswith("dinov2"), "DINOv2 has no stages"),
    Rule("model.stages", lambda r: r.segments, "a decoder always reads the earlier stages"),
    Rule("model.width", lambda r: is_plugin(r.model.backbone) and not r.model.frozen,
         "the backbone is a plug-in"),
    Rule("model.width",
         lambda r: (r.model.frozen or backbones.is_published(r.model.backbone)) and not r.segments,
         "the model has neither a built-in backbone nor a decoder"),
    Rule("model.views", lambda r: not r.geometry.is_flat, "views are of 2-D images, and " + _THE_DATA),
    Rule("model.patch", lambda r: not (r.segments and r.geometry.is_large),
         "patches are for segmenting whole volumes"),

    # Training
    Rule("train.epoch_cap", lambda r: not r.train.oversample, "train.oversample is off"),
    Rule("train.milestones", lambda r: r.train.schedule != "step", 'train.schedule is not "step"'),
    Rule("train.keep_optimiser",
         lambda r: r.train.optimiser == "sgd" and not r.train.optimiser_options.get("momentum"),
         "sgd has no state without a momentum"),
    Rule("train.loss_options", lambda r: idle_option(r.experiment, r.segments), "{cause}"),
    Rule("precision",
         lambda r: r.experiment.precision == "bfloat16"
         and (r.analytic or (r.model.frozen and not r.segments)),
         "it is for a backbone's training, and only a head is fitted"),
    Rule("precision",
         lambda r: r.experiment.precision == "bfloat16" and r.target.schema.geometry.is_large
         and not r.real_centres and runtime.choose_device(r.experiment.device).type == "cpu",
         "a CPU trains 3-D convolutions in float32"),
    Rule("train.patience", lambda r: r.train.stop_on == "none", "there is no train.stop_on"),
    Rule("train.volume_batch_size", lambda r: not r.target.schema.geometry.is_large,
         "no network is trained on whole volumes"),
    Rule("train.batch_size", lambda r: r.train.volume_batch_size and r.target.schema.geometry.is_large,
         "train.volume_batch_size takes its place"),
    Rule("train.augment",
         lambda r: r.train.augment in (True, "flips") and without_usual(r.experiment, r.target),
         "{cause}"),
    Rule("train.augment",
         lambda r: r.train.augment == "flips" and "flip" not in augmentations(r.experiment, r.target),
         'it flips colour images alone. Use true, or list the kinds'),
    Rule("train.noise", lambda r: "noise" not in augmentations(r.experiment, r.target),
         "train.augment does not add noise"),

    # The federation
    Rule("train.participation query.floor", lambda r: r.one_site, "each model is trained at one site"),
    Rule("train.aggregation", lambda r: r.one_site and r.train.aggregation in ("median", "scaffold"),
         "each model is trained at one site"),
    Rule("query.allocation cap", lambda r: r.train.sharing == "central", "the pools are merged into one"),
    Rule("query.allocation", lambda r: r.one_site and not r.query.cap, "each model is trained at one site"),
    Rule("query.floor cap", lambda r: r.query.allocation == "equal", 'query.allocation is "equal"'),

    # Queries
    Rule("query.suggest", lambda r: r.query.oracle != "human", "no person annotates"),
    Rule("query.options", lambda r: r.query.cycles == 1 and not r.has_options,
         "they are not the strategy's. `feal strategies` lists those"),
    Rule("query.options",
         lambda r: r.query.strategy == "bald" and "passes" in r.query.options
         and r.model.head in ("edl", "postnet", "analytic"),
         "bald makes no passes under an evidential head"),
    Rule("query.pixels", lambda r: not r.segments, "the data has no masks"),
    Rule("query.pixels calibration.sampling",
         lambda r: r.query.strategy in _SCORELESS and r.query.allocation != "adaptive",
         "the strategy {run.query.strategy} reads no predictions"),

    # Calibration
    Rule(_OMEGA, lambda r: not r.calibration.enabled, "calibration.enabled is off"),
    Rule(_OMEGA, lambda r: not r.calibration.validation and not r.analytic,
         "calibration.validation = 0 leaves no labels to find ω by"),
    Rule("calibration.validation", lambda r: not r.calibration.enabled and r.train.stop_on == "none",
         "neither ω nor train.stop_on needs held-out labels"),
    Rule("calibration.finish", lambda r: r.train.stop_on != "none", "train.stop_on keeps its best round"),
    Rule("calibration.rule",
         lambda r: (r.calibration.rule == "rescale" or not r.model.evidential) and r.segments,
         "it would change only the score of unfamiliar inputs, which masks do not have"),
    Rule("calibration.coverage", lambda r: not r.kind.one_class,
         "{run.task_name} data has no prediction sets"),
    Rule("calibration.uncertainty positive", lambda r: r.segments, "masks have no score of uncertainty"),
    Rule("calibration.abstain", lambda r: r.segments, "a model of masks never abstains"),

    # Reading the data
    Rule("data.image_size bit_depth intensity intensity_from", lambda r: not r.geometry.has_pixels,
         _THE_DATA),
    Rule("data.image_size", lambda r: r.data.volume_size and r.geometry.is_large,
         "data.volume_size takes its place"),
    Rule("data.fit spacing intensity_rule", lambda r: not r.geometry.has_pixels, _THE_DATA),
    Rule("data.fit spacing", lambda r: r.data.volume_size and r.geometry.is_large,
         "data.volume_size takes its place"),
    Rule("data.fit", lambda r: r.dataset.plan and r.dataset.plan.in_millimetres,
         'scans are resampled to one spacing, unless data.spacing = "none"'),
    Rule("data.spacing", lambda r: not r.has_scans, "only scans have a spacing"),
    Rule("data.image_size", lambda r: isinstance(r.data.spacing, list), "data.spacing takes its place"),
    Rule("data.intensity_rule", lambda r: r.data.intensity and r.data.intensity_rule != "bytes",
         "data.intensity takes its place"),
    Rule("data.intensity_rule", lambda r: not r.has_scans and not r.has_dicom, "only scans have such a rule"),
    Rule("data.bit_depth intensity_from", lambda r: r.data.intensity, "data.intensity takes its place"),
    Rule("data.bit_depth intensity intensity_from", lambda r: r.dataset.has_only_bytes,
         "images of 8 bits are taken as they are"),
    Rule("data.volume_size", lambda r: not r.geometry.is_large,
         'only whole volumes have it. To read scans whole, set data.unit = "volume"'),
    Rule("data.sample_rate clip_seconds mels", lambda r: not isinstance(r.geometry, Spectrogram), _THE_DATA),
    Rule("data.modality", lambda r: r.geometry.modality != r.data.modality and not r.geometry.is_large,
         "it tells arrays apart, and " + _THE_DATA),
    Rule("data.missing", lambda r: r.geometry.is_picture, _THE_DATA),
    Rule("data.categorical decimal", lambda r: not r.has_columns, "the inputs are not a table's columns"),
    Rule("data.features", lambda r: not is_reference(r.data.source) and not r.has_columns,
         "the inputs are not a table's columns"),
    Rule("data.path", lambda r: r.data.path != "none" and not r.has("path"), "the samples are not files"),
    Rule("data.mask", lambda r: r.data.mask != "none" and not r.segments, "no masks are read"),
    Rule("data.mask_values mask_grid ignore_value empty_slices", lambda r: not r.segments,
         "the data has no masks"),
    Rule("data.empty_slices", lambda r: not r.has("volume"), "the samples are not slices of scans"),
    Rule("data.blank", lambda r: not r.kind.multilabel, "the data is not multi-label"),
    Rule("data.group_scope", lambda r: not r.has("origin"), "the data names no sites"),
    Rule("data.group_scope", lambda r: not r.has("group"), "the data names no patients"),

    # Splits and sites
    Rule("data.test", lambda r: r.data.split != "none" and r.has("split"),
         'the data has its own split. To draw another, set data.split = "none"'),
    Rule("data.thinning", lambda r: isinstance(r.data.imbalance, list) and r.data.thinning == "shares",
         "data.imbalance lists the shares"),
    Rule("data.thinning", lambda r: not (r.data.imbalance or r.dataset.imbalance), "nothing is thinned"),
    Rule("data.imbalance", lambda r: not r.kind.one_class, "{run.task_name} data is not thinned"),
    Rule("data.test_split", lambda r: r.data.split == "none", 'data.split = "none" draws a new split'),
    Rule("data.validation", lambda r: r.data.split == "none" or not r.has("split"),
         "the data's own split is not used"),
    Rule("data.test_set", lambda r: r.real_centres, "a real centre scores its own test samples"),
    Rule("data.test_set", lambda r: r.data.sites == 1, "there is one site"),
    Rule("data.test_set", lambda r: r.data.test == 0 and not r.has("split"), "there is no test set"),
    Rule("data.sites partition concentration only_sites", lambda r: r.real_centres,
         "the sites are the real centres that take part"),
    Rule("data.sites partition concentration",
         lambda r: r.data.source not in BUILT_IN and r.data.site != "none" and r.has("site"),
         'the data names its sites. To deal new ones, set data.site = "none"'),
    Rule("data.partition concentration", lambda r: r.data.sites == 1, "there is one site"),
    Rule("data.partition", lambda r: r.data.partition in ("shards", "dirichlet-equal") and r.segments,
         "masks have no class to deal by"),
    Rule("data.concentration", lambda r: not r.data.partition.startswith("dirichlet"),
         "data.partition is not a Dirichlet one"),
)
# fmt: on

TRUE_ANYWAY = {"train.augment": False, "model.pretrained": False, "calibration.finish": 0}
"""Values that switch off what is absent in any case. They mislead only where a benchmark varies them."""


def idle(experiment: Experiment, facts: Facts, varied: frozenset[str] = frozenset()) -> dict[str, str]:
    """Give a message for each key that the user chose and that cannot act, as far as the facts go."""
    run, chosen = _Run(experiment, facts), _chosen(experiment, varied)
    found: dict[str, str] = {}
    for rule in RULES:
        if keys := [key for key in rule.each_key() if key in chosen and key not in found]:
            with suppress(_NotKnownYet):
                if holds := rule.holds(run):
                    cause = rule.cause.format(run=run, cause=holds)
                    for key in keys:
                        found[key] = f"{key} = {parsing.shown(chosen[key])} has no effect, because {cause}."
    return found


def refuse_idle(experiment: Experiment, facts: Facts, table: str = "") -> None:
    """Refuse the user's idle settings, in one table or in all, unless they serve one of its methods."""
    if not experiment.unchecked:
        return
    found = {
        key: text
        for key, text in idle(experiment, facts).items()
        if key in experiment.unchecked and key.startswith(table)
    }
    for settings in experiment.methods.values() if found else ():
        with suppress(InputError):
            unused = idle(experiment.updated(settings), facts)
            found = {key: text for key, text in found.items() if key in unused or key in settings}
    if found:
        raise refusal(found)


def refusal(found: dict[str, str]) -> InputError:
    remedy = f"Remove {'them' if len(found) > 1 else 'it'}, or return to the default with --set {min(found)}="
    return InputError(" ".join([*found.values(), remedy]))


def _chosen(experiment: Experiment, varied: frozenset[str]) -> dict[str, Any]:
    """Give the settings whose value is neither the default nor a preset's."""
    settings, defaults = experiment.settings(), Experiment().settings()
    excused = [TRUE_ANYWAY, experiment.preset_values]
    for name in presets.files():
        values = presets.settings(name)
        # A file that holds most of a preset is an edited copy of it.
        if 2 * sum(settings[key] == value != defaults[key] for key, value in values.items()) > len(values):
            excused.append(values)
    return {
        key: value
        for key, value in settings.items()
        if value != defaults[key] and (key in varied or all(some.get(key, ...) != value for some in excused))
    }
