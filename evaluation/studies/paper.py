"""One replicate of each study in the paper's section 6, on simulated liver cohorts."""

import numpy as np
import pandas as pd

from ...data.arrays import Array
from ...data.cohort import Cohort
from ...data.errors import InputError
from ...data.examples import example_table
from ...estimators.specification import Specification
from ...inference.prediction import JointPrediction
from ...models.closed_form import Conjugate
from ...models.kernels import Compound, Exponential, Independent, Kernel
from ...models.liver import FEATURES, MEAN_DISTANCE, draw_counts, liver_cohort
from ..baselines import lda, qda
from ..held_out import predict_held_out

POSITIVE = "tumor"
ALPHAS = (0.2, 0.5, 0.8)


def subsample(rng: np.random.Generator, subjects: int) -> pd.DataFrame:
    """Table 3: some patients of the simulated liver table, each left out in turn."""
    whole = _cohort(example_table("liver_simulated"))
    if subjects > whole.n_subjects:
        raise InputError(f"The liver table has {whole.n_subjects} patients, not {subjects}.")
    cohort = whole.take_subjects(rng.choice(whole.n_subjects, subjects, replace=False))
    joints = {
        "EB": _held_out(cohort, Compound(), "empirical"),
        "FB": _held_out(cohort, Compound()),
    }
    decided = {f"MAP ({by})": joint.most_probable() for by, joint in joints.items()} | {
        f"MBR {alpha} ({by})": joint.decide(alpha, POSITIVE)
        for alpha in ALPHAS
        for by, joint in joints.items()
    }
    numbers = {name: cohort.classes.get_indexer(pd.Index(d)) for name, d in decided.items()}
    return _rates(cohort, numbers)


def separation_and_correlation(
    rng: np.random.Generator, design: str, subjects: int, delta: float, rho: float
) -> pd.DataFrame:
    """Figure 3: a fresh cohort from the compound model, each patient left out in turn."""
    counts = draw_counts(design, subjects, rng)
    cohort = _cohort(liver_cohort(counts, Compound(rho=rho), delta, rng))
    return _rates(cohort, {"MBR": _minimum_risk(cohort, Compound())})


def misspecified(
    rng: np.random.Generator, design: str, subjects: int, delta: float, correlation: float
) -> pd.DataFrame:
    """An exponential truth, with this correlation at the mean distance, fitted as compound too."""
    truth = Exponential(scale=-MEAN_DISTANCE / np.log(correlation), nugget=0)
    cohort = _cohort(liver_cohort(draw_counts(design, subjects, rng), truth, delta, rng))
    fitted = {"exponential": Exponential(nugget=0), "compound": Compound()}
    rates = _rates(cohort, {name: _minimum_risk(cohort, kernel) for name, kernel in fitted.items()})
    rates.loc["compound - exponential"] = rates.loc["compound"] - rates.loc["exponential"]
    return rates


def _cohort(table: pd.DataFrame) -> Cohort:
    return Cohort.from_table(table, features=FEATURES, log=FEATURES)


def _held_out(cohort: Cohort, kernel: Kernel, method: str = "quadrature") -> JointPrediction:
    return predict_held_out(cohort, Specification(kernel, Conjugate()), method, n_jobs=1)


def _minimum_risk(cohort: Cohort, kernel: Kernel) -> Array:
    """Class numbers at alpha 0.5, which is each target's most probable class."""
    return np.asarray(_held_out(cohort, kernel).probabilities.to_numpy().argmax(1))


def _rates(cohort: Cohort, decisions: dict[str, Array]) -> pd.DataFrame:
    """The rates of these decisions, and of the paper's three peers."""
    peers = {"BDA": _minimum_risk(cohort, Independent())}
    peers |= {"LDA": lda(cohort).argmax(1), "QDA": qda(cohort).argmax(1)}
    truth = cohort.classes[cohort.labels] == POSITIVE
    called = pd.DataFrame(decisions | peers) == list(cohort.classes).index(POSITIVE)
    errors = called.ne(truth, axis=0)
    return pd.DataFrame(
        {"tpr": called[truth].mean(), "fpr": called[~truth].mean(), "error_rate": errors.mean()}
    )
