"""DINOv2-small as a frozen backbone, from its publisher's weights and timm's vision transformer.

feal run experiments/few_labels.toml --data PATH --set model.backbone=experiments/dinov2.py:small \
    --set data.image_size=98

The image size must be a multiple of 14.
"""

import re

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor, nn

from feal.models.layers import Standardise

RENAMED = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


class Tokens(nn.Module):
    """The class token beside the mean of the patch tokens."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.transformer.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


def small(shape: tuple[int, ...]) -> nn.Module:
    weights = {}
    for name, tensor in load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors")).items():
        for pattern, replacement in RENAMED.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    for block in range(12):
        for kind in ("weight", "bias"):
            parts = [
                f"blocks.{block}.attention.attention.{role}.{kind}" for role in ("query", "key", "value")
            ]
            weights[f"blocks.{block}.attn.qkv.{kind}"] = torch.cat([weights.pop(part) for part in parts])
    transformer = timm.create_model("vit_small_patch14_dinov2", img_size=shape[1:], num_classes=0)
    transformer.load_state_dict(checkpoint_filter_fn(weights, transformer))
    expected = transformer.pretrained_cfg
    return nn.Sequential(Standardise(expected["mean"], expected["std"]), Tokens(transformer))
