"""The parts of the stack, each against a plainer computation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from cotarget.data.arrays import Batch
from cotarget.extensions.stacking.stack import MOST_KEPT, _log_ratio, abridged
from cotarget.extensions.stacking.weights import HeldOut, improves_on_first, mixture_weights
from cotarget.inference.configurations import Configurations
from cotarget.inference.label_prior import LabelPrior


def enumerated(n):
    """One subject with random probabilities of its configurations, some far above the others."""
    probabilities = softmax(3 * np.random.default_rng(0).standard_normal((2**n, 1)))
    batch = Batch(np.zeros(1, int), np.arange(n)[None])
    return Configurations.enumerated(batch, 2, probabilities, np.zeros(1), np.zeros(1))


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


def alone(*probabilities):
    return HeldOut(np.array(probabilities), *np.empty((2, len(probabilities), 0)))


def test_a_member_is_favoured_only_while_it_keeps_up():
    own, favour = np.random.default_rng(0).uniform(0.3, 0.9, 100), np.array([0, 10.0])
    assert mixture_weights(alone(own, own), favour)[1] > 0.9
    assert mixture_weights(alone(own, 0.7 * own), favour)[1] < 0.02


def test_the_weights_minimise_the_loss_alone_and_with_known_labels():
    rng, grid = np.random.default_rng(0), np.linspace(0.001, 0.999, 999)[:, None]
    own, informed, evidence = rng.uniform(0.05, 1, (3, 2, 400))
    informed[1] **= 0.9
    after = grid * evidence[0] / (grid * evidence[0] + (1 - grid) * evidence[1])
    losses = -np.log(grid * own[0] + (1 - grid) * own[1]).sum(1)
    losses -= np.log(after * informed[0] + (1 - after) * informed[1]).sum(1)
    found = mixture_weights(HeldOut(own, informed, np.log(evidence)), np.zeros(2))
    assert found[0] == pytest.approx(grid[losses.argmin(), 0], abs=0.003)


def test_a_gain_in_one_subject_alone_is_no_clear_gain():
    own, subjects, equal = np.full(400, 0.5), np.arange(400) // 40, np.full(2, 0.5)
    assert improves_on_first(alone(own, own + 0.04), equal, subjects)
    assert not improves_on_first(alone(own, own + 0.45 * (subjects == 0)), equal, subjects)
