"""The speed benchmark. Each part prints ratios measured within one run, on one CPU thread unless it says so.

python experiments/speed PART... [--data PATH] [--set KEY=VALUE]... [--quick]
"""

import argparse
import os
import platform
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import exchange
import first_queue
import gpu
import overhead
import parallel
import protocol
import rivals
import saving
import scaling
import selection
import torch
import training
from bench import Bench
from threadpoolctl import threadpool_limits

from feal import FealError, InputError
from feal.config import parsing

PARTS = {
    "select": selection.select,
    "library": rivals.library,
    "budget": rivals.budget,
    "run": training.run,
    "protocol": protocol.protocol,
    "trial": overhead.trial,
    "cycles": overhead.cycles,
    "default": overhead.default,
    "gpu": gpu.gpu,
    "flower": parallel.flower,
    "exchange": exchange.exchange,
    "first-queue": first_queue.first_queue,
    "workers": parallel.workers,
    "pool": scaling.pool,
    "sites": scaling.sites,
    "million": scaling.million,
    "wide": scaling.wide,
    "classes": scaling.classes,
    "answer": saving.answer,
}


def main() -> None:
    epilogue = "\n".join(f"{name:12}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=epilogue, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART")
    parser.add_argument(
        "--data", default="digits", help="for trial, flower and workers; run and first-queue need image files"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
    parser.add_argument(
        "--against", type=Path, metavar="DIR", help="for default, exchange and first-queue: another checkout"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="a new folder, in which the parts' files stay"
    )
    parser.add_argument("--quick", action="store_true", help="a tiny size, whose times mean nothing")
    arguments = parser.parse_args()
    pairs = (parsing.split_assignment(word, "--set") for word in arguments.set)
    settings = {key: parsing.parse_value(value) for key, value in pairs}
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}")
    torch.set_num_threads(1)
    for name in arguments.parts:
        print(f"\n{name}: {PARTS[name].__doc__}")
        with _scratch(arguments.keep and arguments.keep / name) as scratch, threadpool_limits(1):
            os.environ["FEAL_CACHE"] = str(Path(scratch, "cache"))
            PARTS[name](Bench(arguments.data, settings, arguments.quick, Path(scratch), arguments.against))


def _scratch(kept: Path | None) -> AbstractContextManager[str]:
    if not kept:
        return tempfile.TemporaryDirectory()
    if kept.exists():
        raise InputError(f"{kept} exists, and its cache would not be cold. Name a new folder for --keep.")
    kept.mkdir(parents=True)
    return nullcontext(str(kept.absolute()))


if __name__ == "__main__":
    try:
        main()
    except FealError as error:
        sys.exit(f"Error: {error}")
