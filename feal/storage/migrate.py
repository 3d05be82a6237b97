"""What earlier releases stored is turned into today's form here, as it is opened.

Format 1 is release 0.1's, and format 2 is release 0.2's. A stored run goes on under the settings that it
began with. A record of format 3 keeps which keys its user gave, so a new default or a changed preset needs
nothing here. An `Upgrade` holds what cannot be read from the record itself.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel, ModelWrapValidatorHandler, computed_field, model_validator

from feal.config import Experiment, parsing
from feal.config.origin import Origin
from feal.maths.arrays import Arrays
from feal.schema import Preprocessing, Schema

Settings = Mapping[str, Any]
"""Values by dotted key."""


@dataclass(frozen=True)
class Upgrade:
    """What the settings were up to one revision, where they are otherwise today."""

    revision: int
    defaults: Settings = field(default_factory=dict)
    """Each key's default then. For a key that is newer, the value that does what feal did without it."""
    presets: Mapping[str, Settings] = field(default_factory=dict)
    """By preset, the values that it gave then."""
    meanings: Sequence[Callable[[Settings], Settings]] = ()
    """Each takes all the settings, and gives today's words for those whose meaning has changed."""


def _augmentation(settings: Settings) -> Settings:
    """`true` flipped colour images, but for two data sets that it knew by name."""
    if settings["train.augment"] is not True or settings["data.source"] == "svhn":
        return {}
    if settings["data.source"] != "cifar10":
        return {"train.augment": "flips"}
    augmented = not settings["model.frozen"] and settings["model.backbone"] != "mlp"
    return {"train.augment": ["mirror", "warp", "colour"] if augmented else False}


def _dropquery(settings: Settings) -> Settings:
    """It clustered all of its candidates."""
    if settings["query.strategy"] != "dropquery":
        return {}
    return {"query.options": {"candidates": 0} | settings["query.options"]}


def _learning_rate(settings: Settings) -> Settings:
    """The MLP had no rate of its own for small images. Whether `auto` is that MLP depends on the data."""
    is_trained = not settings["model.frozen"] and settings["model.head"] != "analytic"
    is_usual = settings["train.learning_rate"] is None and settings["train.optimiser"] != "sgd"
    may_be_mlp = settings["model.backbone"] in ("auto", "mlp")
    return {"train.learning_rate": 3e-3} if is_trained and is_usual and may_be_mlp else {}


