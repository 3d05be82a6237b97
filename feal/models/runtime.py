"""The device, threads and random state under which torch runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from feal.errors import InputError

RESIDENT_BYTES = 256 << 20
GPU_KEPT_FREE = 0.75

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


@contextmanager
def precision(device: torch.device, training: bool) -> Iterator[None]:
    """A GPU trains in bfloat16 where it has that, which has float32's range and so needs no loss scale.

    Features and predictions are in full float32, not TF32, so that they are the same on a CPU.
    """
    if device.type != "cuda":
        yield
        return
    halved = training and torch.cuda.is_bf16_supported(including_emulation=False)
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, torch.bfloat16, enabled=halved):
            yield
    finally:
        convolutions.fp32_precision = before
