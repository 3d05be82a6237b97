"""A run or a comparison returns a `Result`, which a notebook can show."""

import html
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    _Path = Path
else:
    _Path = type(Path())  # Before Python 3.12, only the concrete class can be extended.


class Report(_Path):
    """A report is the path of `report.html`, which a notebook shows as the page."""

    def _repr_html_(self) -> str | None:
        """The page gets a frame, so that neither its style nor its script reaches the notebook."""
        if self.name != "report.html" or not self.is_file():
            return None  # A path derived from this one has its class too.
        page = html.escape(self.read_text(encoding="utf-8"))
        style = "width: 100%; height: 720px; border: 0; background: white"
        return f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


@dataclass(frozen=True, eq=False)
class Result:
    """A result holds the metrics, the report and the warnings of a run or a comparison."""

    out: Path
    """The folder of the run or the comparison."""
    metrics: pd.DataFrame
    """The rows of `metrics.csv`. `site` is "" for the pooled test set."""
    report: Path
    warnings: list[str] = field(default_factory=list)
    """What looks wrong with the data, such as a split that leaks. Each was also raised as a `UserWarning`."""

    def _repr_html_(self) -> str:
        from feal import report

        text = html.escape(f"{report.summary(self.out)}\n\nReport: {self.report}")
        # Without these classes, a notebook would typeset whatever lies between two dollar signs.
        return f'<pre class="tex2jax_ignore mathjax_ignore">{text}</pre>'
