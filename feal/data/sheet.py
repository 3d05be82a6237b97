"""Moved."""

from feal.data.inspection import draw as draw
