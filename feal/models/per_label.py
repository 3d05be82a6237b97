# ruff: noqa
from feal.models.heads import *
