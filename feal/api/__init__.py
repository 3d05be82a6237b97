"""Python callers use this package by way of the names in `feal.__all__`."""
