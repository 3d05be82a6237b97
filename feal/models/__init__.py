"""Networks: a backbone that makes features, and a head that turns them into α."""

from feal.models.runner import ModelRunner
from feal.models.network import Network

__all__ = ["ModelRunner", "Network"]
