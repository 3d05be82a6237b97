"""Moved."""

from feal.data.new_input import as_array as as_array
