"""Commands show their progress and their tables in the terminal."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from feal.progress import Event, Lines, Progress


@contextmanager
def watching() -> Iterator[Progress]:
    """Show bars on a terminal and plain lines elsewhere, both on standard error."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    try:
        if console.is_terminal:
            with _bars(console) as show:
                yield show
        else:
            yield Lines(console.print)
    except KeyboardInterrupt:
        console.print("Stopped. What was finished is saved, and the same command resumes it.")
        sys.exit(130)


@contextmanager
def _bars(console: Console) -> Iterator[Progress]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    tasks: dict[str, bars.TaskID] = {}
    with bars.Progress(*columns, console=console, transient=True, speed_estimate_period=3600) as live:

        def show(event: Event) -> None:
            if not event.total:
                console.print(event.text)
                return
            if event.work not in tasks:
                tasks[event.work] = live.add_task(event.text, total=event.total, completed=int(event.done))
            live.update(tasks[event.work], description=event.text, completed=event.done, total=event.total)
            if event.done >= event.total:
                live.remove_task(tasks.pop(event.work))

        yield show


def table(header: Sequence[str], rows: Iterable[Sequence[object]], lines: bool = False) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, leading=int(lines))
    for name in header:
        grid.add_column(name, overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    console.print(grid)
