"""From a backbone's name to a module that takes the data's tensors."""

from collections.abc import Callable
from typing import Any

from torch import nn

from feal.config import plugins
from feal.errors import InputError, did_you_mean
from feal.models import layers
from feal.schema import Schema

BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    "mlp": layers.mlp,
    "cnn": layers.cnn,
    "fcn": layers.fcn,
    "unet": layers.UNet,
}
_AXES = {"cnn": 3, "unet": 3, "fcn": 2}
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def is_published(backbone: str) -> bool:
    """Whether it names a torchvision or timm model."""
    return backbone != "auto" and backbone not in BUILT_IN and not plugins.is_plugin(backbone)


def create(name: str, width: int | None, schema: Schema, pretrained: bool) -> nn.Sequential:
    """The backbone behind its input scaling. `pretrained=False` never downloads anything."""
    shape = tuple(schema.shape)
    if not plugins.is_plugin(name) and name != "mlp" and len(shape) != _AXES.get(name, 3):
        raise InputError(f"model.backbone '{name}' cannot take {schema.modality} data. Use \"auto\".")
    if is_published(name):
        body, mean, std = published(name, pretrained, shape[1:])
        if schema.modality == "audio":
            mean, std = [0.0] * 3, [1.0] * 3
        return nn.Sequential(layers.Standardise(mean, std), body)
    if plugins.is_plugin(name):
        body = from_plugin(name, shape)
    else:
        body = BUILT_IN[name](shape, width) if width else BUILT_IN[name](shape)
    if schema.modality == "image":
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


def published(
    name: str, pretrained: bool, size: tuple[int, ...]
) -> tuple[nn.Module, list[float], list[float]]:
    """A torchvision or timm model without its classifier, and the mean and deviation that it expects."""
    try:
        if name.startswith("timm:"):
            return _timm(name.removeprefix("timm:"), pretrained, size)
        return _torchvision(name, pretrained), *_IMAGENET
    except InputError:
        raise
    except Exception as error:
        remedy = " Without a network, set model.pretrained = false." if pretrained else ""
        raise InputError(f"Could not load the backbone '{name}': {error}.{remedy}") from error


def _timm(name: str, pretrained: bool, size: tuple[int, ...]) -> tuple[nn.Module, list[float], list[float]]:
    try:
        import timm
    except ImportError:
        raise InputError("A timm backbone needs the timm package: pip install timm") from None
    if ":" not in name and not timm.is_model(name):
        raise InputError(f"timm has no model '{name}'. {did_you_mean(name, timm.list_models())}")
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    try:
        model = timm.create_model(name, img_size=size, **options)
    except TypeError:  # Only models with position embeddings are built for one size.
        model = timm.create_model(name, **options)
    expected: Any = model.pretrained_cfg
    return model, list(expected["mean"]), list(expected["std"])


def _torchvision(name: str, pretrained: bool) -> nn.Module:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise InputError(f"Unknown model.backbone '{name}'. {did_you_mean(name, [*BUILT_IN, *known])}")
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
