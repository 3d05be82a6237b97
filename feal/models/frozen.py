"""A frozen backbone, as a function from images to features."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn

from feal import machine
from feal.config import Experiment, plugins
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.models import backbones, folding, layers, runtime, weights
from feal.models.network import run_backbone
from feal.schema import Preprocessing

SLICES_AT_ONCE = 32
GPU_BATCHES = 16
"""A GPU computes so many batches between two saves, or it would mostly wait for the disk."""
_AS_PUBLISHED = Preprocessing()


class Encoder:
    """It computes frozen features. A published backbone is not even built if they are all cached."""

    def __init__(
        self,
        experiment: Experiment,
        shape: tuple[int, ...],
        audio: bool,
        preprocessing: Preprocessing = _AS_PUBLISHED,
    ) -> None:
        shape = (shape[0], *shape[-2:])  # It sees a volume one slice at a time.
        self._experiment, self._shape, self._audio = experiment, shape, audio
        self._preprocessing = preprocessing
        config, name = experiment.model, experiment.model.backbone
        if plugins.is_plugin(name):
            code, self.weights = plugins.fingerprint(name), weights.digest(self._body[0])
        elif backbones.is_published(name):
            code = f"{name}:{config.stages}:{preprocessing}"
            options = [config.pretrained, shape[1:], str(preprocessing)]
            self.weights = weights.remembered(name, options, lambda: self._body[0])
        else:
            raise InputError(
                f"model.frozen needs a pretrained backbone, and '{name}' is trained from scratch. "
                'Name one, such as "timm:resnet18.a1_in1k".'
            )
        self.key = f"{code}:{self.weights}:float32"
        self._of_thread = threading.local()

    @contextmanager
    def working(self) -> Iterator[tuple[int, int]]:
        """Get ready, and give how many threads may call it, and how many batches to save at a time.

        Each batch is computed by one thread alone, so the number of cores cannot change its rounding.
        """
        threads = self._experiment.threads
        with runtime.threads(1), runtime.repeatable(self._device):
            is_copied = self._fastest is not None
            if self._device.type != "cpu":
                yield 1, GPU_BATCHES
            elif is_copied:
                yield machine.own_cores(threads), 1
            else:
                with runtime.threads(threads):
                    yield 1, 1

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Array:
        if not hasattr(self._of_thread, "backbone"):
            torch.init_num_threads()  # A new thread would otherwise start with OpenMP's default.
            self._of_thread.backbone = (
                self.backbone if self._fastest is None else folding.replica(self._fastest)
            )
        return self.features(self._of_thread.backbone, inputs.to(self._device)).cpu().numpy()

    def features(self, backbone: nn.Module, inputs: Tensor) -> Tensor:
        if inputs.ndim == 5:
            return self._pooled(backbone, inputs)
        if self._audio:  # A spectrogram has no natural range, and the federation's is not agreed yet.
            deviation, mean = torch.std_mean(inputs, dim=(1, 2, 3), keepdim=True)
            inputs = 0.45 + 0.225 * (inputs - mean) / deviation.clamp(min=1e-6)
        return run_backbone(backbone, inputs)

    def _pooled(self, backbone: nn.Module, volumes: Tensor) -> Tensor:
        """The mean over slices, beside the maximum, in which a finding on a few slices is not thinned out."""
        groups = volumes.transpose(1, 2).split(SLICES_AT_ONCE, dim=1)
        each = [torch.unflatten(self.features(backbone, g.flatten(0, 1)), 0, g.shape[:2]) for g in groups]
        slices = torch.cat(each, dim=1)
        return torch.cat([slices.mean(dim=1), slices.amax(dim=1)], dim=1)

    @property
    def _device(self) -> torch.device:
        return runtime.choose_device(self._experiment.device)

    @cached_property
    def _fastest(self) -> nn.Module | None:
        probe = torch.rand(2, *self._shape, generator=torch.Generator().manual_seed(0))
        return folding.fastest(self.backbone.to(self._device), probe.to(self._device), self.features)

    @cached_property
    def _body(self) -> tuple[nn.Module, list[float], list[float]]:
        """The module, with the mean and deviation that it expects. A plug-in takes images as they are."""
        config = self._experiment.model
        with runtime.seeded(0):
            if plugins.is_plugin(config.backbone):
                return backbones.from_plugin(config.backbone, self._shape), [], []
            return backbones.published(
                config.backbone, config.pretrained, self._shape[1:], self._preprocessing
            )

    @cached_property
    def backbone(self) -> nn.Module:
        body, mean, std = self._body
        if not mean:
            return body.eval()
        staged = Stages(body) if self._experiment.model.stages else body
        return nn.Sequential(layers.Standardise(mean, std), staged).eval()


class Stages(nn.Module):
    """It adds to a CNN's features each channel's mean and deviation in the last map of each resolution.

    The last layer of an ImageNet model describes objects. Cells and lesions differ in colour and texture,
    which the earlier stages still hold.
    """

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, inputs: Tensor) -> Tensor:
        last: dict[tuple[int, ...], Tensor] = {}

        def note(block: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and output.ndim == 4:
                last[tuple(output.shape[2:])] = output

        with ExitStack() as hooks:
            for child in self.body.children():
                for block in child if isinstance(child, nn.Sequential) else [child]:
                    hooks.enter_context(block.register_forward_hook(note))
            final = run_backbone(self.body, inputs)
        height, width = inputs.shape[2:]
        # A map whose sides are out of proportion has its channels last, and is a transformer's.
        maps = [m for (h, w), m in last.items() if abs(h * width - w * height) < max(height, width)]
        earlier = [stage.float() for stage in maps if stage[0, 0].numel() > 1][:-1]
        return torch.cat([final, *(s for stage in earlier for s in _spread_and_mean(stage))], dim=1)


def _spread_and_mean(maps: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.std_mean` would take a sixth of a ResNet's time."""
    mean = maps.mean(dim=(2, 3))
    scatter = (maps - mean[..., None, None]).square_().sum(dim=(2, 3))
    return (scatter / (maps[0, 0].numel() - 1)).sqrt(), mean
