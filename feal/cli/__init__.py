"""The `feal` command. Nothing heavy is imported until a command needs it."""

import sys

from feal.cli.commands import app
from feal.errors import FealError, WaitingForLabels


def main() -> None:
    try:
        app(prog_name="feal")
    except WaitingForLabels as pause:
        print(pause)
        sys.exit(pause.exit_status)
    except FealError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
