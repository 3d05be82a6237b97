"""Moved."""

from feal.errors import listed as listed
from feal.schema.geometry import GEOMETRIES

KINDS = {name: kind.plural for name, kind in GEOMETRIES.items()}
