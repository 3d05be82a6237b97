"""This package splits a data set into sites, each with a pool and a test set."""
