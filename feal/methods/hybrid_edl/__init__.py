"""Hybrid-EDL (Xia et al., 2022)."""
