# ruff: noqa
from feal.methods.hybrid_edl.posterior import PosteriorHead as Posterior
