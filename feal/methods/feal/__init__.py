"""FEAL: federated evidential active learning (Chen et al., CVPR 2024).

    loss.py          evidence, α = 1 + e(z), and the losses for classification and segmentation
    head.py          the head that is trained by them
    sampling.py      calibrated evidential sampling, Ê(global)·(A(global) + A(local)): the strategy `feal`
    relaxation.py    diversity relaxation, the poster's Algorithm 1

The uncertainties A and E are `aleatoric` and `epistemic` in `feal.maths.dirichlet`. The poster numbers no
equation, so the formulas are those of the authors' released code. The preset `feal` has the paper's settings.
"""
