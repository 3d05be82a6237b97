"""This is the `feal` command. Nothing heavy is imported until a command needs it."""

import atexit
import gc
import sys

from feal.cli.commands import app
from feal.errors import FealError, WaitingForLabels


def main() -> None:
    # The libraries make about a million objects that live to the end. By default the collector would search
    # them several times while they are imported, and again on the way out.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="feal")
    except WaitingForLabels as pause:
        print(pause)
        sys.exit(pause.exit_status)
    except FealError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
