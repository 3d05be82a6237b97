"""Networks: a backbone that makes features, and a head that turns them into α."""

from feal.models.network import Network
from feal.models.runner import ModelRunner

__all__ = ["ModelRunner", "Network"]
