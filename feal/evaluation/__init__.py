"""Evaluation scores a cycle's model from the sites' sums."""
