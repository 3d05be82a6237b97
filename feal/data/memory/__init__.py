"""This package reads data that a Python caller holds: DataFrames, arrays, and torch or Hugging Face sets."""

from feal.data.memory.readers import hold

__all__ = ["hold"]
