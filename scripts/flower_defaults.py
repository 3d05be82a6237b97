"""Make a plain `flwr run` in this virtual environment private to it, and keep it off the network.

`make install` runs this. It writes a .pth file, which Python reads at start-up whether or not the
environment is activated. A variable that the user has set is left alone.
"""

import sys
import sysconfig
import zlib
from pathlib import Path

from feal.engines import offline

PORTS = range(20000, 32000)


def hook(venv: Path, scripts: str) -> str:
    # `flwr run` reuses any SuperLink on its port, whichever code and settings that one was started with.
    identity = f"{venv} {(venv / 'pyvenv.cfg').stat().st_mtime_ns}"
    private = {
        "FLWR_HOME": str(venv / "flower"),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(PORTS[zlib.crc32(identity.encode()) % len(PORTS)]),
    }
    is_flwr = "os.path.basename(''.join(sys.orig_argv[1:2])) == 'flwr'"
    path = f"{scripts!a} + os.pathsep + os.environ.get('PATH', os.defpath)"
    return (
        f"import os; os.environ.update({offline.SWITCHES!a} | os.environ)\n"
        f"import os, sys; {is_flwr} and os.environ.update({private!a} | os.environ, PATH={path})\n"
    )


if __name__ == "__main__":
    if sys.prefix == sys.base_prefix:
        sys.exit("Run this with a virtual environment's Python.")
    text = hook(Path(sys.prefix), sysconfig.get_path("scripts"))
    Path(sysconfig.get_path("purelib"), "feal_flower_defaults.pth").write_text(text)
