"""This machine's cores and GPUs are shared out among Ray's workers."""

import math
import os


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpu_share(workers: int, gpus: float) -> float:
    """The largest share with which all workers fit. A share cannot span two GPUs."""
    return math.floor(1000 / math.ceil(workers / gpus)) / 1000 if gpus else 0.0
