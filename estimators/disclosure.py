"""What the numbers of a saved model could tell of a single training subject."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.arrays import Array
from ..data.checks import check_spread
from ..data.cohort import Cohort, PartialCohort
from ..extensions.effects.predictive import Mixed
from ..extensions.shrinkage import pooled_covariance
from ..inference.posterior import Posterior
from ..inference.predictive import Student
from .rounding import MEAN_STEP

GIVEN_AWAY_WITHIN = 0.1  # standard deviations


def lone_classes(cohort: Cohort) -> Array:
    """The classes whose mean, of any feature, is one subject's."""
    subjects = (cohort.block_sizes > 0).sum(0)
    for gaps in cohort.missing.T[cohort.missing.any(0)]:
        measured = np.unique(cohort.blocks[~gaps]) % cohort.n_classes
        subjects = np.minimum(subjects, np.bincount(measured, minlength=cohort.n_classes))
    return np.flatnonzero(subjects == 1)


def lone_slopes(cohort: Cohort, *, shared: bool = False) -> tuple[str, ...]:
    """In words, each slope that rests on one subject: a level that it alone has, or a far value.

    The fitted mean at its covariates is then its own. With `shared`, the classes have one slope.
    """
    if not cohort.n_slopes:
        return ()
    if shared:
        cohort = replace(cohort, classes=cohort.classes[:1], labels=0 * cohort.labels)
    owners = {title: c.name for c in cohort.encoding.covariates for title in c.titles}
    roots, least, said = np.linalg.cholesky(cohort.slope_covariances), 1 - GIVEN_AWAY_WITHIN**2, []
    for block in np.flatnonzero(np.bincount(cohort.blocks, cohort.leverages) > least):
        c = int(block % cohort.n_classes)
        white = (cohort.design[cohort.blocks == block, 1:] - cohort.class_centres[c]) @ roots[c]
        hat = np.column_stack([np.full(len(white), cohort.class_counts[c] ** -0.5), white])
        _, sizes, directions = np.linalg.svd(hat, full_matrices=False)
        if sizes[0] ** 2 > least:
            shares = (cohort.ranges * (roots[c] @ directions[0, 1:])) ** 2
            title = cohort.encoding.slopes[shares.argmax()]
            name = title if shares.max() > 0.9 * shares.sum() else owners[title]
            said.append(name if shared else f"{name} in class {cohort.classes[c]}")
    return tuple(dict.fromkeys(said))


def with_lone_classes_moved(cohort: PartialCohort) -> PartialCohort:
    """Each by a random amount, as large as its mean's standard error; and without covariates."""
    labelled = cohort.labelled
    if not len(lone := lone_classes(labelled)):
        return cohort
    is_lone, moves = np.isin(cohort.labels, lone)[:, None], np.zeros(labelled.class_means.shape)
    if cohort.n_features:
        check_spread(filled := labelled.filled_by_class())
        # The model's own seed is saved, and would let a reader take the move back.
        secret = hashlib.sha256(np.sort(filled.features.astype(np.float32), None).tobytes())
        noise = np.random.default_rng(list(secret.digest())).standard_normal(moves.shape)
        moves = noise @ np.linalg.cholesky(pooled_covariance(filled)).T
        moves /= np.sqrt(labelled.class_counts)[:, None]
    return replace(
        cohort,
        features=cohort.features + is_lone * moves[cohort.labels],
        covariates=np.where(is_lone, np.nan, cohort.covariates),
    )


def subjects_given_away(
    cohort: Cohort, models: Sequence[Posterior], *, with_plain: bool = False
) -> Array:
    """(subjects,): whose mean in some class follows from these models, as they are saved.

    A class's weighted mean at one value of rho is one equation in the totals of its blocks of each
    size, and its scatter likewise. Solved, they give the mean of a block that shares its size with
    at most one other. Each slope adds an equation, so among blocks of one size, any that has half
    the leverage is given away.
    """
    given = np.zeros(cohort.n_subjects, dtype=bool)
    plain = np.zeros((cohort.n_classes, 1))  # as LDA's means
    rho = np.hstack([plain] * with_plain + [_correlations(m, cohort.n_classes) for m in models])
    lone = lone_classes(cohort)  # which are moved, or else not saved
    designs = np.zeros((*cohort.block_sizes.shape, 1 + cohort.n_slopes))
    np.add.at(designs, (cohort.subjects, cohort.labels), cohort.design / np.r_[1, cohort.ranges])
    for c, own in enumerate(cohort.block_sizes.T):
        sizes, counts = np.unique_counts(own[own > 0])
        if c in lone:
            continue
        weights = 1 / (1 + (sizes - 1) * rho[c, :, None])
        weights /= (weights @ (sizes * counts))[:, None]
        # The unknowns have a prior sd of 1, and each equation a rounding error of sd 1.
        equations = weights * sizes * np.sqrt(counts) / (MEAN_STEP / np.sqrt(12))
        _, strengths, directions = np.linalg.svd(np.vstack([equations, np.eye(len(sizes))]), False)
        variances = counts * (strengths**-2 @ directions**2)
        for size in sizes[variances < GIVEN_AWAY_WITHIN**2]:
            subjects = np.flatnonzero(own == size)
            x = designs[subjects, c]
            given[subjects] |= (x * np.linalg.pinv(x, rtol=1e-8).T).sum(1) > 0.49
    return given


def _correlations(posterior: Posterior, n_classes: int) -> Array:
    """(classes, equations): values of rho that weigh blocks about as a model's means do."""
    nodes = posterior.nodes
    if not isinstance(nodes, Student):  # draws and robust weights give no exact equation
        has_effects = isinstance(nodes, Mixed) and nodes.outliers is None and nodes.n_nodes == 1
        rho = np.full(1, 0.5 * has_effects)
    elif nodes.kernel.exchangeable:
        rho = nodes.rho[..., 0]
    else:  # at a large scale it is the compound kernel
        rho = np.linspace(0, 0.999, min(nodes.n_nodes, 256))
    return np.broadcast_to(rho, (n_classes, rho.shape[-1]))
