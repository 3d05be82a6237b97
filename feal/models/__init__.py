"""Networks: a backbone that makes features, and a head that turns them into α."""

from feal.models.learner import Learner
from feal.models.network import Network

__all__ = ["Learner", "Network"]
