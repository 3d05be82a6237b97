"""From `train.augment` to the kinds of augmentation that a run applies."""

from collections.abc import Sequence

from feal.training import augment
from feal.assembly.networks import backbone_name
from feal.config import Experiment
from feal.data.reading import KINDS
from feal.errors import InputError
from feal.targets import Target

USUAL = {"image": ("warp", "colour"), "volume": ("warp", "colour"), "signal": ("noise",), "audio": ("roll",)}


def augmentations(experiment: Experiment, target: Target) -> Sequence[str]:
    chosen, modality = experiment.train.augment, target.schema.modality
    if isinstance(chosen, list):
        _require_suited(chosen, target)
        return chosen
    if not chosen or without_usual(experiment, target):
        return ()
    if chosen == "auto":
        # A tilt, a size, a shade, the noise or the order in time may each be the class. A mask moves along.
        return ("warp",) if target.per_pixel else ()
    coloured = modality == "image" and target.schema.shape[0] == 3
    return ("flip",) * (chosen == "flips" and coloured) + USUAL[modality]


def without_usual(experiment: Experiment, target: Target) -> str | None:
    """Why only a list of kinds can augment this data, if that is so."""
    if target.schema.encoded:
        return "a frozen backbone's features are computed once"
    if target.schema.modality == "table":
        return "a table has no usual augmentation"
    if target.schema.modality in ("image", "volume") and backbone_name(experiment.model, target) == "mlp":
        return "images have no usual augmentation under the mlp backbone"
    return None


def _require_suited(kinds: Sequence[str], target: Target) -> None:
    schema = target.schema
    suited = augment.suiting(schema.modality)
    for kind in (kind for kind in kinds if kind not in suited):
        modality = (schema.encoded or schema).modality
        cause = (
            f"frozen features, which are computed once from the {KINDS[modality]}. Set model.frozen = false"
            if kind in augment.suiting(modality)
            else f"{modality} data. Choose from {', '.join(suited)}"
        )
        raise InputError(f"train.augment '{kind}' does not apply to {cause}.")