UPGRADES = (
    Upgrade(
        revision=2,
        defaults={
            "data.infer": False,
            "data.blank": "unknown",
            "data.duplicates": "together",
            "data.thinning": "shares",
            "data.intensity_from": "all",
            "data.intensity_rule": "bytes",
            "data.fit": "stretch",
            "data.spacing": "none",
            "data.mask_grid": "model",
            "model.ridge": "samples",
            "train.augment": True,
        },
        presets={"few-labels": {"model.random_features": 0, "model.self_training": False}},
        meanings=[_augmentation, _dropquery, _learning_rate],
    ),
)
METHOD = 2
"""The revision of the methods. It rises when a correction changes what an unchanged experiment computes."""
_CORRECTIONS = {
    1: "This run was begun by feal 0.1. From cycle {cycle} on it uses the corrected local model, ω and "
    "minority_recall, so its earlier cycles are not quite comparable. See CHANGELOG.md."
}
AS_IN_0_1 = Preprocessing(
    whole_patches=False, torchvision_scaling=([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
)
"""Release 0.1 did not resize images to whole patches, and scaled them as for ImageNet."""
UNRECORDED = Origin(given=None, revision=2)
"""The origin of an experiment in formats 1 and 2."""
_LACKED: Mapping[str, dict[str, Any]] = {
    "CycleRecord": {"method": 1},
    "ModelRecord": {"sets_count_patients": False},
}
"""By kind of record, what the absence of a field means, where that is not the field's default."""
_FLATTERING = re.compile(r"^The split leaks|is held out, but")
"""Formats 1 and 2 kept a run's caveats among its warnings."""


def upgraded(kind: type[BaseModel], content: Any) -> Any:
    """A stored record's content in today's form. Its experiment is left to `WithExperiment`."""
    if not isinstance(content, dict):
        return content
    content = _LACKED.get(kind.__name__, {}) | content
    if "agreed" in content:
        content["agreed"] = upgraded(Schema, content["agreed"])
    if "warnings" in content:
        content.setdefault("caveats", [text for text in content["warnings"] if _FLATTERING.search(text)])
    # Format 2 had a flag in place of `preprocessing`, and format 1 had neither.
    if kind is Schema and not content.pop("faithful_inputs", False):
        content.setdefault("preprocessing", AS_IN_0_1)
    return content


def resumed(experiment: Experiment, begun: Experiment) -> Experiment:
    """What a command means in a folder that `begun` started. Whatever still differs, the user has changed."""
    now, then = experiment.origin, begun.origin
    kept: dict[str, Any] = {}
    for upgrade in reversed(_since(then)):
        kept |= {key: value for key, value in upgrade.defaults.items() if key not in experiment.preset_values}
        kept |= upgrade.presets.get(now.preset or "", {})
    if now.preset == then.preset:
        kept |= {key: value for key, value in begun.settings().items() if not then.gives(key)}
    settings = experiment.settings() | {key: value for key, value in kept.items() if not now.gives(key)}
    origin = then if then.given is None else now.model_copy(update={"revision": then.revision})
    return experiment.updated(_reworded(settings, then)).coming_from(origin)


def corrections(method: int) -> list[str]:
    """What to tell of a run that goes on from this revision of the methods. Each text takes `{cycle}`."""
    return [text for revision, text in _CORRECTIONS.items() if revision >= method]


def asked(recorded: int | None, remaining: int, pool: int) -> int:
    """How many samples a site has asked for. Format 1 did not record it, and its pools never changed."""
    return pool - remaining if recorded is None else recorded


def interval_caveat(patients: int | None) -> str:
    """What to say of a cycle's intervals. Formats 1 and 2 recorded no patients, and counted samples."""
    if patients is not None:
        return ""
    return (
        "An earlier feal stored these intervals, and counted samples. They are too narrow if a patient has "
        "several. From the next cycle on, intervals count patients."
    )


def pooled_sets_caveat(count_patients: bool) -> str:
    """What to add to the coverage of a model's pooled prediction sets."""
    if count_patients:
        return ""
    return " An earlier feal calibrated them, so that holds only if each patient had one test sample."


def why_no_site_sets(count_patients: bool, site: str) -> str:
    """Why a model cannot have prediction sets for one site, if its release is the reason."""
    if count_patients:
        return ""
    return (
        f"an earlier feal made this model, and did not calibrate them at '{site}'. The run's next cycle "
        "does, and so does training again without its model.safetensors."
    )


def rereading(agreed: Schema) -> str:
    """What to add when the data of the run with this schema is not as it was."""
    if agreed.preprocessing != AS_IN_0_1:
        return ""
    return (
        " If the files have not changed, then feal 0.1, which began this run, misread them: `feal inspect` "
        "shows how they are read now. The run's labels, report and model still open, but it cannot go on. "
        "To add samples to such a run, first run it once on its own data."
    )


def _since(origin: Origin) -> list[Upgrade]:
    return [upgrade for upgrade in UPGRADES if upgrade.revision >= origin.revision]


def _reworded(settings: Settings, origin: Origin) -> Settings:
    for upgrade in _since(origin):
        for meaning in upgrade.meanings:
            settings = {**settings, **meaning(settings)}
    return settings


def _upgraded(tree: dict[str, Any], origin: Origin) -> dict[str, Any]:
    defaults = Experiment().settings()
    for upgrade in reversed(_since(origin)):
        defaults |= upgrade.defaults
    return parsing.with_settings({}, _reworded(defaults | parsing.settings_in(tree), origin))


class WithExperiment(BaseModel):
    """A record that keeps an experiment with its origin, and opens with both in today's form."""

    experiment: Experiment

    @computed_field  # type: ignore[prop-decorator]
    @property
    def origin(self) -> Origin:
        return self.experiment.origin

    @model_validator(mode="wrap")
    @classmethod
    def _opened(cls, content: Any, handler: ModelWrapValidatorHandler[Any]) -> Any:
        if not isinstance(content, dict) or not isinstance(tree := content.get("experiment"), dict):
            return handler(content)
        origin = Origin.model_validate(content.get("origin", UNRECORDED))
        record = handler(content | {"experiment": _upgraded(tree, origin) if _since(origin) else tree})
        record.experiment = record.experiment.coming_from(origin)
        return record


def roster(arrays: Arrays) -> Arrays:
    """Complete a roster of format 2, which knew no groups or patients, and no id that had changed."""
    unknown = np.zeros(len(arrays["ids"]), np.uint64)
    return {"ids_now": arrays["ids"], "groups": unknown, "patients": unknown} | arrays


def pack(experiment: Experiment) -> str:
    """The experiment with its origin, for another process that writes the run's records."""
    return WithExperiment(experiment=experiment).model_dump_json()


def unpack(packed: str) -> Experiment:
    return WithExperiment.model_validate_json(packed).experiment
