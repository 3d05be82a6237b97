"""Formulas over plain arrays, which know nothing of sites, settings or files."""
