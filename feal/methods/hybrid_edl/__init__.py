"""Hybrid-EDL: evidential deep learning on imbalanced data (Xia et al., 2022).

    posterior.py       the Posterior Network head, and its loss, Eq. (2)
    oversampling.py    a balanced set for each epoch: Algorithm 1, line 3
    omega.py           the search for ω: Section 4, and Algorithm 1 from line 10
    omega_search.py    that search across sites, from sums of their validation results
    rivals.py          the baselines of Appendix D

Eq. (1) is `mean`, Eq. (10) `epistemic` and α·ω `reweighted`, in `feal.maths.dirichlet`. The metrics of Eqs.
(5) to (8) are in `feal.metrics`. The preset `hybrid-edl` has the paper's settings.
"""
