"""A user's PyMC model, with a covariate and a site effect in its mean."""

import dense
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from tables import fit, simulated, with_covariates

import cotarget as ct

NAMES = ["age", "site"]
WHOLE = with_covariates(simulated(ct.Compound(0.5), 24, m=2)).drop(columns="depth")
TRAIN = WHOLE[(WHOLE["label"] == "a") | (WHOLE["site"] != "west")]  # b is never seen in the west
NEW = with_covariates(simulated(ct.Compound(0.5), 3, m=2, sizes=(1, 1), seed=1), seed=1)
SITES = pd.Index(["east", "north", "west"])


def by_hand(cohort, power=1):
    """As a student would: from the table's own columns, under names of their own."""
    with pm.Model(coords=ct.coordinates(cohort)) as model:
        mu = pm.Normal("mu", 0, 10, dims=("class", "feature"))
        beta, site = pm.Normal("beta", dims="feature"), pm.Normal("site", shape=(3, 2))
        age = TRAIN[["age"]].to_numpy() ** power
        mean = mu[cohort.labels] + age * beta + site[SITES.get_indexer(TRAIN["site"])]
        rho = pm.Beta("correlation", 2, 2)
        ct.SeparableNormal("features", mean, np.eye(2), cohort, rho=rho, observed=cohort.features)
    return model


def some_draws(count=600):
    rng, shapes = np.random.default_rng(0), {"mu": (2, 2), "beta": (2,), "site": (3, 2)}
    draws = {
        name: (
            ("chain", "draw", *(f"{name}{k}" for k in range(len(shape)))),
            rng.normal(rng.normal(size=shape), 0.05, (2, count, *shape)),
        )
        for name, shape in shapes.items()
    }
    found = xr.Dataset(
        draws | {"correlation": (("chain", "draw"), rng.uniform(0.4, 0.6, (2, count)))}
    )
    return found.assign(beta=found["beta"] / 100)


@pytest.mark.filterwarnings("ignore:.*far from every class", "ignore:.*Monte Carlo error above")
def test_its_draws_predict_as_the_dense_average_does():
    cohort, draws = ct.Cohort.from_table(TRAIN, covariates=NAMES), some_draws()
    joint = ct.predict_from_draws(draws, cohort, NEW, model=by_hand(cohort))
    labelled = draws.rename(mu0="class", mu1="feature").assign_coords({"class": ["a", "b"]})
    swapped = labelled.isel({"class": [1, 0]}).transpose("feature", ...)
    again = ct.predict_from_draws(swapped, cohort, NEW, model=lambda cohort, _: by_hand(cohort))
    assert again.probabilities.equals(joint.probabilities)
    flat = {name: np.concatenate(value.to_numpy()) for name, value in draws.items()}
    for subject, rows in NEW.groupby("subject"):  # one of each site
        found, scores = dense.as_dict(joint, subject), []
        for labels in found:
            classes = [int(label == "b") for label in labels]
            shift = (
                rows["age"].iloc[0] * flat["beta"]
                + flat["site"][:, SITES.get_loc(rows["site"].iloc[0])]
            )
            gaps = rows[["f1", "f2"]].to_numpy() - flat["mu"][:, classes] - shift[:, None]
            rho = flat["correlation"][:, None] * (labels[0] == labels[1])
            densities = stats.norm.pdf(gaps[:, 0]) * stats.norm.pdf(
                gaps[:, 1], rho * gaps[:, 0], np.sqrt(1 - rho**2)
            )
            scores.append(np.log(densities.prod(1).mean() * cohort.class_rates[classes].prod()))
        assert_allclose(list(found.values()), softmax(scores), atol=1e-9)


