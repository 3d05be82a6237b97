"""A faster back end for small networks on a CPU."""
