"""A run's or a benchmark's results, as a page and as a closing table."""

from pathlib import Path

from feal.report import results, terminal
from feal.storage import store


def summary(out: Path, metric: str | None = None, control: str | None = None) -> str:
    """The verdict and the leading table, as plain text."""
    return terminal.text(results.read(out, metric, control))


def write(out: Path, metric: str | None = None, control: str | None = None, samples: bool = True) -> Path:
    """Write `report.html`, with its figures in `figures/` and its tables in `tables/`.

    `metric` and `control` are what the verdict is about and against, in place of what a benchmark recorded.
    """
    # These import matplotlib, which a summary does without.
    from feal.report import benchmark_page, canvas, page, run_page

    found = results.read(out, metric, control)
    # An erasure waits for this lock, so it never leaves behind a report of what it has just removed.
    with store.exclusive(out, wait=-1, name=page.LOCK), canvas.style():
        content = run_page.page(found) if isinstance(found, results.Run) else benchmark_page.page(found)
        return page.save(content if samples else content.without_samples(), out)


def rewrite(out: Path) -> list[Path]:
    """Write any report in `out` again, with samples only if it had them, and return its files."""
    from feal.report import page

    with store.reserved(out, wait=-1, name=page.LOCK):
        written = page.written_files(out)
        if out / page.FILE in written:
            write(out, samples=not page.omits_samples(out))
        else:
            # The page is gone or has been edited, and any of its figures may show the sample.
            for figure in (file for file in written if file.suffix == ".svg"):
                figure.unlink()
        return page.written_files(out)
