"""Networks: a backbone that makes features, and a head that turns them into α."""

from feal.models.factory import build, initial_network
from feal.models.network import Network

__all__ = ["Network", "build", "initial_network"]
