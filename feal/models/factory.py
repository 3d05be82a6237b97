"""From an experiment's `[model]` table to a network."""

import torch
from torch import nn

from feal.config import Experiment, ModelConfig
from feal.errors import InputError
from feal.maths import seeding
from feal.models import backbones, baselines, heads, runtime
from feal.models.network import Network, run_backbone
from feal.models.postnet import Posterior
from feal.schema import Schema

MAX_ANALYTIC_FEATURES = 8192


def build(config: ModelConfig, schema: Schema, pretrained: bool = False) -> Network:
    def single() -> Network:
        return _single(config, schema, pretrained)

    if config.baseline in ("ensemble", "bagging"):
        return baselines.Ensemble([single() for _ in range(config.members)])
    if config.baseline == "none":
        return single()
    return baselines.WRAPPERS[config.baseline](single(), config.members, torch.zeros(2, *schema.shape))


def _single(config: ModelConfig, schema: Schema, pretrained: bool) -> Network:
    per_pixel = schema.task == "segmentation"
    bare = config.frozen or config.head == "analytic"
    backbone = nn.Flatten() if bare else backbones.create(config, schema, pretrained)
    width = _feature_width(backbone, config, schema, per_pixel)
    network = Network(backbone, _head(config, width, len(schema.classes)), config.dropout, per_pixel)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return network


def initial_network(experiment: Experiment, schema: Schema, cycle: int) -> Network:
    """The same for every strategy and every engine."""
    with runtime.threads(1), runtime.seeded(seeding.derive(experiment.seed, cycle, "weights")):
        return build(experiment.model, schema, experiment.model.pretrained)


def _head(config: ModelConfig, features: int, classes: int) -> heads.Head:
    if config.head == "postnet":
        return Posterior(features, classes, config.latent, config.flows, config.rescale_density)
    if config.head == "analytic":
        if features > MAX_ANALYTIC_FEATURES:
            raise InputError(
                f"The analytic head takes up to {MAX_ANALYTIC_FEATURES} features, and there are {features}. "
                "For images, name a pretrained model.backbone and set model.frozen = true."
            )
        return heads.Analytic(features, classes)
    if config.head == "softmax":
        return heads.Softmax(features, classes)
    return heads.Evidential(features, classes, config.evidence)


@torch.no_grad()
def _feature_width(backbone: nn.Module, config: ModelConfig, schema: Schema, per_pixel: bool) -> int:
    name, shape = f"model.backbone '{config.backbone}'", tuple(schema.shape)
    try:
        features = run_backbone(backbone.eval(), torch.zeros(2, *shape), per_pixel)
    except Exception as error:
        raise InputError(f"{name} cannot take inputs of shape {shape}: {error}") from error
    if features.ndim < 2 or (per_pixel and features.shape[2:] != shape[1:]):
        wanted = (
            "(batch, features, height, width), as large as the image" if per_pixel else "(batch, features)"
        )
        raise InputError(f"{name} returns {tuple(features.shape)}, and {schema.task} needs {wanted}.")
    return features.shape[1]
