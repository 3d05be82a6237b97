"""From `train.augment` to the kinds of augmentation that a run applies."""

from collections.abc import Sequence

from feal.algorithms.gradient import augment
from feal.assembly.networks import backbone_name
from feal.config import Experiment
from feal.data.reading import KINDS
from feal.errors import InputError
from feal.tasks import Task

USUAL = {"image": ("warp", "colour"), "volume": ("warp", "colour"), "signal": ("noise",), "audio": ("roll",)}


def augmentations(experiment: Experiment, task: Task) -> Sequence[str]:
    chosen, modality = experiment.train.augment, task.schema.modality
    if isinstance(chosen, list):
        _require_suited(chosen, task)
        return chosen
    if not chosen or without_usual(experiment, task):
        return ()
    if chosen == "auto":
        # A tilt, a size, a shade, the noise or the order in time may each be the class. A mask moves along.
        return ("warp",) if task.per_pixel else ()
    coloured = modality == "image" and task.schema.shape[0] == 3
    return ("flip",) * (chosen == "flips" and coloured) + USUAL[modality]


def without_usual(experiment: Experiment, task: Task) -> str | None:
    """Why only a list of kinds can augment this data, if that is so."""
    if task.schema.encoded:
        return "a frozen backbone's features are computed once"
    if task.schema.modality == "table":
        return "a table has no usual augmentation"
    if task.schema.modality in ("image", "volume") and backbone_name(experiment.model, task) == "mlp":
        return "images have no usual augmentation under the mlp backbone"
    return None


def _require_suited(kinds: Sequence[str], task: Task) -> None:
    schema = task.schema
    suited = augment.suiting(schema.modality)
    for kind in (kind for kind in kinds if kind not in suited):
        modality = (schema.encoded or schema).modality
        cause = (
            f"frozen features, which are computed once from the {KINDS[modality]}. Set model.frozen = false"
            if kind in augment.suiting(modality)
            else f"{modality} data. Choose from {', '.join(suited)}"
        )
        raise InputError(f"train.augment '{kind}' does not apply to {cause}.")
