"""A frozen backbone, as a function from images to features."""

from functools import cached_property

import torch
from torch import Tensor, nn

from feal.config import Experiment, plugins
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.models import backbones, layers, runtime
from feal.models.network import run_backbone


class Encoder:
    """Built on first use, which never comes when the features are cached."""

    def __init__(self, experiment: Experiment, shape: tuple[int, ...], audio: bool) -> None:
        self._experiment, self._shape, self._audio = experiment, shape, audio
        name = experiment.model.backbone
        if plugins.is_plugin(name):
            self.key = plugins.fingerprint(name)
        elif backbones.is_published(name):
            self.key = f"{name}:{experiment.model.pretrained}:{experiment.model.stages}"
        else:
            raise InputError(
                f"model.frozen needs a pretrained backbone, and '{name}' is trained from scratch. "
                'Name one, such as "timm:resnet18.a1_in1k".'
            )

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Array:
        device = runtime.choose_device(self._experiment.device)
        if self._audio:  # A spectrogram has no natural range, and the federation's is not agreed yet.
            deviation, mean = torch.std_mean(inputs, dim=(1, 2, 3), keepdim=True)
            inputs = 0.45 + 0.225 * (inputs - mean) / deviation.clamp(min=1e-6)
        with runtime.threads(self._experiment.threads):
            return _vectors(self._backbone.to(device), inputs.to(device)).cpu().numpy()

    @cached_property
    def _backbone(self) -> nn.Module:
        config = self._experiment.model
        with runtime.seeded(0):
            if plugins.is_plugin(config.backbone):
                return backbones.from_plugin(config.backbone, self._shape).eval()
            body, mean, std = backbones.published(config.backbone, config.pretrained, self._shape[1:])
        return nn.Sequential(layers.Standardise(mean, std), Stages(body) if config.stages else body).eval()


class Stages(nn.Module):
    """Adds to a CNN's features the mean and deviation of each channel of its last map at each resolution.

    The last layer of an ImageNet model describes objects. Cells and lesions differ in colour and texture,
    which the earlier stages still hold.
    """

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body
        self._maps: dict[tuple[int, ...], Tensor] = {}
        for child in body.children():
            for block in child if isinstance(child, nn.Sequential) else [child]:
                block.register_forward_hook(self._note)

    def _note(self, block: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4:
            self._maps[tuple(output.shape[2:])] = output

    def forward(self, inputs: Tensor) -> Tensor:
        final = _vectors(self.body, inputs)
        height, width = inputs.shape[2:]
        # A map whose sides are out of proportion has its channels last, and is a transformer's.
        maps = [m for (h, w), m in self._maps.items() if abs(h * width - w * height) < max(height, width)]
        self._maps.clear()
        earlier = [stage.float() for stage in maps if stage[0, 0].numel() > 1][:-1]
        return torch.cat([final, *(s for stage in earlier for s in torch.std_mean(stage, dim=(2, 3)))], dim=1)


def _vectors(backbone: nn.Module, inputs: Tensor) -> Tensor:
    features = run_backbone(backbone, inputs)
    return (features.flatten(2).mean(dim=2) if features.ndim > 2 else features).float()
