"""Moved."""

from feal.data.tables.rows import FileRows

Grid = FileRows
