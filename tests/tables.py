"""Simulated tables for the tests."""

import numpy as np
import pandas as pd
from dense import features_of
from dense_mixed import label_probabilities
from scipy.special import expit, ndtr

import cotarget as ct


def simulated(kernel, subjects=30, classes=2, m=3, sizes=(1, 3), gap=1.0, seed=0, **options):
    """`sizes` bounds a subject's targets in each class. The classes are the same for any seed."""
    fixed = np.random.default_rng(99)
    mu = gap * fixed.standard_normal((classes, m)) / np.sqrt(m)
    roots = np.eye(m) + 0.3 * fixed.standard_normal((classes, m, m)) / np.sqrt(m)
    counts = np.random.default_rng(seed).integers(sizes[0], sizes[1] + 1, (subjects, classes))
    return ct.simulate(mu, roots @ roots.mT, counts, kernel, seed=[seed, 1], **options)


def fit(table, kernel="compound", method="quadrature", **options):
    model = ct.JointClassifier(kernel=kernel, method=method, **{"random_state": 0, **options})
    return model.fit(table.drop(columns="label"), table["label"])


def covariance(m, seed, size=1.0):
    root = np.eye(m) + 0.5 * np.random.default_rng(seed).standard_normal((m, m)) / np.sqrt(m)
    return size * root @ root.T


def with_effects(table, subject=None, block=None, seed=0):
    """Add a normal effect with covariance `subject` to each subject, and likewise to each block."""
    names, rng, table = features_of(table), np.random.default_rng([seed, 2]), table.copy()
    for keys, given in ((["subject"], subject), (["subject", "label"], block)):
        if given is not None:
            owner = table.groupby(keys).ngroup().to_numpy()
            table[names] += rng.multivariate_normal(0 * given[0], given, owner.max() + 1)[owner]
    return table


def with_gaps(table, share, seed=0):
    names = features_of(table)
    gone = np.random.default_rng([seed, 3]).random((len(table), len(names))) < share
    return table.assign(**table[names].mask(gone))


def with_labels(prior, subjects, n=4, seed=0):
    """Subjects of n targets in three classes, whose labels are drawn from a learned prior."""
    table = ct.simulate(
        np.zeros((1, 3)), np.eye(3), np.full((subjects, 1), n), "independent", seed=seed
    )
    rng, labels = np.random.default_rng([seed, 4]), []
    for _, rows in table.groupby("subject"):
        chances = label_probabilities(rows, np.array([0.5, 0.3, 0.2]), prior, n)
        labels += np.unravel_index(rng.choice(3**n, p=chances), [3] * n)
    table[["f1", "f2", "f3"]] += np.eye(3)[labels]
    return table.assign(label=np.array(["a", "b", "c"])[labels])


def composed(counts, subjects, shared=(0, 0), seed=0):
    """Subjects that take their (normal, tumor) counts from `counts` in turn.

    `shared` is the share of the variance that a subject's targets have in common, and a block's.
    """
    counts = np.resize(counts, (subjects, 2))
    mu, rest = np.outer([0, 1.6], np.ones(3)), 1 - sum(shared)
    table = ct.simulate(mu, rest * np.eye(3), counts, "independent", seed=seed)
    table = with_effects(table, *(share * np.eye(3) if share else None for share in shared), seed)
    return table.drop(columns=["x", "y", "z"]).replace({"label": {"a": "normal", "b": "tumor"}})


def stack(table, **options):
    return ct.AutoClassifier(**{"random_state": 0, **options}).fit(table, "label")


def tied(subjects, n, seed=0, shared=0.0, nearness=0.0, scale=1.0, likeness=0.0, bandwidth=1.0):
    """Labels from a Gaussian copula, where class b has the probability `p`, a function of f1."""
    rng = np.random.default_rng([seed, 5])
    f1, f2, x = rng.standard_normal((subjects, n)), *rng.random((2, subjects, n))
    psi = shared + nearness * np.exp(-abs(x[:, None] - x[..., None]) / scale)
    psi += likeness * np.exp(-(((f1[:, None] - f1[..., None]) / bandwidth) ** 2))
    root = np.linalg.cholesky(np.where(np.eye(n), 1, psi))
    z, p = (root @ rng.standard_normal((subjects, n, 1)))[..., 0], expit(1.2 * f1 - 0.5)
    columns = {"label": np.where(ndtr(z) < p, "b", "a"), "x": x, "f1": f1, "f2": f2, "p": p}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return table.assign(subject=[f"s{k}" for k in np.arange(subjects).repeat(n)])


def with_covariates(table, seed=0, size=1.0):
    """Adds a subject's age and site and a target's depth, which move the features of each class."""
    rng, names = np.random.default_rng([seed, 6]), features_of(table)
    subject, ids = pd.factorize(table["subject"])
    age = rng.normal(60, 10, len(ids))[subject]
    site, depth = rng.permutation(len(ids))[subject] % 3, rng.random(len(table))
    x = np.column_stack([(age - 60) / 10, site == 1, site == 2, 2 * depth - 1])
    slopes = np.random.default_rng(98).standard_normal((12, 4, len(names)))
    label = pd.factorize(table["label"], sort=True)[0]
    shifts = size * np.einsum("tq,tqf->tf", x, (slopes[0] + 0.3 * slopes[1:])[label])
    table = table.assign(**(table[names] + shifts))
    return table.assign(age=age, site=np.array(["east", "north", "west"])[site], depth=depth)
