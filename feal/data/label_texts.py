"""Moved."""

from feal.data.labels.notations import MINUS_ONE_IS_A_CLASS as MINUS_ONE_IS_A_CLASS
