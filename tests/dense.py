"""The model written out naively, with dense matrices and SciPy, to test the package against."""

from itertools import product

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, multigammaln

XYZ = ["x", "y", "z"]
COVARIATES = ["age", "site", "depth"]


def features_of(table):
    return [name for name in table if name not in ("subject", "label", *XYZ, *COVARIATES)]


def compound(rho):
    """Kernels here map one class's rows to their correlations, were they all in one subject."""
    return lambda rows: rho[rows["label"].iloc[0]] if isinstance(rho, dict) else rho


def by_distance(correlation, scale, nugget):
    def kernel(rows):
        xyz = rows[XYZ].to_numpy() / scale
        return (1 - nugget) * correlation(np.linalg.norm(xyz[:, None] - xyz, axis=-1))

    return kernel


def psi(rows, kernel):
    subjects = rows["subject"].to_numpy(dtype=object)
    return np.where(np.eye(len(rows)), 1.0, (subjects[:, None] == subjects) * kernel(rows))


def design(rows):
    """Ones and, if the table has covariates, those as they stand, with east as the first site."""
    if "site" not in rows:
        return np.ones((len(rows), 1))
    sites = (rows["site"] == name for name in ("north", "west"))
    return np.column_stack([np.ones(len(rows)), rows["age"], *sites, rows["depth"]])


def paper_omega(table):
    names, omega = features_of(table), {}
    for c, rows in table.groupby("label"):
        x, y = design(rows), rows[names].to_numpy()
        slopes, _, rank, _ = np.linalg.lstsq(x, y)
        omega[c] = (len(names) - 1) * (y - x @ slopes).T @ (y - x @ slopes) / (len(y) - rank)
    return omega


def class_evidence(y, correlations, omega, delta=None, x=None):
    """One class's factor of eq. 12, by default with delta = m - 1 and a mean of one term."""
    (n, m), x = y.shape, np.ones((len(y), 1)) if x is None else x
    inverse, p = np.linalg.inv(correlations), x.shape[1]
    weight = x.T @ inverse @ x
    residuals = y - x @ np.linalg.solve(weight, x.T @ inverse @ y)
    delta = delta or m - 1
    dof = delta + n - p
    return (
        multigammaln(dof / 2, m)
        - (n - p) * m / 2 * np.log(np.pi)
        - m / 2 * (np.linalg.slogdet(weight)[1] + np.linalg.slogdet(correlations)[1])
        - dof / 2 * np.linalg.slogdet(omega + residuals.T @ inverse @ residuals)[1]
        + (delta / 2 * np.linalg.slogdet(omega)[1] if m > 1 else 0)
    )


def log_evidence(table, kernel, omega=None):
    omega, names = omega or paper_omega(table), features_of(table)
    return sum(
        class_evidence(rows[names].to_numpy(), psi(rows, kernel), omega[c], x=design(rows))
        for c, rows in table.groupby("label")
    )


def log_likelihood(table, kernel, mu, sigma):
    """Eq. 1 with the Kronecker product written out; mu and sigma in the order of sorted classes."""
    total = 0.0
    for c, (_, rows) in enumerate(table.groupby("label")):
        y = rows[features_of(table)].to_numpy()
        normal = stats.multivariate_normal(
            np.tile(mu[c], len(y)), np.kron(psi(rows, kernel), sigma[c])
        )
        total += normal.logpdf(y.ravel())
    return total


def configurations(train, subject, kernels, log_weights=None, prior=None, omega=None, delta=None):
    """{configuration: probability}: eq. 12 afresh with the subject added under each labelling.

    `kernels` and `log_weights` are a quadrature rule for the prior of the kernel's parameters.
    """
    omega, names = omega or paper_omega(train), features_of(train)
    rates = train["label"].value_counts(normalize=True)
    prior = prior or (lambda labels: rates[list(labels)].prod())
    n, classes = len(subject), sorted(omega)
    by_subset = {}
    for c, chosen in product(classes, product([False, True], repeat=n)):
        added = subject[list(chosen)].assign(subject="the new one", label=c)
        rows = pd.concat([train[train["label"] == c], added])
        y = rows[names].to_numpy()
        by_subset[c, chosen] = np.array(
            [class_evidence(y, psi(rows, k), omega[c], delta, design(rows)) for k in kernels]
        )
    labelings = list(product(classes, repeat=n))
    log_densities = np.array(
        [
            logsumexp(
                sum(by_subset[c, tuple(label == c for label in labels)] for c in classes)
                + (0 if log_weights is None else log_weights)
            )
            for labels in labelings
        ]
    )
    weights = np.exp(log_densities - log_densities.max()) * [prior(each) for each in labelings]
    return dict(zip(labelings, weights / weights.sum(), strict=True))


def uniform_rho(count):
    """Gauss-Legendre kernels and log weights for rho uniform on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return [compound(rho) for rho in (nodes + 1) / 2], np.log(weights / 2)


def as_dict(joint, subject):
    table = joint.configurations(subject, top=None)
    return dict(zip(table["labels"], table["probability"], strict=True))


def largest_gap(first, second):
    return max(abs(first.get(key, 0) - second.get(key, 0)) for key in first.keys() | second.keys())


def assert_mean(idata, name, known):
    """Within four Monte Carlo standard errors."""
    draws = xr.Dataset({name: idata.posterior[name]})
    error = arviz_stats.mcse(draws, method="mean")[name]
    assert (abs(draws[name].mean(("chain", "draw")) - known) < 4 * error).all()
