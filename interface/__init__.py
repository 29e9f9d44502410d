"""Bayesian classification of correlated targets, after Wang et al. (2015).

The public names are listed in `__init__.pyi`, and imported on first use, so that predicting never
waits for PyMC.
"""

import lazy_loader

from ._caches import provide_caches as _provide_caches

_provide_caches()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
