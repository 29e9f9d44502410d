"""Small seeded runs of `cotarget study sbc` and `cotarget study calibration`."""

import pytest
from scipy import stats

from cotarget.evaluation.studies.catalogue import study
from cotarget.text import describe_study


@pytest.mark.parametrize(("model", "replicates"), [("collapsed", 30), ("full", 15)])
@pytest.mark.slow
def test_true_parameters_rank_uniformly_among_the_draws(model, replicates):
    result = study("sbc", model=model, replicates=replicates)
    ranks = result["value"].sel(measure="rank").squeeze().dropna("quantity", how="all")
    assert ranks.count() == 6 * replicates
    assert result["p_uniform"].min() > 0.001
    # Chi-square is the sharper test of a posterior that is too narrow or too wide.
    squares = (stats.norm.ppf(ranks) ** 2).sum(1)
    assert stats.chi2.ppf(0.0005, replicates) < squares.min()
    assert squares.max() < stats.chi2.ppf(0.9995, replicates)
    assert "p uniform" in describe_study(result)


def test_configuration_probabilities_are_calibrated_and_a_wrong_models_are_not():
    result = study("calibration", fit=["quadrature", "independent"], replicates=40)
    gap = result.sel(measure="gap")
    largest = abs(gap["estimate"] / gap["mc_error"]).max("probability").squeeze()
    assert largest.sel(fit="quadrature") < 3.5 < largest.sel(fit="independent")
