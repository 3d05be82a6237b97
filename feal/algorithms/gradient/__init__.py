"""Fitting by gradient: rounds of local updates, and their aggregation."""
