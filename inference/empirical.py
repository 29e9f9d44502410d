"""Empirical Bayes (eq. 19), and the posterior's mode, from which NUTS and quadrature set out.

Points are the kernel's free parameters on the real line; see `Parameters`.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ..data.arrays import Array
from ..data.errors import InputError, warn
from ..models.closed_form import ClosedForm
from ..models.priors import REACH

type LogDensity = Callable[[Array], Array]  # points (count, size) to (count,)

WIDEST_SD = 2.0


def empirical_bayes(form: ClosedForm) -> Array:
    """Eq. 19, `paper.empirical_rho`: the point of most evidence. The prior sets only the range."""
    parameters = form.parameters
    point = maximise(lambda at: form.log_evidence(parameters.values(at)), parameters.centre)
    _require_positive_definite(form, point[None])
    if (~parameters.bounded & (point - parameters.centre > 8)).any():
        warn(
            "The correlation does not fall with distance, so the scale has no finite estimate. "
            "The compound kernel says the same more simply."
        )
    return point


class Laplace(NamedTuple):
    """The normal approximation at the mode: points are `mode + root @ z`."""

    mode: Array
    root: Array

    @property
    def widths(self) -> Array:
        return np.asarray(np.linalg.norm(self.root, axis=1))


def laplace_approximation(form: ClosedForm) -> Laplace:
    """Of the posterior, whose mode is refused if it lies where the model breaks down."""
    parameters = form.parameters
    point = maximise(form.log_posterior, parameters.centre, roughly=True)
    _require_positive_definite(form, point[None])
    if parameters.size == 0:
        return Laplace(point, np.empty((0, 0)))
    _require_proper(form, point)
    laplace = Laplace(point, _root_of_covariance(form.log_posterior, point))
    _require_positive_definite(form, point + 3 * np.vstack([laplace.root.T, -laplace.root.T]))
    return laplace


def maximise(log_density: LogDensity, centre: Array, *, roughly: bool = False) -> Array:
    """A coarse search around `centre`, then quasi-Newton steps."""
    size = len(centre)
    if size == 0:
        return centre
    starts = centre + _search_pattern(size)
    densities = log_density(starts)
    best = densities.max()
    if not np.isfinite(best):
        return centre
    step = 1e-4 * np.eye(size)

    def objective_and_gradient(point: Array) -> tuple[float, Array]:
        objectives = best - log_density(np.vstack([point, point + step, point - step]))
        if not np.isfinite(objectives).all():
            return 1e3, np.zeros(size)  # worse than the start, so the line search backs away
        return objectives[0], (objectives[1 : size + 1] - objectives[size + 1 :]) / 2e-4

    found = minimize(
        objective_and_gradient,
        starts[densities.argmax()],
        jac=True,
        method="L-BFGS-B",
        bounds=np.column_stack([centre - REACH + 1, centre + REACH - 1]),
        options={"ftol": min(1e-13 * max(1, abs(best)), 1e-9), "gtol": 0.05 if roughly else 1e-6},
    )
    return np.asarray(found.x)


def _require_positive_definite(form: ClosedForm, points: Array) -> None:
    singular = ~np.isfinite(form.log_posterior(points))
    if singular.any():
        raise form.singular_subject(form.parameters.values(points[singular][:1]))


def _search_pattern(size: int) -> Array:
    if size == 1:
        return np.arange(-10.0, 10.5)[:, None]
    if size == 2:
        return np.array(list(product(np.arange(-6.0, 4.6, 1.5), repeat=2)))
    return np.vstack([np.zeros(size), np.random.default_rng(0).uniform(-3, 3, (64, size))])


def _root_of_covariance(log_density: LogDensity, point: Array, step: float = 0.02) -> Array:
    size = len(point)
    one, other = step * np.eye(size)[:, None], step * np.eye(size)[None, :]
    corners = point + np.array([one + other, one - other, other - one, -one - other])
    densities = log_density(corners.reshape(-1, size)).reshape(4, size, size)
    if not np.isfinite(densities).all():
        return step * np.eye(size)  # the caller's check then steps into the singular region
    curvature = (densities[1] + densities[2] - densities[0] - densities[3]) / (2 * step) ** 2
    precisions, directions = np.linalg.eigh(curvature)
    return np.asarray(directions / np.sqrt(np.maximum(precisions, WIDEST_SD**-2)))


def _require_proper(form: ClosedForm, point: Array) -> None:
    """A posterior of rho that does not fall away toward 1 has no finite mass."""
    if "rho" not in form.parameters.shapes:
        return
    edges = np.where(np.eye(len(point)), REACH - 3, point)
    densities = form.log_posterior(np.vstack([point, edges]))
    near_one = form.parameters.constrain(edges).diagonal() > 1 - 1e-8
    if (
        near_one & (densities[1:] > densities[0]) | (form.parameters.constrain(point) > 1 - 1e-8)
    ).any():
        raise InputError(
            "The correlation between targets is driven to 1: within subjects, rows repeat or "
            "some features never vary. Keep one row for each target, and leave out features "
            "that describe the subject (exclude=, --exclude)."
        )
