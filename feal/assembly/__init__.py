"""Only this package turns settings into objects. Each object gets the few values that it needs."""

from feal.assembly.checks import check_experiment, check_fit
from feal.assembly.method import Method, assemble
from feal.assembly.networks import runner_for

__all__ = ["Method", "assemble", "check_experiment", "check_fit", "runner_for"]
