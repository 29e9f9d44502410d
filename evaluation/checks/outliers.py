"""Targets and subjects that the rest of the cohort does not predict.

Given the kernel's parameters these are deletion tests, so an outlier cannot hide by inflating the
covariance that it is measured with.
"""

import numpy as np
import pandas as pd
from scipy import stats

from ...data.arrays import Array, batches_by_size
from ...data.cohort import Cohort
from ...data.errors import listing
from .finding import Finding
from .residuals import ClassResiduals, whitened

SMALLEST_P = np.finfo(float).tiny


def target_table(cohort: Cohort, residuals: list[ClassResiduals]) -> pd.DataFrame:
    """Each target given all others, its own block included: its p-value and its oddest feature."""
    m = cohort.n_features
    p, z = np.full(len(cohort.labels), np.nan), np.zeros(cohort.features.shape)
    for part in residuals:
        dof = len(part.targets) - 1
        if dof <= m:
            continue
        z[part.targets] = part.surprise * np.sqrt(dof) / np.linalg.norm(part.rotated, axis=0)
        root = np.asarray(np.linalg.qr(part.rotated, mode="r"))
        share = (np.linalg.solve(root.T, part.surprise.T) ** 2).sum(0)
        p[part.targets] = stats.beta.sf(share, m / 2, (dof - m) / 2)
    oddest = np.abs(z).argmax(1)
    columns = {
        "subject": cohort.subject_ids[cohort.subjects],
        "label": cohort.classes[cohort.labels],
        "feature": np.array(cohort.encoding.features)[oddest],
        "z": z[np.arange(len(z)), oddest],
        "p_value": p,
    }
    return pd.DataFrame(columns, cohort.index)


def subject_table(cohort: Cohort, residuals: list[ClassResiduals]) -> pd.DataFrame:
    """Each subject given all others: Wilks's test for each of its blocks, combined as by Fisher."""
    p = np.full(cohort.block_sizes.shape, np.nan)
    for c, part in enumerate(residuals):
        dof = len(part.targets) - 1
        white = whitened(part.rotated)
        for subjects, rows in batches_by_size(part.subjects):
            if dof - rows.shape[1] >= cohort.n_features:
                p[subjects, c] = _block_p_values(white[rows], part.design[rows][..., None], dof)
    tested = (~np.isnan(p)).sum(1)
    evidence = -2 * np.nansum(np.log(np.maximum(p, SMALLEST_P)), axis=1)
    columns = {"targets": cohort.block_sizes.sum(1), "p_value": stats.chi2.sf(evidence, 2 * tested)}
    return pd.DataFrame(columns, cohort.subject_ids)


def _block_p_values(white: Array, design: Array, dof: int) -> Array:
    """From |scatter without the block| / |scatter|, by Rao's F."""
    _, n, m = white.shape
    # Without the block the class mean moves away, which lengthens the block's own mean.
    leverage = design.mT @ design
    deleted = white + design @ (design.mT @ white) * ((1 - leverage) ** -0.5 - 1) / leverage
    left = 1 - np.linalg.svd(deleted, compute_uv=False) ** 2
    log_wilks = np.log(np.maximum(left, 1e-16)).sum(1)
    t = np.sqrt((m**2 * n**2 - 4) / (m**2 + n**2 - 5)) if m * n > 2 else 1.0
    residual_dof = t * (dof - (m + n + 1) / 2) - (m * n - 2) / 2
    return np.asarray(stats.beta.cdf(np.exp(log_wilks / t), residual_dof / 2, m * n / 2))


def marked(table: pd.DataFrame, level: float) -> pd.DataFrame:
    """Adds `outlying`, by Bonferroni's bound: `level` is the chance of any false alarm."""
    return table.assign(outlying=table["p_value"] * table["p_value"].count() <= level)


def check_targets(cohort: Cohort, targets: pd.DataFrame) -> Finding:
    advice = "Look at their rows in the table of targets (--targets) for wrong units or labels."
    if skewed := _skewed(cohort):
        advice += f" Logarithms would make {listing(skewed)} less skewed (log=, --log)."
    advice += " If they are right, give the model heavy tails (tails='heavy', --tails heavy)."
    worst = targets.sort_values("p_value", kind="stable").head(3)
    names = [
        f"row {row} ({feature}, z = {z:.1f})"
        for row, feature, z in zip(worst.index, worst["feature"], worst["z"], strict=True)
    ]
    return _finding(targets, "targets", names, advice)


def check_subjects(subjects: pd.DataFrame) -> Finding:
    advice = (
        "Look them up in the table of subjects (--subjects) for another scanner, protocol or "
        "unit, and fit "
        "without them to see what changes. If most are listed, subjects differ in more than the "
        "kernel allows: add a subject effect (effects='subject', --effects subject)."
    )
    worst = subjects["p_value"].sort_values(kind="stable").head(3)
    return _finding(subjects, "subjects", [repr(str(name)) for name in worst.index], advice)


def _finding(table: pd.DataFrame, units: str, worst: list[str], advice: str) -> Finding:
    tested, count = int(table["p_value"].count()), int(table["outlying"].sum())
    if not tested:
        return Finding.untested("The classes have too few targets for so many features.")
    figure = f"{count or 'None'} of {tested} {units} {'are' if count > 1 else 'is'} outlying"
    if count:
        figure += (", above all " if count > len(worst) else ": ") + ", ".join(worst[:count])
    return Finding.of(count > 0, f"{figure}.", advice, min(1.0, tested * table["p_value"].min()))


def _skewed(cohort: Cohort) -> list[str]:
    """Positive features whose long right tail a logarithm would mostly remove."""
    table = pd.DataFrame(cohort.features, columns=cohort.encoding.features)
    table = table.drop(columns=list(cohort.encoding.log)).loc[:, lambda rest: rest.min() > 0]
    plain, logged = (
        (values - values.groupby(cohort.labels).transform("mean")).skew()
        for values in (table, table.apply(np.log))
    )
    return list(table.columns[(plain > 1) & (logged.abs() < plain / 2)])
