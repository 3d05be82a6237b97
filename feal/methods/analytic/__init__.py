"""The analytic head: class-balanced ridge regression on frozen features, solved from the sites' sums.

ridge.py       the regression, and its leave-one-out outputs, which choose λ and the temperature
personal.py    the same with a personal part for each site
random_features.py  a nonlinear map before it, for tables and signals
head.py        from the solution to α
sums.py        what the sites compute, and how the server solves it
passes.py      a site's passes of self-training, and their trial on its real labels
self_training.py  the labels' decision on it, and the sums over pseudo-labels
fitting.py     one cycle's fit
views.py       the choice among `model.views` for a trained head
hits.py        the same choice from counts alone, for centres that send no sums of features
"""
