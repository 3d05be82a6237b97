"""A GPU for machines that have none. It computes on the CPU, and refuses what CUDA would refuse.

A tensor is on it if its storage is marked, so views and parameters follow as they do on a real device.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from feal.models import bfloat16, runtime

DEVICE = torch.device("cuda", 0)
MIXING = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def tensors(tree):
    if isinstance(tree, dict | list | tuple):
        return [
            leaf for branch in (tree.values() if isinstance(tree, dict) else tree) for leaf in tensors(branch)
        ]
    return [tree] if isinstance(tree, Tensor) else []


def is_on_device(tensor):
    return hasattr(tensor.untyped_storage(), "on_device")


def placed(result, on_device=True):
    for tensor in tensors(result) if on_device else ():
        tensor.untyped_storage().on_device = True
    return result


def moved(tensor, *args, device=None, **kwargs):
    """As `Tensor.to`."""
    here = is_on_device(tensor)
    for arg in args:
        if isinstance(arg, Tensor):
            device, kwargs["dtype"] = DEVICE if is_on_device(arg) else "cpu", arg.dtype
        elif isinstance(arg, torch.dtype):
            kwargs["dtype"] = arg
        elif isinstance(arg, str | torch.device):
            device = arg
    there = here if device is None else torch.device(device).type == "cuda"
    return placed(tensor.to(**kwargs | {"copy": here != there or kwargs.get("copy", False)}), there)


class PretendGpu(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("to", "cpu"):
            return moved(*args, **kwargs | ({"device": "cpu"} if name == "cpu" else {}))
        given = tensors([args, kwargs])
        on_device = any(map(is_on_device, given))
        if on_device and name == "__get__":
            facts = {"device": DEVICE, "is_cpu": False, "is_cuda": True}
            if function.__self__.__name__ in facts:
                return facts[function.__self__.__name__]
        if on_device and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        may_mix = name in MIXING or (name in ("__getitem__", "__setitem__") and is_on_device(args[0]))
        if on_device and not may_mix and any(t.ndim and not is_on_device(t) for t in given):
            raise RuntimeError(
                f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu"
            )
        if kwargs.get("device") is not None:
            on_device, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            if name in ("as_tensor", "asarray"):  # They would share a NumPy array's memory.
                return placed(function(*args, **kwargs).clone(), on_device)
        self.operations += on_device
        result = function(*args, **kwargs)
        return (
            result.copy() if name == "numpy" and on_device else placed(result, on_device and name != "copy_")
        )


@contextmanager
def pretend_gpu():
    autocast, fork_rng = torch.autocast, torch.random.fork_rng
    cuda = {"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True}
    cuda |= {
        "mem_get_info": (1 << 34, 1 << 34),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "manual_seed": None,
    }
    cuda |= {"device": nullcontext()}

    def mixed_precision(device, dtype=None, enabled=True):
        if device == "cuda" and enabled:
            return bfloat16.on_cpu()
        return autocast("cpu", dtype, enabled)

    runtime.choose_device.cache_clear()
    try:
        with (
            patch.multiple(torch.cuda, **{name: lambda *_, v=value, **__: v for name, value in cuda.items()}),
            patch("torch.autocast", mixed_precision),
            patch("torch.random.fork_rng", lambda _: fork_rng([])),
            PretendGpu() as mode,
        ):
            yield mode
    finally:
        runtime.choose_device.cache_clear()
