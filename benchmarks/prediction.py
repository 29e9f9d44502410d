"""Cross-validation and prediction beside scikit-learn, and beside the paper's own recipe."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import cotarget as ct

from . import literal
from .timing import Row, cohort, comparison, faster, python, side_by_side, times

FEATURES = [f"f{number}" for number in range(1, 6)]


def measure() -> Iterator[Row]:
    nodules = ct.example_table("lidc_nodules")
    yield leave_one_out("lidc_nodules", nodules, ["diameter_mm", "volume_mm3"])
    yield leave_one_out("16 subjects", cohort(16), [])
    yield one_large_subject()
    many = cohort(100_000, seed=1)
    yield many_subjects(cohort(16), many)
    yield many_subjects(cohort(1000), many)
    yield intervals("16 subjects", cohort(16), [])
    yield intervals("lidc_nodules", nodules, ["diameter_mm", "volume_mm3"])
    yield from commands()


def leave_one_out(name: str, table: pd.DataFrame, log: list[str]) -> Row:
    model = ct.JointClassifier(log=log, method="quadrature")
    arrays = model.cohort(table, "label")
    qda = partial(
        cross_val_predict,
        QuadraticDiscriminantAnalysis(),
        arrays.features,
        arrays.labels,
        groups=arrays.subjects,
        cv=LeaveOneGroupOut(),
        method="predict_proba",
    )
    ours, other = side_by_side(
        lambda: ct.cross_validate(model, table, "label").probabilities, qda, repeats=9
    )
    return faster(f"leave one subject out, {name}", ours, other, "QDA")


def intervals(name: str, table: pd.DataFrame, log: list[str]) -> Row:
    """For the first 16 subjects, beside as many refits of QDA to resampled subjects as draws."""
    model = ct.JointClassifier(log=log, method="quadrature").fit(table, "label")
    arrays, rng = model.cohort(table, "label"), np.random.default_rng(0)
    own = [np.flatnonzero(arrays.subjects == subject) for subject in range(arrays.n_subjects)]

    def bootstrap() -> object:
        found = []
        for _ in range(400):
            rows = np.concatenate([own[k] for k in rng.integers(len(own), size=len(own))])
            qda = QuadraticDiscriminantAnalysis(reg_param=1e-3)
            qda.fit(arrays.features[rows], arrays.labels[rows])
            found.append(qda.predict_proba(arrays.features[arrays.subjects < 16]))
        return np.quantile(found, [0.05, 0.95], axis=0)

    new, positive = table[arrays.subjects < 16], model.classes_[1]
    ours, other = side_by_side(lambda: model.predict_joint(new).interval(0.9, positive), bootstrap)
    return faster(f"intervals of 16 subjects, trained on {name}", ours, other, "bootstrap of QDA")


def one_large_subject() -> Row:
    table, subject = cohort(16), cohort(1, (20, 20), seed=1)
    model = ct.JointClassifier(method="quadrature").fit(table, "label")
    by_paper = partial(
        literal.configuration_probabilities,
        model.cohort(table, "label"),
        subject[FEATURES].head(8).to_numpy(),
    )
    found = model.predict_joint(subject.head(8)).configurations(top=None).sort_values("labels")
    np.testing.assert_allclose(found["probability"], by_paper(), atol=1e-4)
    ours, other = side_by_side(partial(model.predict_joint, subject), by_paper, repeats=3)
    tracemalloc.start()
    model.predict_joint(subject)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return comparison(
        "configurations a second, one subject of 20 targets",
        f"{2**20 / ours:,.0f}, in {peak:.0f} MB",
        f"{2**8 / other:,.0f}, eq. 14 and 16 literally",
        times(2**12 * other / ours),
    )


def many_subjects(table: pd.DataFrame, new: pd.DataFrame) -> Row:
    model = ct.JointClassifier(method="quadrature").fit(table, "label")
    qda = QuadraticDiscriminantAnalysis().fit(table[FEATURES], table["label"])
    ours, other = side_by_side(
        partial(model.predict_proba, new), partial(qda.predict_proba, new[FEATURES])
    )
    work = f"`predict_proba` on 100,000 subjects, trained on {table['subject'].nunique():,}"
    return faster(work, ours, other, "QDA")


def commands() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        model, patient = Path(name) / "model.nc", Path(name) / "patient.csv"
        ct.JointClassifier(random_state=0).fit(cohort(16), "label").save(model)
        cohort(1, (4, 4), seed=1).to_csv(patient, index=False)
        predict, helping, imports = side_by_side(
            partial(python, "-m", "cotarget", "predict", model, patient),
            partial(python, "-m", "cotarget", "--help"),
            partial(python, "-c", "import pandas, xarray, sklearn.base"),
            repeats=9,
        )
    other = "importing pandas, xarray and sklearn.base"
    yield faster("`cotarget predict`, one patient", predict, imports, other)
    yield faster("`cotarget --help`", helping, imports, "the same")
