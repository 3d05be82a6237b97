"""This script runs a command, and ends all that it started once the command or the parent has ended.

    python supervisor.py PARENT_PID COMMAND...

Flower detaches its helpers from their parent and Ray's outlive a killed driver, so neither a signal to one
process nor one to its group is enough.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
GRACE = 5.0


def supervise(parent: int, command: list[str]) -> int:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans become our children.
    asked: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: asked.append(received))
    child = subprocess.Popen(command)
    while child.poll() is None and os.getppid() == parent and not asked:
        time.sleep(0.1)
    family = psutil.Process().children(recursive=True)
    if signal.SIGINT in asked:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE)
    while family := [process for process in family if process.is_running()] or psutil.Process().children():
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=GRACE)
    return child.returncode or 0


if __name__ == "__main__":
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2:]))
