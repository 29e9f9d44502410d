from dataclasses import replace

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cotarget as ct
from cotarget.models.sums import blocks_of


@pytest.mark.parametrize(
    ("kernel", "truth"),
    [
        (ct.Compound(0.4), dense.compound(0.4)),
        (ct.Exponential(60, 0.1), dense.by_distance(lambda r: np.exp(-r), 60, 0.1)),
    ],
    ids=["compound", "exponential"],
)
@pytest.mark.parametrize("by_subject", [False, True])
def test_the_sums_take_any_design_matrix(train, kernel, truth, by_subject):
    cohort = ct.Cohort.from_table(train)
    design = np.column_stack([cohort.design, train["x"]])
    sums = blocks_of(replace(cohort, design=design), kernel, by_subject=by_subject).at({})
    gram, log_det = (part[0].sum(0) if by_subject else part[0] for part in sums)
    for c, (_, rows) in enumerate(train.groupby("label")):
        y, psi = rows[dense.features_of(train)], dense.psi(rows, truth)
        z = np.column_stack([np.ones(len(y)), rows["x"], y - y.mean()])
        assert_allclose(gram[c], z.T @ np.linalg.solve(psi, z))
        assert log_det[c] == pytest.approx(np.linalg.slogdet(psi).logabsdet)
