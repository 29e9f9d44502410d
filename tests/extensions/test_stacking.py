"""The parts of the stack, each against a plainer computation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from tables import fit, simulated

import cotarget as ct
from cotarget.data.arrays import Batch
from cotarget.extensions.stacking.per_target import from_nodes
from cotarget.extensions.stacking.stack import MOST_KEPT, _log_ratio, abridged
from cotarget.extensions.stacking.weights import mixture_weights
from cotarget.inference.configurations import Configurations
from cotarget.inference.label_prior import LabelPrior


def enumerated(n):
    """One subject with random probabilities of its configurations, some far above the others."""
    probabilities = softmax(3 * np.random.default_rng(0).standard_normal((2**n, 1)))
    batch = Batch(np.zeros(1, int), np.arange(n)[None])
    return Configurations.enumerated(batch, 2, probabilities, np.zeros(1), np.zeros(1))


@pytest.mark.parametrize("tails", ["normal", "heavy"])
def test_one_at_a_time_is_the_joint_model_for_subjects_of_one_target(tails):
    table = simulated(ct.Independent(), 20)
    model = fit(table, "independent", "empirical", tails=tails)
    fitted = model.record_.fit
    densities = from_nodes(fitted.posterior.nodes).log_density(fitted.cohort.features)
    expected = model.predict_proba(table.assign(subject=range(len(table))))
    assert_allclose(softmax(densities + np.log(fitted.cohort.class_rates), 1), expected, atol=1e-5)


def test_an_abridged_subject_keeps_its_probabilities():
    whole = enumerated(16)
    short = abridged(whole)
    assert len(short.labels) <= MOST_KEPT
    # Four standard errors of that many independent draws.
    assert_allclose(short.weights @ short.labels, whole.marginals[..., 1], atol=2 / MOST_KEPT**0.5)
    assert short.weights.max() == pytest.approx(whole.weights.max(), rel=1e-3)


def test_where_the_evidence_is_rough_a_sample_weighs_the_users_knowledge():
    plain = replace(enumerated(6), evidence_error=1.0)
    ratios = np.zeros((1, 6, 2))
    ratios[0, 2, 0] = -np.inf  # the third target is known to be of class 1
    found, error = _log_ratio(plain, plain, ratios, LabelPrior.at_rates(["a", "b"], [0.5, 0.5]))
    assert np.exp(found) == pytest.approx(plain.marginals[0, 2, 1])
    assert 0 < error < 0.3


def test_the_papers_model_is_favoured_only_while_it_keeps_up():
    own, is_the_papers = np.random.default_rng(0).uniform(0.3, 0.9, 100), np.array([False, True])
    assert mixture_weights(np.array([own, own]), is_the_papers)[1] > 0.9
    assert mixture_weights(np.array([own, 0.7 * own]), is_the_papers)[1] < 0.02
