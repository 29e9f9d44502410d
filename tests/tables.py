"""Simulated tables for the tests."""

import numpy as np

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
