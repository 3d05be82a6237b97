"""A site sums up its data once. Two summaries that differed by a patient would give that patient's row."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from feal.data import SiteData
from feal.schema import Schema, Summary, name_key
from feal.storage import store

_SUMS = "channels", "enlarged_channels", "columns", "histograms"


def once(summary: Summary, data: SiteData, file: Path, fewest: int) -> Summary:
    """The summary for a run that has yet to open, which may take several tries.

    It keeps the sums of an earlier try, unless the pool has since changed by `fewest` patients.
    """
    roster = data.roster()
    contents, groups = roster.contents[~roster.is_test], roster.groups[~roster.is_test]
    now = {"contents": contents, "patients": np.where(groups == 0, contents, groups)}
    with suppress(FileNotFoundError):
        then, header = store.read_arrays(file)
        kept = Summary.model_validate(header)
        lacking = (
            a["patients"][~np.isin(a["contents"], b["contents"])] for a, b in ((now, then), (then, now))
        )
        if 0 < max(len(np.unique(patients)) for patients in lacking) < fewest:
            return summary.model_copy(update={name: getattr(kept, name) for name in _SUMS})
    store.write_arrays(file, now, summary.model_dump(mode="json"))
    return summary


def again(summary: Summary, agreed: Schema) -> Summary:
    """The summary for a run that has opened. It holds no sum, and no class leaves with its last patient."""
    update: dict[str, object] = {name: [] for name in _SUMS}
    if not summary.mask_values:
        known = set(map(name_key, agreed.classes))
        update["classes"] = [*agreed.classes, *(c for c in summary.classes if name_key(c) not in known)]
    return summary.model_copy(update=update)
