"""Data in any layout, as one table of samples; and that table as the sites of a federation."""

from feal.data.dataset import Dataset
from feal.data.inspection import describe
from feal.data.loading import load
from feal.data.media.answers import read_mask
from feal.data.new_input import NewInput, load_like
from feal.data.samples import Samples, Truth
from feal.data.splitting.central import centralised
from feal.data.splitting.growth import continued
from feal.data.splitting.roster import Roster
from feal.data.splitting.site_data import SiteData
from feal.data.splitting.sites import as_one_site, federate
from feal.data.study import load_study

__all__ = [
    "Dataset",
    "NewInput",
    "Roster",
    "Samples",
    "SiteData",
    "Truth",
    "as_one_site",
    "centralised",
    "continued",
    "describe",
    "federate",
    "load",
    "load_like",
    "load_study",
    "read_mask",
]
