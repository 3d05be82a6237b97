"""A ServerApp that takes one order after another, so that several tests can share Flower's slow start."""

import os
import time
from pathlib import Path

from flwr.serverapp import ServerApp

from feal.engines.flower import server

app = ServerApp()


@app.main()
def relay_each(grid, context):
    signal = Path(os.environ["FLWR_HOME"], "next")
    while True:
        server.run_and_relay(grid, context)
        while not signal.exists():
            time.sleep(0.05)
        signal.unlink()
