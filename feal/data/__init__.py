"""This package reads data in any layout as one table of samples, and splits that into sites."""

from feal.data.dataset import Dataset
from feal.data.inspection import describe, draw_sheet
from feal.data.labels.notations import MINUS_ONE_IS_A_CLASS
from feal.data.loading import load
from feal.data.media.native import read_mask
from feal.data.new_input import NewInput, as_array, load_like
from feal.data.samples import Samples
from feal.data.splitting.roster import Roster
from feal.data.splitting.site_data import SiteData
from feal.data.splitting.sites import as_one_site, centralised, federate
from feal.data.studies import load_study
from feal.data.studies.growth import continued

__all__ = [
    "MINUS_ONE_IS_A_CLASS",
    "Dataset",
    "NewInput",
    "Roster",
    "Samples",
    "SiteData",
    "as_array",
    "as_one_site",
    "centralised",
    "continued",
    "describe",
    "draw_sheet",
    "federate",
    "load",
    "load_like",
    "load_study",
    "read_mask",
]
