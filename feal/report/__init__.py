"""The report shows a run's or a benchmark's results, as a page and as text for a terminal."""

import textwrap
from pathlib import Path

from feal.errors import InputError
from feal.report import across, closing, joining, paper, results, verdict, words
from feal.report.comparison import comparisons
from feal.storage import store

WIDTH = 100


def write(
    out: Path,
    metric: str | None = None,
    control: str | None = None,
    samples: bool = True,
    budgets: str | None = None,
) -> Path:
    """Write `report.html`, with its figures in `figures/` and its tables in `tables/`.

    `metric` and `control` are what the verdict is about and against, in place of what a benchmark recorded.
    `budgets` are the columns of a benchmark's table of results, as in "10%,20%" or "200,400".
    """
    # These import matplotlib, which a summary does without.
    from feal.report import benchmark_page, canvas, page, run_page

    found = results.read(out, metric, control)
    if budgets is not None and isinstance(found, results.Run):
        raise InputError(f"--budgets is for a benchmark, and {out} holds one run.")
    # An erasure waits for this lock, so it never leaves behind a report of what it has just removed.
    with store.exclusive(out, wait=-1, name=page.LOCK), canvas.style():
        content = (
            run_page.page(found) if isinstance(found, results.Run) else benchmark_page.page(found, budgets)
        )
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
            for figure in (file for file in written if file.suffix in (".svg", ".pdf")):
                figure.unlink()
        return page.written_files(out)


def summary(out: Path, metric: str | None = None, control: str | None = None) -> str:
    """Give the verdict and the leading tables, as the plain text that ends a command."""
    found = results.read(out, metric, control)
    if isinstance(found, results.Run):
        table = [closing.sites_table(found).text(WIDTH)] if found.cycles else []
        return "\n\n".join([*table, _lines(verdict.of_run(found))])
    groups = comparisons(found)
    parts = [_lines(verdict.mixture(found))] if groups else ["No trial has finished yet."]
    for group in groups:
        heading = f"[{words.printable(group.setting)}]\n" if group.setting else ""
        parts += [
            heading + _lines(verdict.of_comparison(group)),
            closing.strategies_table(group, brief=True).text(),
        ]
    if len(groups) > 1:
        parts.append(_lines(verdict.of_settings(groups)))
    parts += [f"{words.printable(table.title)}\n{table.text(WIDTH)}" for table in across.tables(groups)]
    parts.append(_lines([joined.sentence() for joined in joining.found(found)]))
    parts.append(_lines(verdict.shortfall(found)))
    if files := paper.files(groups):
        lines = (f"  {out / file}: {content}" for file, content in files.items())
        parts.append("\n".join(["For a paper:", *lines]))
    return "\n\n".join(filter(None, parts))


def _lines(sentences: list[str]) -> str:
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(words.printable(sentence)) for sentence in sentences)