def test_a_mean_that_cannot_be_carried_over_is_refused():
    cohort, draws = ct.Cohort.from_table(TRAIN, covariates=NAMES), some_draws(50)
    for given, model, message in [
        (cohort, by_hand(cohort, power=2), "not linear in the cohort's covariates"),
        (ct.Cohort.from_table(TRAIN, covariates="age"), by_hand(cohort), "not linear"),
        (ct.Cohort.from_table(WHOLE, covariates=NAMES), by_hand(cohort), "does not observe this"),
        (cohort, pm.Model(), "must observe one ct.SeparableNormal"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            ct.predict_from_draws(draws, given, NEW, model=model)
    with pytest.raises(ct.InputError, match="lack 'beta'"):
        ct.predict_from_draws(draws.drop_vars("beta"), cohort, NEW, model=by_hand(cohort))
    for changed, message in [
        (draws.assign(correlation=draws["correlation"] + 1), "rho are not numbers between 0 and 1"),
        (draws.isel(site0=[0, 1]), "'site' must have the dimensions"),
        (draws.stack(sample=("chain", "draw")), "dimensions chain and draw"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            ct.predict_from_draws(changed, cohort, NEW, model=by_hand(cohort))
    plain = fit(TRAIN, exclude=NAMES).idata_
    bare = plain["posterior"].to_dataset().assign(beta=plain["posterior"]["rho"])
    with pytest.raises(ct.InputError, match="also hold 'beta', which could be part of the mean"):
        ct.predict_from_draws(bare, ct.Cohort.from_table(TRAIN, exclude=NAMES), NEW)
    with pytest.raises(ct.InputError, match="lack 'slopes'"):
        ct.predict_from_draws(plain, cohort, NEW)
    for options, message in [
        ({"model": by_hand(cohort)}, "a function of a cohort and a kernel"),
        ({"model": lambda cohort, kernel: by_hand(cohort, power=2)}, "not linear"),
        (
            {"model": lambda cohort, kernel: by_hand(cohort), "kernel": "independent"},
            "Give both the same",
        ),
        ({"model": lambda cohort, kernel: None}, "must return its pm.Model"),
        ({"model": pooled_sites, "method": "quadrature"}, "Use NUTS"),
        ({"model": pooled_sites, "covariance_prior": "shrunk"}, "states its priors"),
    ]:
        with pytest.raises(ct.InputError, match=message):
            ct.JointClassifier(covariates=NAMES, **options).fit(TRAIN, "label")


def pooled_sites(cohort, kernel):
    with pm.Model(coords=ct.coordinates(cohort)) as model:
        mu = pm.Normal("centre", 0, 3, dims=("class", "feature"))
        slope = pm.Normal("slope", 0, 0.3, dims=("age_column", "feature"))
        site = pm.Normal("site", 0, 2, dims=("site_column", "feature"))
        mean = mu[cohort.labels] + cohort.covariate("age") @ slope + cohort.covariate("site") @ site
        ct.SeparableNormal(
            "features", mean, 2 * np.eye(2), cohort, kernel, observed=cohort.features
        )
    return model


def exact(train, rows):
    """With Sigma and rho known, all of `pooled_sites` is normal, one feature at a time."""
    both, labelings = (
        pd.concat([train, rows.assign(subject="new")]),
        [(a, b) for a in "ab" for b in "ab"],
    )
    x = pd.get_dummies(both[NAMES], dtype=float).to_numpy()
    x = (x - x[: len(train)].mean(0)) * [0.3, 2, 2, 2]
    scores, rates = [], train["label"].value_counts()
    for labels in labelings:
        same = np.equal.outer(*[np.array([*train["label"], *labels])] * 2)
        covariance = same * (9 + 2 * dense.psi(both, lambda _: 0.5)) + x @ x.T
        scores.append(
            stats.multivariate_normal(cov=covariance).logpdf(both[["f1", "f2"]].T).sum()
            + np.log(rates[list(labels)].prod())
        )
    p = softmax(scores)
    return [p[2] + p[3], p[1] + p[3]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The ranking rests on PSIS")
def test_all_the_way(tmp_path):
    kernel = ct.Compound(0.5)
    model = ct.JointClassifier(covariates=NAMES, kernel=kernel, model=pooled_sites, random_state=0)
    joint = model.fit(TRAIN, "label").predict_joint(NEW)
    known = np.concatenate([exact(TRAIN, rows) for _, rows in NEW.groupby("subject")])
    assert (abs(joint.probabilities["b"] - known) < np.minimum(4 * joint.error, 0.03)).all()
    assert model.idata_["posterior"]["site"]["site_column"].to_numpy().tolist() == [
        "site_east",
        "site_north",
        "site_west",
    ]
    drawn = model.idata_["posterior"]["site"]
    assert_allclose(model.idata_["log_prior"]["site"], stats.norm(0, 2).logpdf(drawn).sum((2, 3)))
    assert ct.compare({"paper": fit(TRAIN, exclude=NAMES), "own": model}).index[0] == "own"
    model.save(tmp_path / "model.nc")
    loaded = ct.load(tmp_path / "model.nc")
    assert_allclose(loaded.predict_proba(NEW), joint.probabilities, atol=1e-5)
    assert "site" not in loaded.idata_["posterior"]  # which could as well have been by subject

    result = ct.cross_validate(model, TRAIN, "label", 2, baselines=())
    first = result.models[next(iter(result.models))].joints[0]
    held_out = first._posterior.jobs[0].component
    fold = [
        s for job in first._posterior.jobs if job.component is held_out for s in job.batch.groups
    ]
    out = TRAIN["subject"].isin(TRAIN["subject"].unique()[fold])
    rows = next(own for _, own in TRAIN[out].groupby("subject") if len(own) == 2)
    assert_allclose(result.probabilities.loc[rows.index, "b"], exact(TRAIN[~out], rows), atol=0.03)

    cohort = model.cohort(TRAIN, "label")
    own = pooled_sites(cohort, kernel)
    idata = pm.sample(
        model=own, chains=4, cores=1, nuts_sampler="nutpie", progressbar=False, random_seed=0
    )
    with pytest.raises(ct.InputError, match="Pass it too"):
        ct.predict_from_draws(idata, cohort, NEW, kernel)
    found = ct.predict_from_draws(idata, cohort, NEW, model=own).probabilities["b"]
    assert_allclose(found, known, atol=0.03)
