"""This machine's cores and GPUs are shared out among threads and Ray's workers."""

import math
import os

SHARE = "FEAL_ACTOR_CORES"
"""By this variable, a Flower simulation tells its actors how many cores each has."""


def cores() -> int:
    """Count the cores that this process may run on, under its affinity and its container's quota."""
    import joblib

    return int(joblib.cpu_count())


def inside_ray() -> bool:
    return "RAY_RAYLET_PID" in os.environ


def own_cores(threads: int = 1) -> int:
    """Count the cores that this process can fill without crowding others. It has `threads` in any case.

    A worker of Ray has others beside it. Elsewhere `OMP_NUM_THREADS` is the usual way to say so.
    """
    stated = os.environ.get(SHARE, "1") if inside_ray() else os.environ.get("OMP_NUM_THREADS", "")
    limit = stated.partition(",")[0].strip()
    return min(cores(), max(threads, int(limit))) if limit.isdecimal() else cores()


def gpu_share(workers: int, gpus: float) -> float:
    """The largest share with which all workers fit. A share cannot span two GPUs."""
    return math.floor(1000 / math.ceil(workers / gpus)) / 1000 if gpus else 0.0
