"""A Flower app for federated active learning on scikit-learn's digits, built on `feal.nn`."""
