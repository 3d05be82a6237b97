"""A Flower or a Ray that feal starts is kept from reaching beyond this machine."""

import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
# Ray reads this on import, on every system. It is wrong for a process that joins other machines.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

# Ray's sockets lie some 70 bytes below its folder, and a socket's path may have 103.
LONGEST_TEMP = 16


@contextmanager
def scratch() -> Iterator[Path]:
    """A private temporary folder, with a path short enough for Ray."""
    parent = "/tmp" if os.name == "posix" and len(tempfile.gettempdir()) > LONGEST_TEMP else None
    with tempfile.TemporaryDirectory(prefix="feal-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def variables(folder: Path) -> dict[str, str]:
    """The variables for a Flower or Ray that feal starts, which keeps its files in `folder`."""
    folders = {"FLWR_HOME": str(folder / "flower"), "RAY_TMPDIR": str(folder)}
    return SWITCHES | LOOPBACK | folders | ray_home(folder / "home")


def ray_home(home: Path) -> dict[str, str]:
    """Variables that give Ray another home, while caches and the user's packages stay where they are.

    Even with its reports off, Ray asks the clouds' metadata addresses where it is running, unless its home
    describes a cluster.
    """
    home.mkdir(parents=True, exist_ok=True)
    if not (cluster := home / "ray_bootstrap_config.yaml").exists():
        cluster.write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config"),
    }
