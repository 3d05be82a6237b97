# ruff: noqa
from feal.methods.hybrid_edl.oversampling import *
from feal.methods.hybrid_edl.rivals import Bagged
from feal.training.examples import *
