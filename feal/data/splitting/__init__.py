"""A data set as sites, each with a pool and a test set."""
