"""This package keeps a study's samples the same from its first run on, while the data is sorted or grows."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from feal.config.data import DataConfig
from feal.data import loading
from feal.data.dataset import Dataset, OnProgress, ReadRequest
from feal.data.splitting.roster import Roster
from feal.data.splitting.site_data import SiteData, derived_from
from feal.data.studies import format_2
from feal.data.studies.rereading import Rereader
from feal.schema import Schema, planning

Split = Callable[[Dataset], Mapping[str, SiteData]]


def load_study(
    config: DataConfig,
    split: Split,
    known: Sequence[Roster] = (),
    agreed: Schema | None = None,
    on_progress: OnProgress | None = None,
) -> Dataset:
    """Load a study's data. `split` makes a new one's sites; `known` and `agreed` are a stored one's."""
    if not known:
        return _first(config, split, on_progress)
    reader = Rereader(config, known, on_progress)
    if derived := next((roster.derived for roster in known if roster.derived), None):
        return reader.as_recorded(derived)
    return format_2.reread(reader, agreed)


def _first(config: DataConfig, split: Split, on_progress: OnProgress | None) -> Dataset:
    """The plan and intensity scale are the pools'. No split depends on them, so one can be made first."""
    dataset = loading.load(config, on_progress)
    derived, survey = derived_from(dataset), dataset.survey
    has_scale = derived.intensity and not config.intensity and config.intensity_from == "pools"
    if not (survey and (has_scale or derived.plan)):
        return dataset
    if not len(pools := np.concatenate([site.pool.rows for site in split(dataset).values()])):
        return dataset
    plan = derived.plan and planning.plan(dataset.histograms(pools), config, bool(dataset.masks))
    intensity = survey.scale(ReadRequest(config).scale, pools).levels if has_scale else derived.intensity
    if (plan, intensity) == (derived.plan, derived.intensity):
        return dataset
    return loading.load(
        config, on_progress, derived.model_copy(update={"intensity": intensity, "plan": plan})
    )
