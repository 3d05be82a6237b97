"""A stored run may be resumed only as the same experiment. This finds what differs between two."""

from collections.abc import Mapping
from pathlib import Path

from feal.config import objects, parsing, plugins
from feal.config.experiment import Experiment

# How and where the work is done. The data is known by its fingerprint, wherever it lies.
_MAY_CHANGE = ("engine", "device", "faults.", "data.source", "query.suggest")
MAY_GROW = (
    "query.cycles",
    "query.budget",
    "query.limit",
    "data.group",
    "data.classes",
    "data.mask_values",
    "data.only_sites",
)
"""What a run may change from one cycle on. A benchmark may not."""


def changed(old: Experiment, new: Experiment) -> dict[str, str]:
    """A sentence for each key that differs."""
    before, after = (_decisive(experiment) for experiment in (old, new))
    return {
        key: f"{key} was {parsing.shown(before.get(key))} and is now {parsing.shown(after.get(key))}"
        for key in sorted(before | after)
        if before.get(key) != after.get(key)
    }


def differences(
    old: Experiment, new: Experiment, old_plugins: Mapping[str, str], growing: bool = False
) -> list[str]:
    found = changed(old, new)
    changes = [] if growing and found.keys() <= set(MAY_GROW) else list(found.values())
    edited = [key for key, digest in plugin_digests(new).items() if old_plugins.get(key, digest) != digest]
    return changes or [_edit(key, new.plugins()[key]) for key in edited]


def _edit(key: str, reference: str) -> str:
    if plugins.in_file(reference):
        return f"the file behind {key} has been edited"
    weights = " (a module's weights count, so seed them, or pass a function that builds it)"
    hint = weights if key == "model.backbone" else ""
    return f"the object behind {key} has been edited, or a value that it uses has changed{hint}"


def plugin_digests(experiment: Experiment) -> dict[str, str]:
    """Digest the Python objects, and the plug-in files that are at hand here. A real centre's are not."""
    digests = {}
    for key, reference in experiment.plugins().items():
        if key == "data.source":
            continue
        if objects.is_reference(reference):
            digests[key] = objects.digest_in(reference)
        elif (file := plugins.split(reference)[0]).is_file():
            digests[key] = plugins.digest(file)
    return digests


def _decisive(experiment: Experiment) -> dict[str, object]:
    """The settings that decide a result, with files known by name alone, so that a project can be moved."""
    settings = {key: value for key, value in parsing.flatten(experiment.model_dump()) if key != "metrics"}
    for key in (*experiment.plugins(), *(key for key in settings if key.startswith("data.ood."))):
        settings[key] = Path(settings[key]).name
    return {key: value for key, value in settings.items() if not key.startswith(_MAY_CHANGE)}
