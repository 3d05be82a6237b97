"""Moved."""

from feal.data.provenance import KINDS as KINDS
from feal.data.provenance import listed as listed
