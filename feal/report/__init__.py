"""A run's or a benchmark's results, as a page and as a closing table."""

from pathlib import Path

from feal.report import closing, results


def summary(out: Path) -> str:
    """The verdict and the leading table, as plain text."""
    return closing.text(results.read(out))


def write(out: Path) -> Path:
    """Write `report.html`, with its figures in `figures/` and its tables in `tables/`."""
    found = results.read(out)
    # These import matplotlib, which a summary does without.
    from feal.report import benchmark_page, canvas, page, run_page

    with canvas.style():
        content = run_page.page(found) if isinstance(found, results.Run) else benchmark_page.page(found)
    return page.save(content, out)
