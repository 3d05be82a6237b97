"""Which weights a frozen backbone has, as a digest that is the same on every machine."""

import hashlib
import os
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from feal.data import cache
from feal.errors import InputError
from feal.schema import Encoded


def digest(module: nn.Module) -> str:
    """Hash a module's state, and any arrays that it holds without having registered them."""
    loose = (value for part in module.modules() for value in vars(part).values())
    whole = hashlib.sha256()
    for value in (*module.state_dict().values(), *loose):
        if isinstance(value, Tensor):
            value = (value.dequantize() if value.is_quantized else value.detach().cpu().float()).numpy()
        if isinstance(value, np.ndarray) and value.dtype != object:
            whole.update(value.tobytes())
    return whole.hexdigest()[:16]


def remembered(name: str, options: object, build: Callable[[], nn.Module]) -> str:
    """A published backbone's digest. Building it takes seconds, so that waits until something that could
    give the name other weights has changed: a library, or a downloaded file."""
    if "local-dir:" in name:
        return digest(build())
    libraries = [d.version for n in ("torch", "torchvision", "timm") for d in metadata.distributions(name=n)]
    version = cache.digest(libraries, cache.stamp(_downloads(name)))
    entry = cache.entry(["weights", name, options], version, lambda _: {"digest": digest(build())})
    return str(entry.facts["digest"])


def _downloads(name: str) -> list[Path]:
    found = list(Path(torch.hub.get_dir()).glob("checkpoints/*"))
    if name.startswith(("timm:", "dinov2-")) and any(metadata.distributions(name="huggingface_hub")):
        from huggingface_hub.constants import HF_HUB_CACHE

        found += [
            file for kind in ("refs", "blobs") for file in Path(HF_HUB_CACHE).glob(f"models--*/{kind}/*")
        ]
    return sorted(filter(os.path.isfile, found))


def require_same(fitted: Encoded | None, present: str | None) -> None:
    """A run of feal 0.1 did not record its weights."""
    if fitted and fitted.weights and fitted.weights != present:
        raise InputError(
            f"The frozen backbone has other weights now ({present}) than this run was fitted on "
            f"({fitted.weights}). Restore those, or start a new run in another folder."
        )
