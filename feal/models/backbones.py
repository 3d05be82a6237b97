"""A backbone is made from its name: built in, published or a plug-in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import nn

from feal.config import plugins
from feal.errors import InputError, clause, did_you_mean
from feal.models import dinov2, layers
from feal.models.windows import Windows
from feal.schema import Preprocessing
from feal.targets import Target

BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "mlp": layers.MLP,
    "cnn": layers.cnn,
    "cnn4": layers.cnn4,
    "fcn": layers.fcn,
    "unet": layers.UNet,
}
_AXES = {"cnn": (3, 4), "unet": (3, 4), "fcn": (2,)}
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

Published = tuple[nn.Module, list[float], list[float]]
"""A model, and the mean and deviation that it expects."""


def is_published(backbone: str) -> bool:
    """Whether it names DINOv2, or a torchvision or timm model."""
    return backbone != "auto" and backbone not in BUILT_IN and not plugins.is_plugin(backbone)


def create(name: str, width: int | None, target: Target, pretrained: bool) -> nn.Sequential:
    """The backbone behind its input scaling. `pretrained=False` never downloads anything."""
    schema, shape = target.schema, target.input_shape
    if not plugins.is_plugin(name) and name != "mlp" and len(shape) not in _AXES.get(name, (3,)):
        or_frozen = ", or set model.frozen = true" * (schema.geometry.is_large and is_published(name))
        raise InputError(
            f"model.backbone '{name}' cannot take {schema.modality} data. Use \"auto\"{or_frozen}."
        )
    if is_published(name):
        body, mean, std = published(name, pretrained, shape[1:], schema.preprocessing)
        if not schema.geometry.has_pixels:
            mean, std = [0.0] * 3, [1.0] * 3
        return nn.Sequential(layers.Standardise(mean, std), body)
    if plugins.is_plugin(name):
        body = from_plugin(name, shape)
    else:
        body = BUILT_IN[name](shape, width) if width else BUILT_IN[name](shape)
    if shape != schema.shape and schema.geometry.is_large:  # The U-Net takes a large image whole.
        body = Windows(body, shape[1:])
    if schema.geometry.has_pixels:
        return nn.Sequential(layers.Standardise(list(schema.mean), list(schema.std)), body)
    return nn.Sequential(nn.Identity(), body)


def from_plugin(reference: str, shape: tuple[int, ...]) -> nn.Module:
    function = plugins.load(reference)
    try:
        module = function(shape)
    except Exception as error:
        raise InputError(f"{reference}, called with the shape {shape}, failed: {error!r}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} should return a torch.nn.Module, not {type(module).__name__}.")
    return module


def published(name: str, pretrained: bool, size: tuple[int, ...], preprocessing: Preprocessing) -> Published:
    """The model without its classifier."""

    def sized(build: Callable[[tuple[int, ...]], nn.Module]) -> nn.Module:
        return for_whole_patches(build, size) if preprocessing.whole_patches else build(size)

    with loading(name, pretrained):
        if name in dinov2.ARCHITECTURES:
            whole = layers.WholePatches(size, dinov2.PATCH)
            return whole.before(dinov2.Tokens(dinov2.transformer(name, pretrained, whole.size))), *_IMAGENET
        if name.startswith("timm:"):
            build = partial(from_timm, name, pretrained=pretrained, num_classes=0)
            model = sized(build)
            return model, *expected_by(model)
        model = _torchvision(name, pretrained)
        return sized(lambda _: model), *(preprocessing.torchvision_scaling or _torchvision_scaling(name))


@contextmanager
def loading(name: str, pretrained: bool) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "timm":
            raise InputError(f"The backbone '{name}' needs the timm package: pip install timm") from None
        remedy = " Without a network, set model.pretrained = false." if pretrained else ""
        raise InputError(f"Could not load the backbone '{name}': {clause(error)}.{remedy}") from error


def for_whole_patches(build: Callable[[tuple[int, ...]], nn.Module], size: tuple[int, ...]) -> nn.Module:
    """A model that begins by cutting its input into patches would drop what is left over at the edges."""
    model = build(size)
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None or first.kernel_size != first.stride:
        return model
    whole = layers.WholePatches(size, first.stride[0])
    return model if whole.size == tuple(size) else whole.before(build(whole.size))


def from_timm(name: str, size: tuple[int, ...], **options: Any) -> nn.Module:
    import timm

    name = name.removeprefix("timm:")
    if ":" not in name and not timm.is_model(name):
        raise InputError(f"timm has no model '{name}'. {did_you_mean(name, timm.list_models())}")
    try:
        return timm.create_model(name, img_size=size, **options)
    except TypeError:  # Only models with position embeddings are built for one size.
        return timm.create_model(name, **options)


def expected_by(timm_model: Any) -> tuple[list[float], list[float]]:
    return list(timm_model.pretrained_cfg["mean"]), list(timm_model.pretrained_cfg["std"])


def _torchvision_scaling(name: str) -> tuple[list[float], list[float]]:
    from torchvision import models

    transform = models.get_model_weights(name).DEFAULT.transforms()
    return list(transform.mean), list(transform.std)


def _torchvision(name: str, pretrained: bool) -> nn.Module:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        hint = did_you_mean(name, [*BUILT_IN, *dinov2.ARCHITECTURES, *known])
        raise InputError(f"Unknown model.backbone '{name}'. {hint}")
    model: nn.Module = models.get_model(name, weights="DEFAULT" if pretrained else None)
    # GoogLeNet and Inception have side outputs, and a second input scaling that only their weights turn on.
    for switch in ("aux_logits", "transform_input"):
        if hasattr(model, switch):
            setattr(model, switch, switch == "transform_input")
    for side in ("aux1", "aux2", "AuxLogits"):
        if hasattr(model, side):
            setattr(model, side, None)  # type: ignore[arg-type, unused-ignore]
    classifier = [path for path, part in model.named_modules() if isinstance(part, nn.Linear | nn.Conv2d)][-1]
    parent, _, child = classifier.rpartition(".")
    setattr(model.get_submodule(parent), child, nn.Identity())
    return model
