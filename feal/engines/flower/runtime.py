"""Flower runs a simulation in a process of its making, whose environment is arranged here.

Flower starts Ray there as soon as it has imported the ClientApp, and has no hook in between. So the import
itself arranges Ray's environment, whoever started the SuperLink and however.
"""

import os
import sys
from pathlib import Path

from feal.engines import offline

SIMULATING = Path(sys.argv[0]).stem == "flwr-simulation"
_HOME = str(Path.home())


def prepare_for_ray() -> None:
    os.environ.update(offline.SWITCHES)
    # Ray would hide the GPUs from actors that reserved none, which is Flower's default.
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
    if not os.environ.get("RAY_ADDRESS"):
        flower_home = Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr")
        os.environ.update(offline.LOOPBACK | offline.ray_home(flower_home / "ray-home"))


def restore_home() -> None:
    """Once Ray is running, let `~` in the user's paths mean what it did."""
    os.environ["HOME"] = _HOME
