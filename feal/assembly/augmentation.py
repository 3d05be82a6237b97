"""From `train.augment` to the kinds of augmentation that a run applies."""

from collections.abc import Sequence

from feal.assembly.networks import backbone_name
from feal.config import Experiment
from feal.errors import InputError
from feal.targets import Target


def augmentations(experiment: Experiment, target: Target) -> Sequence[str]:
    chosen, geometry = experiment.train.augment, target.schema.geometry
    if isinstance(chosen, list):
        _require_suited(chosen, target)
        return chosen
    if not chosen or without_usual(experiment, target):
        return ()
    if chosen == "auto":
        # A tilt, a size, a shade, the noise or the order in time may each be the class. A mask moves along.
        return ("warp",) if target.per_pixel else ()
    return ("flip",) * (chosen == "flips" and geometry.is_colour) + geometry.usual_augmentations


def without_usual(experiment: Experiment, target: Target) -> str | None:
    """Why only a list of kinds can augment this data, if that is so."""
    if target.schema.encoded:
        return "a frozen backbone's features are computed once"
    if not target.schema.geometry.usual_augmentations:
        return "a table has no usual augmentation"
    if target.schema.geometry.has_pixels and backbone_name(experiment.model, target) == "mlp":
        return "images have no usual augmentation under the mlp backbone"
    return None


def _require_suited(kinds: Sequence[str], target: Target) -> None:
    suited, samples = target.schema.geometry.augmentations, target.schema.sample_geometry
    for kind in (kind for kind in kinds if kind not in suited):
        cause = (
            f"frozen features, which are computed once from the {samples.plural}. Set model.frozen = false"
            if kind in samples.augmentations
            else f"{samples.modality} data. Choose from {', '.join(suited)}"
        )
        raise InputError(f"train.augment '{kind}' does not apply to {cause}.")
