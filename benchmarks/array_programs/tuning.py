"""The programs on which the lab was tuned: those of the catalog, each with its loops for numba."""

import dataclasses

from . import catalog
from .by_hand import algebra, grids, networks

_BY_HAND = vars(algebra) | vars(grids) | vars(networks)
PROGRAMS = [dataclasses.replace(each, by_hand=_BY_HAND[name]) for name, each in catalog.PROGRAMS.items()]
