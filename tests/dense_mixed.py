"""The richer models written out naively: one dense covariance for each labelling of a subject."""

from itertools import combinations, product
from math import factorial

import numpy as np
from dense import XYZ, features_of
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import digamma, logsumexp


def parameters(model, chain=0, draw=0):
    """One draw of a fitted model, with zeros for the effects that it lacks."""
    drawn = model.idata_["posterior"].to_dataset().isel(chain=chain, draw=draw)
    if "constant_data" in model.idata_.children:
        drawn = drawn.merge(model.idata_["constant_data"].to_dataset())
    zeros = np.zeros(drawn["Sigma"].shape[1:])
    absent = {"subject_covariance": zeros, "class_covariance": zeros}
    return absent | {name: value.to_numpy() for name, value in drawn.items()}


def correlation(rows, i, j, c, at):
    if "scale" in at:
        distance = np.linalg.norm(rows[XYZ].to_numpy()[i] - rows[XYZ].to_numpy()[j])
        return (1 - at["nugget"]) * np.exp(-distance / at["scale"])
    rho = np.atleast_1d(at.get("rho", 0.0))
    return rho[min(c, len(rho) - 1)]


def log_normal(rows, labels, at):
    x = rows[features_of(rows)].to_numpy().ravel()
    seen = ~np.isnan(x)
    if not seen.any():
        return 0.0

    def between(i, j):
        psi = 1.0 if i == j else correlation(rows, i, j, labels[i], at)
        within = at["class_covariance"] + psi * at["Sigma"][labels[i]]
        return at["subject_covariance"] + (labels[i] == labels[j]) * within

    whole = np.block([[between(i, j) for j in range(len(rows))] for i in range(len(rows))])
    mean = at["mu"][list(labels)].ravel()
    return stats.multivariate_normal(mean[seen], whole[np.ix_(seen, seen)]).logpdf(x[seen])


def log_student(x, students, c):
    seen = ~np.isnan(x)
    if not seen.any():
        return 0.0
    scale = students.scale[c][np.ix_(seen, seen)]
    return stats.multivariate_t(students.mean[c][seen], scale, students.dof[c]).logpdf(x[seen])


def log_density(rows, labels, at, outliers=None):
    if outliers is None:
        return log_normal(rows, labels, at)
    x, terms = rows[features_of(rows)].to_numpy(), []
    for count in range(len(rows) + 1):
        for outlying in combinations(range(len(rows)), count):
            rest = [i for i in range(len(rows)) if i not in outlying]
            terms.append(
                log_normal(rows.iloc[rest], [labels[i] for i in rest], at)
                + sum(log_student(x[i], outliers, labels[i]) for i in outlying)
                + count * np.log(at["stray_rate"])
                + len(rest) * np.log1p(-at["stray_rate"])
            )
    return logsumexp(terms)


def label_probabilities(rows, rates, at, mean_size):
    """The prior of every labelling, in counting order."""
    n, k = len(rows), len(rates)
    labelings = np.array(list(product(range(k), repeat=n)))
    counts = np.array([np.bincount(labels, minlength=k) for labels in labelings])
    orders = factorial(n) / np.vectorize(factorial)(counts).prod(1)
    if "clustering" in at:
        return stats.dirichlet_multinomial(rates / at["clustering"], n).pmf(counts) / orders
    if "evenness" in at:
        peaks = np.exp(digamma(mean_size * rates + 1))
        weights = (
            rates[labelings].prod(1) * stats.poisson(peaks).pmf(counts).prod(1) ** at["evenness"]
        )
        return weights / weights.sum()
    probabilities = rates[labelings].prod(1)
    if "sharing" in at:
        tree = minimum_spanning_tree(cdist(rows[XYZ], rows[XYZ])).tocoo()
        for i, j, distance in zip(tree.row, tree.col, tree.data, strict=True):
            copying = at["sharing"] * np.exp(-distance / at["reach"])
            step = copying * np.eye(k) + (1 - copying) * rates
            probabilities *= step[labelings[:, i], labelings[:, j]] / rates[labelings[:, j]]
    return probabilities


def configurations(model, rows, at):
    nodes, counts = model.record_.fit.posterior.nodes, model.trained_.class_counts
    labelings = list(product(range(len(counts)), repeat=len(rows)))
    outliers = getattr(nodes, "outliers", None)
    heights = np.array([log_density(rows, labels, at, outliers) for labels in labelings])
    prior = label_probabilities(
        rows, counts / counts.sum(), at, counts.sum() / model.trained_.n_subjects
    )
    weights = np.exp(heights - heights.max()) * prior
    names = [tuple(model.classes_[list(labels)]) for labels in labelings]
    return dict(zip(names, weights / weights.sum(), strict=True))
