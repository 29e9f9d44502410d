"""What must not change a subject's probabilities."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tables import fit

import cotarget as ct
from cotarget.data.columns import is_unmeasured

TRAIN, NEW = (ct.read_table(REFERENCE / f"{name}.csv") for name in ("train", "new"))
MODELS = {
    "quadrature": ("compound", "quadrature"),
    "empirical": ("compound", "empirical"),
    "distance": ("exponential(nugget=0.1)", "quadrature"),
    "nuts": ("compound", "nuts"),
}
every_model = pytest.mark.parametrize("name", MODELS)
few = settings(max_examples=4)
names = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=6).filter(
    lambda name: not is_unmeasured(pd.Index([name]))[0]  # NA and the like name nothing
)


def predict(name, train=TRAIN, new=NEW):
    return fit(train, *MODELS[name]).predict_joint(new).probabilities


usual = cache(predict)


@cache
def tolerance(name):
    """Under NUTS, four standard errors of the difference between two runs."""
    if name != "nuts":
        return 1e-6
    model = fit(TRAIN, method="nuts")
    mean, sd, ess = model.summary_.loc["rho", ["mean", "sd", "ess"]]
    low, high = (fit(TRAIN, ct.Compound(mean + k * sd)).predict_proba(NEW) for k in (-1, 1))
    return 4 * np.sqrt(2) * abs(high - low).max() / 2 / np.sqrt(ess)


@every_model
@few
@given(st.permutations(range(len(TRAIN))), st.permutations(range(len(NEW))))
def test_row_order(name, train_order, new_order):
    found = predict(name, TRAIN.iloc[train_order], NEW.iloc[new_order])
    assert list(found.index) == new_order
    assert_allclose(found.sort_index(), usual(name), atol=tolerance(name))


@every_model
@few
@given(st.lists(names, min_size=16, max_size=16, unique_by=str.casefold))
def test_subject_names_even_those_of_the_training_set(name, ids):
    train, new = (
        t.assign(subject=np.take(ids, pd.factorize(t["subject"])[0])) for t in (TRAIN, NEW)
    )
    assert_allclose(predict(name, train, new), usual(name), atol=tolerance(name))


@every_model
@few
@given(
    st.lists(names, min_size=2, max_size=2, unique_by=str.casefold)
    | st.lists(st.integers(-5, 5), min_size=2, max_size=2, unique=True)
)
def test_class_names(name, classes):
    found = predict(
        name, TRAIN.assign(label=TRAIN["label"].map(dict(zip("ab", classes, strict=True))))
    )
    assert_allclose(found[classes], usual(name), atol=tolerance(name))


@every_model
@settings(max_examples=6)
@given(st.lists(st.sampled_from([(1e-6, 0), (1, 1e6), (-1e6, 0), (1, 0)]), min_size=3, max_size=3))
def test_feature_units(name, changes):
    (factors, offsets), features = np.transpose(changes), ["f1", "f2", "f3"]
    train, new = (t.assign(**t[features] * factors + offsets) for t in (TRAIN, NEW))
    assert_allclose(predict(name, train, new), usual(name), atol=tolerance(name))


@every_model
@few
@given(st.sets(st.sampled_from(sorted(set(NEW["subject"]))), min_size=1), st.integers(0, 40))
def test_the_other_subjects_in_the_call(name, kept, others):
    own = NEW[NEW["subject"].isin(kept)]
    found = predict(name, new=pd.concat([TRAIN.head(others).drop(columns="label"), own]))
    assert_allclose(found.tail(len(own)), usual(name).loc[own.index], atol=1e-12)


@pytest.mark.parametrize("method", ["quadrature", "empirical"])
def test_millimetres_and_metres(method):
    train, new = (t.assign(**t[["x", "y", "z"]] / 1000 + 5) for t in (TRAIN, NEW))
    in_metres = fit(train, "matern", method).predict_proba(new)
    assert_allclose(in_metres, fit(TRAIN, "matern", method).predict_proba(NEW), atol=1e-4)
