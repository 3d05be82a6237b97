"""This package reads a data set's labels."""
