"""The device, threads and random state under which torch runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from feal.errors import InputError
from feal.models import bfloat16

RESIDENT_BYTES = 256 << 20
GPU_KEPT_FREE = 0.75
MALLOC_THRESHOLDS = {-3: 32 << 20, -1: 256 << 20}
"""glibc's M_MMAP_THRESHOLD, at the most that every version allows, and its M_TRIM_THRESHOLD."""

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


@cache
def choose_device(name: str) -> torch.device:
    """A GPU always comes with its index, which some of torch's functions insist on."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = None if name == "auto" else torch.device(name).index
    if (index or 0) >= torch.cuda.device_count():
        raise InputError(f'device is "{name}", but torch finds no such GPU. Use "auto" or "cpu".')
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def has_room(device: torch.device, size: int) -> bool:
    """Whether data of this many bytes may stay on the device. Many sites may share a GPU, so what counts
    there is how much of the whole would be left for training."""
    if device.type != "cuda":
        return size <= RESIDENT_BYTES
    free, total = torch.cuda.mem_get_info(device)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return bool(free + idle - size >= GPU_KEPT_FREE * total)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Ask a GPU for deterministic kernels. torch warns of any operation that has none."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.set_deterministic_debug_mode(before[0] or "warn")
    torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before[0])
        torch.backends.cudnn.benchmark = before[1]


@contextmanager
def threads(count: int) -> Iterator[None]:
    """For torch, and for NumPy's and SciPy's linear algebra."""
    if _threads.get() == count:  # The server has set them for the sites in its process.
        yield
        return
    before, token = torch.get_num_threads(), _threads.set(count)
    torch.set_num_threads(count)
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        torch.set_num_threads(before)
        _threads.reset(token)


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is done once, with SciPy's own copy loaded."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's random state as it was."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has instructions for bfloat16. A torch that cannot tell of a CPU is taken to say yes."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    found = getattr(torch.cpu, "get_capabilities", lambda: {"bf16": True})()
    return any(found.get(feature) for feature in ("avx512_bf16", "amx_bf16", "bf16"))


def require_precision(device: torch.device, name: str) -> None:
    if name == "bfloat16" and not has_bfloat16(device):
        raise InputError(
            f'precision is "bfloat16", but this {"GPU" if device.type == "cuda" else "CPU"} has no '
            'instructions for it, and would train more slowly than in float32. Use "auto" or "float32".'
        )


@contextmanager
def precision(device: torch.device, name: str) -> Iterator[None]:
    """Compute in this format. bfloat16 has float32's range, and so needs no loss scale.

    `auto` is bfloat16 on a GPU that has it. A GPU's float32 is not TF32, so that it agrees with a CPU's.
    """
    if device.type != "cuda":
        with bfloat16.on_cpu() if name == "bfloat16" else nullcontext():
            yield
        return
    halved = name == "bfloat16" or (name == "auto" and has_bfloat16(device))
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, torch.bfloat16, enabled=halved):
            yield
    finally:
        convolutions.fp32_precision = before


def prepare_to_train(device: torch.device, name: str) -> None:
    """Refuse a precision that the device lacks, and have a CPU's steps reuse each other's memory."""
    require_precision(device, name)
    if device.type == "cpu":
        _keep_freed_memory()


@cache
def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, which must clear each page again for the next step.

    That is a sixth of a small CNN's time. The thresholds hold for the whole process, so a user's own win.
    """
    tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned and "malloc" not in os.getenv("GLIBC_TUNABLES", ""):
        for option, size in MALLOC_THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(option, size)
