"""Moved."""

from feal.data.inspection import _is_sheet, draw_sheet

__all__ = ["_is_sheet", "draw"]

draw = draw_sheet
