# ruff: noqa
from feal.methods.analytic.ridge import *
