"""The federation's mean and spread of each input that is scaled: a channel, or a column of numbers.

They come from two sums over the sites. The second is about the mean that the first gives, so a large mean
costs a small spread none of its digits.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from feal.schema.forms import Moments, Schema, Summary

Values = NDArray[np.float64]


def width(form: Schema) -> int:
    return sum(column.categories is None for column in form.columns) if form.columns else form.shape[0]


def is_enlarged(summaries: Iterable[Summary]) -> bool:
    """Say whether images are brought to the default size, as they are where the sites' own sizes differ."""
    return len({site.shape[1:] for site in summaries if site.geometry.is_flat}) > 1


def moments(site: Summary, form: Schema, enlarged: bool) -> Values:
    """Give a site's count, total and scatter, as 3 × the form's scaled inputs."""
    if form.columns:
        known = {column.name: column.moments for column in site.columns}
        found = [known.get(column.name) or Moments() for column in form.columns if column.categories is None]
    else:
        channels = (enlarged and site.enlarged_channels) or site.channels or [Moments()]
        # A grey site's one channel stands for all three.
        found = [channels[place % len(channels)] for place in range(width(form))]
    return np.array([[m.count, m.total, m.scatter] for m in found], np.float64).reshape(-1, 3).T


def mean_of(total: Values, count: Values) -> Values:
    return total / np.where(count > 0, count, 1)


def squares_about(mean: Values, moments: Values) -> Values:
    count, total, scatter = moments
    return np.asarray(scatter + count * (mean_of(total, count) - mean) ** 2)


def scaled(form: Schema, count: Values, mean: Values, squares: Values) -> Schema:
    """Give the form its means and standard deviations. A constant is left unscaled."""
    std = np.sqrt(mean_of(squares, count))
    std = np.where(std > np.maximum(np.abs(mean) * 1e-7, float(np.finfo(np.float32).tiny)), std, 1.0)
    if not form.columns:
        return form.model_copy(update={"mean": mean.tolist(), "std": std.tolist()})
    found = ({"mean": m, "std": s} for m, s in zip(mean.tolist(), std.tolist(), strict=True))
    columns = [c.model_copy(update=next(found)) if c.categories is None else c for c in form.columns]
    return form.model_copy(update={"columns": columns})


def withheld(site: Summary) -> Summary:
    """The summary without its sums. It still shows which columns hold numbers."""
    columns = [column.model_copy(update={"moments": column.moments and Moments()}) for column in site.columns]
    sums: dict[str, object] = {name: [] for name in ("channels", "enlarged_channels", "histograms")}
    return site.model_copy(update=sums | {"columns": columns})
