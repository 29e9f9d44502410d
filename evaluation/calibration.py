"""Whether risks mean what they say: logistic regressions of the outcome on their log odds."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from ..data.arrays import Array
from .resampling import Resamples
from .scores import SMALLEST_PROBABILITY

BINS = 10
CURVE_POINTS = 60
CURVE_PRECISION = 0.01  # of a prior around the diagonal, for a stretch with only one outcome


class Regression(NamedTuple):
    coefficients: Array
    design: Array  # (targets, coefficients)
    residuals: Array
    variances: Array
    information: Array

    @staticmethod
    def of(design: Array, truth: Array, offset: Array, precision: float = 0.0) -> Regression:
        n, sign, ridge = len(truth), np.where(truth, 1, -1), precision * np.eye(design.shape[1])

        def objective(b: Array) -> tuple[float, Array]:
            logs = offset + design @ b
            value = b @ ridge @ b / 2 - log_expit(sign * logs).sum()
            return value / n, ((expit(logs) - truth) @ design + ridge @ b) / n

        def hessian(b: Array) -> Array:
            p = expit(offset + design @ b)
            return np.asarray(((design.T * p * (1 - p)) @ design + ridge) / n)

        start = np.zeros(len(ridge))
        best = minimize(objective, start, jac=True, hess=hessian, method="trust-exact", tol=1e-9).x
        p = expit(offset + design @ best)
        return Regression(best, design, truth - p, p * (1 - p), n * hessian(best))

    def resampled(self, resamples: Resamples) -> Array:
        """(coefficients, resamples): each unit moves them as much as leaving it out would.

        That is the sandwich of Mancl and DeRouen (2001). The plain one is too narrow for few units.
        """
        design, (n_units, count) = self.design, resamples.counts.shape
        if n_units == 1:
            return self.coefficients[:, None].repeat(count, 1)
        scores = resamples.by_unit(self.residuals[:, None] * design)
        weighted = self.variances[:, None] * design
        own = np.stack([resamples.by_unit(weighted * x[:, None]) for x in design.T], axis=1)
        influences = (np.linalg.pinv(self.information - own) @ scores[..., None])[..., 0]
        # The influences are skewed the other way from the estimate, so both signs are taken.
        moves = influences.T @ (resamples.counts - 1) * (-1) ** np.arange(count)
        return np.asarray(self.coefficients[:, None] + moves)


class Calibration:
    """The slope is right at 1, and the intercept, which holds the slope there, at 0."""

    def __init__(self, truth: Array, risk: Array) -> None:
        x, ones = _log_odds(risk), np.ones((len(risk), 1))
        self._slope = self._intercept = None
        if truth.any() and not truth.all():
            self._intercept = Regression.of(ones, truth, x)
            # Where the outcomes do not overlap, the slope is infinite.
            if x[truth].min() < x[~truth].max() and x[~truth].min() < x[truth].max():
                self._slope = Regression.of(np.column_stack([ones, x - x.mean()]), truth, 0 * x)

    def of(self, resamples: Resamples) -> dict[str, Array]:
        fits = {"calibration_slope": self._slope, "calibration_intercept": self._intercept}
        undefined = np.full(resamples.counts.shape[1], np.nan)
        return {
            k: undefined if fit is None else fit.resampled(resamples)[-1] for k, fit in fits.items()
        }


def curve(truth: Array, risk: Array, resamples: Resamples) -> pd.DataFrame:
    """The `observed` rate by `predicted` risk, from a natural spline, in a pointwise band."""
    from scipy.interpolate import CubicSpline

    x = _log_odds(risk)
    knots = np.unique(np.quantile(x, [0.05, 0.35, 0.65, 0.95]).round(6))
    if len(knots) < 2 or truth.all() or not truth.any():
        return pd.DataFrame(columns=["observed", "lower", "upper"], dtype=float).rename_axis(
            "predicted"
        )
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(at: Array) -> Array:
        inside = at.clip(knots[0], knots[-1])
        return np.asarray(spline(inside) + (at - inside)[:, None] * spline(inside, 1))

    fit = Regression.of(basis(x), truth, x, CURVE_PRECISION)
    low, high = expit(np.quantile(x, [0.01, 0.99]))
    predicted = np.linspace(low, high, CURVE_POINTS)
    at = logit(predicted)
    ends = resamples.percentiles(at[:, None] + basis(at) @ fit.resampled(resamples))
    values = expit([at + basis(at) @ fit.coefficients, *ends]).T
    return pd.DataFrame(
        values, pd.Index(predicted, name="predicted"), ["observed", "lower", "upper"]
    )


def by_tenth(truth: Array, risk: Array) -> pd.DataFrame:
    """The `count`, the mean `predicted` and the share `observed`."""
    start = np.minimum(risk * BINS // 1, BINS - 1) / BINS
    bins = pd.DataFrame({"predicted": risk, "observed": truth}).groupby(start)
    return pd.concat([bins.size().rename("count"), bins.mean()], axis=1)


def _log_odds(risk: Array) -> Array:
    return np.asarray(logit(risk.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)))
