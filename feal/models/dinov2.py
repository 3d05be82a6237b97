"""DINOv2 (Oquab et al., 2023), from its publisher's weights and timm's vision transformer."""

import re
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

ARCHITECTURES = {f"dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
REVISIONS = {
    "dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
}
"""The publisher's commits, so that a name always means the same weights."""
PATCH = 14
_RENAMED = {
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
        self.transformer: Any = transformer

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.transformer.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


def transformer(name: str, pretrained: bool, size: tuple[int, ...]) -> nn.Module:
    import timm
    from huggingface_hub import hf_hub_download
    from timm.models.vision_transformer import checkpoint_filter_fn

    model: Any = timm.create_model(ARCHITECTURES[name], img_size=size, num_classes=0)
    if pretrained:
        file = hf_hub_download(f"facebook/{name}", "model.safetensors", revision=REVISIONS[name])
        model.load_state_dict(checkpoint_filter_fn(_as_timms(load_file(file)), model))
    made: nn.Module = model
    return made


def _as_timms(published: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in published.items():
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    for query in [name for name in weights if ".query." in name]:
        parts = [weights.pop(query.replace("query", role)) for role in ("query", "key", "value")]
        weights[query.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return weights
