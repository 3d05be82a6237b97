"""Data that a Python caller holds: DataFrames, arrays, and torch or Hugging Face data sets."""

from feal.data.memory.readers import hold

__all__ = ["hold"]
