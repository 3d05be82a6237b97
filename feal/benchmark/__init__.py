"""Many trials in one folder: methods × seeds × variations, in this process or as Ray tasks."""

from feal.benchmark.driver import Outcome, run
from feal.benchmark.plan import Plan
from feal.benchmark.workers import Resources

__all__ = ["Outcome", "Plan", "Resources", "run"]
