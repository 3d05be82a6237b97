"""What a site does with a network: fit it to its labels, and run it over its samples."""

from feal.training.examples import Examples
from feal.training.fit import LocalState, fit
from feal.training.learner import Learner

__all__ = ["Examples", "Learner", "LocalState", "fit"]
