"""A site holds an experiment to its centre's `Policy`."""

from feal.config.policy import Policy

__all__ = ["Policy"]
