# ruff: noqa
from feal.methods.analytic.views import *
