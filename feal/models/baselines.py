# ruff: noqa
from feal.methods.hybrid_edl.rivals import *
