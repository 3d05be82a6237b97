"""The verdict and the leading tables, as the plain text that ends a command."""

import textwrap

from feal.report import across, closing, joining, verdict, words
from feal.report.comparison import comparisons
from feal.report.results import Benchmark, Run

WIDTH = 100


def _lines(sentences: list[str]) -> str:
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(words.printable(sentence)) for sentence in sentences)


def text(results: Run | Benchmark) -> str:
    if isinstance(results, Run):
        table = [closing.sites_table(results).text(WIDTH)] if results.cycles else []
        return "\n\n".join([*table, _lines(verdict.of_run(results))])
    groups = comparisons(results)
    parts = [_lines(verdict.mixture(results))] if groups else ["No trial has finished yet."]
    for group in groups:
        heading = f"[{words.printable(group.setting)}]\n" if group.setting else ""
        parts += [
            heading + _lines(verdict.of_comparison(group)),
            closing.strategies_table(group, brief=True).text(),
        ]
    if len(groups) > 1:
        parts.append(_lines(verdict.of_settings(groups)))
    parts += [f"{words.printable(table.title)}\n{table.text(WIDTH)}" for table in across.tables(groups)]
    parts.append(_lines([own.sentence() for own in joining.found(results)]))
    parts.append(_lines(verdict.shortfall(results)))
    return "\n\n".join(filter(None, parts))
