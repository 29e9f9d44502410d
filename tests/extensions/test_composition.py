"""The stack leans on the classes that training subjects have only if chance chose them."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import log_loss
from tables import composed, fit, stack, with_labels

import cotarget as ct
from cotarget.extensions.composition import AnyComposition

PAIRED, UNMIXED, NONE_HEALTHY = [(1, 1)], [(4, 0), (0, 4)], [(1, 1), (2, 1), (3, 1), (2, 2)]
OTHERS = [[(2, 0)], [(4, 0)], [(3, 1)], [(0, 4)], [(2, 2)], [(1, 0), (0, 1)]]


def error(model, table):
    return (model.predict(table) != table["label"]).mean()


@pytest.mark.filterwarnings("ignore:.*far from every class")
@pytest.mark.parametrize("shared", [(0, 0), (0.6, 0), (0, 0.6)], ids=["none", "subject", "class"])
@pytest.mark.parametrize(
    ("design", "lacking"),
    [
        (PAIRED, "differs in its class counts"),
        (UNMIXED, "has more than one class"),
        (NONE_HEALTHY, "is free of '(normal|tumor)'|differs in its class counts"),
        ([(3, 1), (4, 0)], "has more than 1 of 'tumor'"),
    ],
    ids=["paired", "unmixed", "none healthy", "index lesions"],
)
@pytest.mark.filterwarnings("ignore:This table differs")
def test_other_compositions_fare_about_as_under_the_independent_model(design, lacking, shared):
    table = composed(design, 60, shared)
    with pytest.warns(ct.CotargetWarning, match=f"by design: no subject ({lacking}).*same_design"):
        model = stack(table)
    assert "were not assumed to follow that design" in model.describe()
    alone = fit(table, "independent")
    for counts in OTHERS:
        new = composed(counts, 500, shared, seed=1)
        assert error(model, new) <= 1.25 * error(alone, new) + 0.02, counts


@pytest.mark.filterwarnings("ignore:.*far from every class", "error:The subjects' classes")
@pytest.mark.parametrize("design", [PAIRED, UNMIXED], ids=["paired", "unmixed"])
def test_the_design_is_exploited_once_it_is_vouched_for(design, tmp_path):
    table, new = composed(design, 60), composed(design, 500, seed=1)
    model = stack(table, same_design=True)
    assert error(model, new) < 0.5 * error(fit(table, "independent"), new)
    model.save(tmp_path / "model.nc")
    assert "were assumed to follow that design" in ct.load(tmp_path / "model.nc").describe()


@pytest.mark.filterwarnings("ignore:.*far from every class")
def test_labels_that_merely_cluster_are_still_learned():
    model = stack(table := with_labels({"clustering": 1.0}, 100))
    assert model.design_ == ""
    new = with_labels({"clustering": 1.0}, 300, seed=1)
    known, rest = new["label"].where(new.index % 2 == 0), new.index % 2 == 1
    ours, alone = (m.predict_joint(new, known=known) for m in (model, fit(table, "independent")))
    losses = [log_loss(new["label"][rest], each.probabilities[rest]) for each in (ours, alone)]
    assert losses[0] < 0.85 * losses[1]


def test_a_few_exceptions_do_not_hide_a_design():
    assert stack(composed(PAIRED * 58 + [(2, 0), (0, 2)], 60)).design_.startswith(
        "hardly any subject"
    )


def test_tables_that_chance_composed_are_seldom_taken_for_designs():
    from cotarget.extensions.composition import composition_by_design

    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        counts = rng.multinomial(rng.integers(1, 6, 40), [0.6, 0.4])
        found.append(bool(composition_by_design(ct.Cohort.from_table(composed(counts, 40)))))
    assert np.count_nonzero(found) <= 2


def test_the_command_says_which_it_did(run):
    composed(PAIRED, 20).to_csv("table.csv", index=False)
    for options, said in [([], "were not assumed"), (["--same-design"], "were assumed")]:
        assert said in " ".join(run("fit", "table.csv", "--out", "m.nc", *options).stdout.split())
    refused = run("fit", "table.csv", "--out", "m.nc", "--same-design", "--shrink", status=2)
    assert "--same-design is for the stack" in refused.stderr


def test_at_equal_rates_the_prior_for_any_composition_is_dirichlet_multinomial():
    factors = AnyComposition(np.array([0.5, 0.5]), 0.4).by_count(np.arange(6.0), np)
    found = stats.binom.pmf(range(6), 5, 0.5) * np.exp(factors[0] + factors[1, ::-1])
    assert found / found.sum() == pytest.approx(stats.betabinom.pmf(range(6), 5, 2 / 0.4, 2 / 0.4))
