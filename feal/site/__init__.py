"""One centre: its data, its labels, and its answers to the coordinator."""

from feal.site.centre import Site
from feal.site.setup import check_experiment, real_site, simulated_sites

__all__ = ["Site", "check_experiment", "real_site", "simulated_sites"]
