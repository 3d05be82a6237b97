"""Federated active learning on scikit-learn's digits, in a loop of its own."""
