"""One site: its data, its labels, and its replies to the server."""

from feal.site.replies import respond
from feal.site.setup import real_site, simulated_sites
from feal.site.site import Site

__all__ = ["Site", "real_site", "respond", "simulated_sites"]
