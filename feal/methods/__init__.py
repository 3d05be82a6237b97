"""The methods that feal implements, in one folder each. A folder's docstring is its map.

feal/           FEAL (Chen et al., CVPR 2024)
hybrid_edl/     Hybrid-EDL (Xia et al., 2022)
analytic/       ridge regression on frozen features, from the sites' sums
algorithm.py    what the server's loop asks of any way of fitting
"""
