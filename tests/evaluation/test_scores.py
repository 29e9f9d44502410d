import numpy as np
import pytest
from sklearn import metrics

from cotarget.evaluation.scores import ProbabilityScores, Resamples, decision_scores, score


def predictions(n_classes, n=120):
    """With few distinct rows, so that there are ties."""
    rng = np.random.default_rng(n_classes)
    probabilities = rng.dirichlet(np.ones(n_classes), 15)[rng.integers(15, size=n)]
    return rng.multinomial(1, probabilities).argmax(1), probabilities


def test_two_classes_are_scored_as_by_scikit_learn():
    labels, p = predictions(2)
    assert score(labels, p, positive=0) == pytest.approx(
        {
            "tpr": metrics.recall_score(labels, p.argmax(1), pos_label=0),
            "fpr": 1 - metrics.recall_score(labels, p.argmax(1), pos_label=1),
            "error_rate": metrics.zero_one_loss(labels, p.argmax(1)),
            "auc": metrics.roc_auc_score(labels == 0, p[:, 0]),
            "brier": metrics.brier_score_loss(labels, p[:, 1]),
            "log_loss": metrics.log_loss(labels, p),
        }
    )


def test_without_a_positive_class_every_class_counts():
    labels, p = predictions(4)
    found = score(labels, p)
    assert list(found) == ["error_rate", "auc", "brier", "log_loss"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, p, multi_class="ovr"))
    by_class = [metrics.brier_score_loss(labels == c, p[:, c]) for c in range(4)]
    assert found["brier"] == pytest.approx(sum(by_class))


def test_a_resample_scores_as_the_table_with_its_subjects_repeated():
    labels, p = predictions(3)
    units = np.arange(len(labels)) % 20
    resamples = Resamples.draw(units, 5, seed=0)
    assert (resamples.counts.sum(0) == 20).all()
    found = decision_scores(labels, p.argmax(1), 1, resamples)
    found |= ProbabilityScores(labels, p, 1).of(resamples)
    for number, counts in enumerate(resamples.counts.T.astype(int)):
        rows = np.repeat(np.arange(len(labels)), counts[resamples.units])
        one = {name: values[number] for name, values in found.items()}
        assert one == pytest.approx(score(labels[rows], p[rows], 1))


def test_sure_predictions_and_absent_classes():
    found = score(np.array([0, 0]), np.array([[1.0, 0.0], [0.0, 1.0]]), positive=1)
    assert np.isnan([found["tpr"], found["auc"]]).all()
    assert found["log_loss"] == pytest.approx(-np.log(1e-6) / 2)
    rounded_to_one = np.array([[1e-20, 1.0], [1e-30, 1.0]])
    assert score(np.array([0, 1]), rounded_to_one, positive=1)["auc"] == 1


@pytest.mark.parametrize("n", [300, 30_000])
def test_resamples_have_the_variance_of_a_mean_over_subjects(n):
    of_subject = np.random.default_rng(0).standard_normal(n)
    units = np.repeat(np.arange(n), 4)
    means = Resamples.draw(units, 1000, seed=0).mean(of_subject[units])
    # 1,000 resamples and 2,000 bundles leave a relative error of 0.03.
    assert means.std() == pytest.approx(of_subject.std() / np.sqrt(n), rel=0.1)
