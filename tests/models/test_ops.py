"""The compiled operations, against dense matrices and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cotarget.models import _linalg

RNG = np.random.default_rng(0)


def slope(function, x, step=1e-6):
    """Along a random direction, which is returned too."""
    direction = RNG.standard_normal(x.shape)
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step), direction


def test_compound_sums_and_their_gradient():
    rho, rows = np.array([0.3, 0.9]), RNG.standard_normal((9, 3))
    blocks, classes = np.array([0, 1, 0, 2, 1, 1, 3, 0, 1]), np.array([1, 0, 0, 1])
    by_gram, by_log_det = RNG.standard_normal((2, 3, 3)), RNG.standard_normal(2)

    def dense(rho, rows):
        grams, log_dets = np.zeros((2, 3, 3)), np.zeros(2)
        for block, c in enumerate(classes):
            z = rows[blocks == block]
            psi = rho[c] + (1 - rho[c]) * np.eye(len(z))
            grams[c] += z.T @ np.linalg.solve(psi, z)
            log_dets[c] += np.linalg.slogdet(psi).logabsdet
        return grams, log_dets

    def total(rho, rows):
        grams, log_dets = dense(rho, rows)
        return (grams * by_gram).sum() + log_dets @ by_log_det

    found = _linalg.compound_sums(rho, rows, blocks, classes)
    for own, expected in zip(found, dense(rho, rows), strict=True):
        assert_allclose(own, expected)
    by_rho, by_rows = _linalg.compound_sums_gradient(
        rho, rows, blocks, classes, by_gram, by_log_det
    )
    expected, direction = slope(lambda x: total(x, rows), rho)
    assert by_rho @ direction == pytest.approx(expected)
    expected, direction = slope(lambda x: total(rho, x), rows)
    assert (by_rows * direction).sum() == pytest.approx(expected)


def test_the_cholesky_factor_and_its_gradient():
    half, by_roots = RNG.standard_normal((2, 4, 6)), RNG.standard_normal((2, 4, 4))
    matrices = half @ half.mT
    roots = _linalg.cholesky(matrices)
    assert_allclose(roots, np.linalg.cholesky(matrices))
    expected, direction = slope(
        lambda x: (np.linalg.cholesky((x + x.mT) / 2) * by_roots).sum(), matrices
    )
    assert (_linalg.cholesky_gradient(roots, by_roots) * direction).sum() == pytest.approx(expected)
    assert np.isnan(_linalg.cholesky(-matrices)).any()
