"""One site: its data, its labels, and its answers to the coordinator."""

from feal.site.setup import real_site, simulated_sites
from feal.site.site import Site

__all__ = ["Site", "real_site", "simulated_sites"]
