"""Figures of a table, a fit, a subject and an assessment.

Each function draws on `ax` and returns its axes. `ax` is as many axes as the plot has panels, or
an empty Figure or SubFigure to lay them out in; by default it is a new pyplot figure.
"""

from .fits import correlation, posterior
from .ranking import comparison, differences, importance, learning_curve
from .scores import calibration, decision_curve, reliability, roc
from .studies import study
from .subjects import subject
from .tables import features, pairs

__all__ = [
    "calibration",
    "comparison",
    "correlation",
    "decision_curve",
    "differences",
    "features",
    "importance",
    "learning_curve",
    "pairs",
    "posterior",
    "reliability",
    "roc",
    "study",
    "subject",
]
