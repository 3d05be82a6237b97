"""Moved."""

from feal.data.media.native import enlarged as enlarged
from feal.data.media.native import shown_slice as shown_slice
