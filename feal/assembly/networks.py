"""An experiment's `[model]` table is turned into a network here."""

from functools import partial

import torch
from torch import nn

from feal.assembly import plugin_checks
from feal.config import Experiment, ModelConfig, plugins
from feal.config.fields import Section
from feal.errors import InputError
from feal.methods.analytic.head import AnalyticHead
from feal.methods.analytic.random_features import RandomFeatures
from feal.methods.feal.head import EvidentialHead, HeadOptions
from feal.methods.hybrid_edl import rivals
from feal.methods.hybrid_edl.posterior import PosteriorHead
from feal.models import ModelRunner, backbones, encoders, feature_augmentation, frozen_maps
from feal.models.heads import LinearHead, PerLabel
from feal.models.network import BaseHead, Network, run_backbone
from feal.models.segmenter import EncoderDecoder, Segmenter
from feal.schema import Schema
from feal.targets import Target, target_for
from feal.training import fast, options

MAX_ANALYTIC_FEATURES = 8192
IMAGE_PATCH, WHOLE_IMAGE = 128, 256
"""The side of a patch, and of the largest image that is learnt whole by default."""
NO_ENCODER = (
    "A pretrained or frozen encoder segments 2-D images. For whole volumes, leave model.backbone and "
    'model.frozen unset; or set data.unit = "slice".'
)


def runner_for(experiment: Experiment, schema: Schema, cached: bool = False) -> ModelRunner:
    """Make all that a prediction needs. No plug-in is run but the model's backbone and head."""
    target = target_for(schema, _patch(experiment, schema))
    make = partial(build, experiment.model, target, cached=cached, precision=experiment.precision)
    return ModelRunner(target, make, experiment.device, experiment.calibration.rule, experiment.seed)


def _patch(experiment: Experiment, schema: Schema) -> list[int]:
    """The U-Net learns from parts of large images, unless the experiment gives a size that it can take."""
    data, model = experiment.data, experiment.model
    is_unet = model.backbone in ("auto", "unet") and not model.frozen
    is_large = max(schema.shape[1:], default=0) > WHOLE_IMAGE * (2 if data.image_size else 1)
    if schema.geometry.is_flat and is_unet and is_large and data.mask_grid == "own":
        return [IMAGE_PATCH] * 2
    return model.patch


def backbone_name(config: ModelConfig, target: Target) -> str:
    return target.backbone if config.backbone == "auto" else config.backbone


def build(
    config: ModelConfig,
    target: Target,
    for_training: bool = False,
    cached: bool = False,
    precision: str = "auto",
) -> Network:
    """Published weights that a saved model will hold are fetched only `for_training`.

    With `cached`, a frozen encoder's maps come through the cache. Without, all is plain torch modules.
    """
    network = _network(config, target, for_training and config.pretrained, cached)
    for part in network, *network.members():
        part.precision = precision
    return network


def _network(config: ModelConfig, target: Target, pretrained: bool, cached: bool) -> Network:
    if target.per_pixel and (config.frozen or backbones.is_published(config.backbone)):
        return _segmenter(config, target, pretrained, cached)
    single = partial(_single, config, target, pretrained)
    if config.baseline in ("ensemble", "bagging"):
        return rivals.Ensemble([single() for _ in range(config.members)])
    if config.baseline == "none":
        return single()
    return rivals.WRAPPERS[config.baseline](single(), config.members, torch.zeros(2, *target.schema.shape))


def _single(config: ModelConfig, target: Target, pretrained: bool) -> Network:
    backbone = feature_augmentation.backbone(config, target.schema.encoded)
    if not config.frozen and config.head != "analytic":
        backbone = backbones.create(backbone_name(config, target), config.width, target, pretrained)
    width = _feature_width(backbone, config.backbone, target)
    kernel = _random_features(config, target.schema)
    make = partial(head_for, config, max(kernel.widths) if kernel else width, target.outcomes)
    head = PerLabel(make() for _ in target.classes) if target.multilabel else make()
    if isinstance(head, EvidentialHead):
        head.linear.bias.data += target.first_logit
    return _channels_last(Network(backbone, kernel.before(head) if kernel else head, config.dropout, target))


def _random_features(config: ModelConfig, schema: Schema) -> RandomFeatures | None:
    if config.random_features and config.head == "analytic" and not schema.sample_geometry.is_picture:
        return RandomFeatures(config.random_features, schema)
    return None


def _segmenter(config: ModelConfig, target: Target, pretrained: bool, cached: bool) -> Network:
    name, schema = config.backbone, target.schema
    if not schema.geometry.is_flat:
        raise InputError(NO_ENCODER)
    encoder: nn.Module
    if not config.frozen:
        encoder = encoders.create(name, pretrained, schema.shape)
        shapes = encoders.shapes_of(encoder, name, schema.shape)
    elif cached and schema.encoded and schema.encoded.weights:
        encoder = frozen_maps.Cached(name, config.pretrained, schema.shape, schema.encoded.weights)
        shapes = encoder.shapes
    else:
        encoder = frozen_maps.Frozen(name, config.pretrained, schema.shape)
        shapes = encoder.shapes
    backbone = EncoderDecoder(encoder, shapes, schema, config.width)
    head = head_for(config, backbone.width, len(target.classes))
    return _channels_last(Segmenter(backbone, head, config.dropout, target))


def _channels_last(network: Network) -> Network:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            layout = torch.channels_last if isinstance(layer, nn.Conv2d) else torch.channels_last_3d
            layer.weight.data = layer.weight.data.contiguous(memory_format=layout)
    return network


def head_for(config: ModelConfig, features: int, classes: int) -> BaseHead:
    if plugins.is_plugin(config.head):
        return plugin_checks.head(config.head, config.head_options, features, classes)
    kind = HeadOptions if config.head == "edl" else Section
    chosen = options.of_built_in(kind, config.head_options, "model.head_options", f"the {config.head} head")
    if config.head == "postnet":
        return PosteriorHead(features, classes, config.latent, config.flows, config.rescale_density)
    if config.head == "analytic":
        if features > MAX_ANALYTIC_FEATURES:
            raise InputError(
                f"The analytic head takes up to {MAX_ANALYTIC_FEATURES} features, and there are {features}. "
                "For images, name a pretrained model.backbone and set model.frozen = true."
            )
        return AnalyticHead(features, classes)
    if config.head == "softmax":
        return LinearHead(features, classes)
    return fast.evidential_head(features, classes, config.evidence, **chosen.model_dump())


@torch.no_grad()
def _feature_width(backbone: nn.Module, name: str, target: Target) -> int:
    subject, shape = f"model.backbone '{name}'", target.input_shape
    try:
        features = run_backbone(backbone.eval(), torch.zeros(2, *shape), pooled=not target.per_pixel)
    except Exception as error:
        raise InputError(f"{subject} cannot take inputs of shape {shape}: {error}") from error
    pixels = target.target_shape if target.per_pixel else ()
    if features.ndim < 2 or features.shape[2:] != pixels:
        wanted = ", ".join(["batch", "features", *map(str, pixels)])
        raise InputError(
            f"{subject} returns {tuple(features.shape)}, and {target.schema.task} needs ({wanted})."
        )
    return features.shape[1]
