"""What Python callers use, by way of the names in `feal.__all__`."""
