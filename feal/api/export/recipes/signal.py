"""A signal of any length, as (length,) or (channels, length) with NaN in its gaps, as a batch of one."""

from typing import Any

import numpy as np


def from_signal(about: dict[str, Any], values: Any) -> Any:
    series = np.atleast_2d(values).astype(np.float32)
    known = ~np.isnan(series) & ~np.isin(series, [v for v in about["missing"] if not isinstance(v, str)])
    times = np.linspace(0, np.flatnonzero(known.any(axis=0))[-1], about["shape"][1])
    channels = [np.interp(times, np.flatnonzero(k), row[k]) for row, k in zip(series, known, strict=True)]
    return np.array([channels], np.float32)
