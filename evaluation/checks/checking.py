"""All the checks of a model on a table."""

import textwrap
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ...data.checks import check_covariances
from ...data.cohort import Cohort
from ...data.columns import PerRow
from ...data.errors import InputError
from ...data.frames import Table, as_table
from ...estimators.base import as_seed
from ...estimators.joint import JointClassifier
from ...estimators.specification import Specification
from ...inference.empirical import laplace_approximation
from ...models.closed_form import ClosedForm, Conjugate
from ...models.kernels import Kernel
from . import outliers, ties
from .assumptions import Resampler, check_classes_independent, check_prevalence, check_separability
from .correlations import Table1
from .finding import Finding
from .residuals import residuals_at

WIDTH = 100


@dataclass(frozen=True, repr=False)
class Checks:
    """One `Finding` for each check, by name, and the tables behind them.

    `targets` has the index of the table, `subjects` the subject ids, and `features` their names.
    """

    findings: dict[str, Finding]
    table_1: Table1
    targets: pd.DataFrame
    subjects: pd.DataFrame
    features: pd.DataFrame
    kernel: Kernel
    level: float

    def __getitem__(self, name: str) -> Finding:
        return self.findings[name]

    @property
    def flagged(self) -> list[str]:
        return [name for name, finding in self.findings.items() if finding.verdict == "flagged"]

    def to_frame(self) -> pd.DataFrame:
        rows = [asdict(finding) for finding in self.findings.values()]
        return pd.DataFrame(rows, pd.Index(self.findings, name="check"))

    def __repr__(self) -> str:
        lines = [
            f"{len(self.flagged)} of {len(self.findings)} checks flagged at level {self.level:g}: "
            f"{self.kernel} kernel, {len(self.targets)} targets in {len(self.subjects)} subjects"
        ]
        for name, finding in self.findings.items():
            verdict = finding.verdict.upper() if finding.advice else finding.verdict
            lines += ["", f"{name.capitalize()}: {verdict}{finding.p_text}"]
            for text in (finding.figure, finding.advice and f"Next: {finding.advice}"):
                lines += textwrap.wrap(text, WIDTH, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(lines)


def check(
    model: JointClassifier,
    X: Table,
    y: PerRow = "label",
    *,
    level: float = 0.01,
    resamples: int = 999,
    seed: Any = 0,
) -> Checks:
    """Check what a model assumes against a labelled table.

    Parameters
    ----------
    model
        Only its settings are read, so it need not be fitted: the kernel's parameters are set to
        their posterior mode on this table.
    X, y
        A table and its labels, as for `fit`.
    level
        Of each of the five tests. By default about 1 in 20 tables from the model itself has some
        check flagged.
    resamples, seed
        For each p-value.
    """
    if not isinstance(model, JointClassifier):
        raise InputError(f"Expected a JointClassifier to check, not {type(model).__name__}.")
    if not 0 < level < 1:
        raise InputError(f"level must lie strictly between 0 and 1, not {level}.")
    if not isinstance(resamples, Integral) or (resamples + 1) * level < 1:
        raise InputError(
            f"A test at level {level:g} needs a whole number of resamples from "
            f"{np.ceil(1 / level) - 1:.0f} up (resamples=, --resamples), not {resamples!r}."
        )
    resampler = Resampler(level, resamples, np.random.default_rng(as_seed(seed)))
    return check_cohort(model.cohort(as_table(X, y), y), model.specification(), resampler)


def check_cohort(cohort: Cohort, specification: Specification, resampler: Resampler) -> Checks:
    if not cohort.is_complete:
        cohort.tell_missing("Those rows are left out of the checks.")
        cohort = cohort.whole_rows()
    kernel, prior = specification.kernel, specification.covariance_prior
    # The prior only steers the kernel's parameters here, so the paper's can stand in for any.
    prior = prior if isinstance(prior, Conjugate) else Conjugate()
    Specification(kernel, prior).check("empirical", cohort)
    check_covariances(cohort)
    features, cohort = ties.feature_table(cohort), cohort.adjusted()
    form = ClosedForm(cohort, kernel, prior)
    residuals, table = residuals_at(form, laplace_approximation(form).mode), Table1.of(cohort)
    targets = outliers.marked(outliers.target_table(cohort, residuals), resampler.level)
    subjects = outliers.marked(outliers.subject_table(cohort, residuals), resampler.level)
    findings = {
        "separability": check_separability(residuals, table, resampler),
        "independent classes": check_classes_independent(cohort, residuals, table, resampler),
        "outlying subjects": outliers.check_subjects(subjects),
        "outlying targets": outliers.check_targets(cohort, targets),
        "ties and ceilings": ties.check_ties(features),
        "prevalence by size": check_prevalence(cohort, resampler),
    }
    return Checks(findings, table, targets, subjects, features, kernel, resampler.level)
