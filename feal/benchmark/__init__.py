"""A benchmark runs many trials into one folder: methods × seeds × variations, here or as Ray tasks."""

from feal.benchmark.driver import Outcome, run
from feal.benchmark.plan import Plan
from feal.benchmark.workers import Resources

__all__ = ["Outcome", "Plan", "Resources", "run"]
