"""Each subject left out, all at once: a fold's sums are the cohort's less one subject's."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from ..data.arrays import Array, by_class_product, chunks, log_sum_exp
from ..data.design import DesignSums
from ..data.errors import progress
from ..models.closed_form import (
    ClosedForm,
    Conditional,
    log_determinant,
    log_evidence,
    log_evidence_constant,
    weighted_covariance,
)
from ..models.kernels import SCALE_SPREAD, Independent, typical_distance
from ..models.priors import Values
from ..models.sums import Sums, blocks_of
from .configurations import Job, Query, plan
from .label_prior import LabelPrior
from .posterior import Posterior
from .predictive import Predictive, Student

# A fold must be refitted if subtraction would leave less than this share of some variance.
LEAST_VARIANCE_LEFT = 1e-4


class FoldSums:
    """Results are (subjects, nodes, ...), for the folds that leave out each of some subjects."""

    def __init__(self, form: ClosedForm) -> None:
        self.form, self.cohort = form, form.cohort
        self._plain = blocks_of(self.cohort, Independent()).at({})
        self._log_typical: tuple[Array, Array] | None = None
        if form.kernel.free.get("scale", True) is None:
            by_axis = "axis" in form.kernel.dims("scale")
            self._log_typical = (
                np.log(typical_distance(self.cohort, by_axis=by_axis)),
                np.log(typical_distance(self.cohort, by_axis=by_axis, by_fold=True)),
            )

    @cached_property
    def sound(self) -> Array:
        """Whether each subject's fold can be fitted, and keeps enough of every variance."""
        cohort, form = self.cohort, self.form
        present = cohort.block_sizes > 0
        sound = np.asarray((present.sum(0) - present >= 2).all(1))
        if form.prior.omega is None:
            sound &= (self.dof_left >= cohort.n_features).all(1)
        # A subject's leverages sum to more than the share of variance that it takes away.
        scatter = cohort.class_covariances * cohort.design_sums.dof[:, None, None]
        whitener = np.linalg.inv(np.linalg.cholesky(scatter + 1e-9 * form.omega).mT).mT
        white = by_class_product(cohort.residuals, whitener.mT, cohort.labels)
        leverage = cohort.leverages + (white**2).sum(1)
        in_doubt = np.flatnonzero(sound & (np.bincount(cohort.subjects, leverage) > 0.9))
        for run in chunks(len(in_doubt), cells_each=form.cells):
            counts = self.design(in_doubt[run]).counts[..., None, None]
            left = whitener @ (self.covariances(in_doubt[run]) * counts) @ whitener.mT
            sound[in_doubt[run]] = np.linalg.eigvalsh(left).min((1, 2, 3)) > LEAST_VARIANCE_LEFT
        return sound

    def whole_sums(self, nodes: Predictive) -> Sums:
        return self.form.blocks.at(nodes.values, nodes.n_nodes)

    def sums(self, whole: Sums, nodes: Predictive, subjects: Array) -> Sums:
        part, kernel = self.cohort.take_subjects(subjects, keep_centre=True), self.form.kernel
        own = blocks_of(part, kernel, by_subject=True).at(nodes.values, nodes.n_nodes)
        return Sums(*(total - mine.swapaxes(0, 1) for total, mine in zip(whole, own, strict=True)))

    def design(self, subjects: Array) -> DesignSums:
        return DesignSums(*(each[:, None] for each in self.cohort.design_sums_without(subjects)))

    @cached_property
    def dof_left(self) -> Array:
        """(subjects, classes): of the residuals of each fold."""
        return self.cohort.design_sums_without(np.arange(self.cohort.n_subjects)).dof

    def covariances(self, subjects: Array) -> Array:
        """Each fold's sample covariances, as of one node."""
        if self.cohort.n_subjects * self.form.cells <= 1 << 20:
            return np.asarray(self._all_covariances[subjects])
        return self._covariances(subjects)

    @cached_property
    def _all_covariances(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):  # an unsound fold is never asked for
            return self._covariances(np.arange(self.cohort.n_subjects))

    def _covariances(self, subjects: Array) -> Array:
        part = self.cohort.take_subjects(subjects, keep_centre=True)
        own = blocks_of(part, Independent(), by_subject=True).at({})
        gram = self._plain.gram - own.gram.swapaxes(0, 1)
        return weighted_covariance(gram, self.design(subjects))

    def omega(self, sums: Sums, subjects: Array) -> Array:
        if self.form.prior.omega is not None:
            return self.form.omega
        if self.form.empirical:
            return self.form.delta * weighted_covariance(sums.gram, self.design(subjects))
        return self.form.delta * self.covariances(subjects)

    def log_evidence(self, sums: Sums, omega: Array, design: DesignSums) -> Array:
        """Without the terms that depend on Omega alone."""
        m, p = self.cohort.n_features, 1 + self.cohort.n_slopes
        prior = self.form.prior.sums(omega, design, self.cohort.class_means)
        terms = log_evidence(sums, prior, m, p, np, log_determinant)
        return np.asarray((terms + log_evidence_constant(prior.dof, self.form.delta, m)).sum(-1))

    def log_prior_ratio(self, values: Values, subjects: Array) -> Array | float:
        """The default prior of the scale follows the table, and so differs from fold to fold."""
        if self._log_typical is None:
            return 0.0
        (whole, by_fold), x = self._log_typical, np.log(values["scale"])
        own = by_fold[subjects].reshape(len(subjects), *[1] * (x.ndim - whole.ndim), *whole.shape)
        ratio = ((x - whole) ** 2 - (x - own) ** 2) / (2 * SCALE_SPREAD**2)
        return np.asarray(ratio.reshape(len(subjects), len(x), -1).sum(-1))


@dataclass(frozen=True, kw_only=True)
class HeldOutPosterior(Posterior):
    """For predicting the cohort itself: each subject meets the posterior of all the others.

    The nodes are the whole cohort's; their weights, Omega and all sums are the fold's.
    """

    folds: FoldSums
    _small: dict[int, Predictive] = field(default_factory=dict)

    def cells_per_subject(self, number: int) -> int:
        return int(self.folds.form.cells * len(self.members[number]))

    def level(self, number: int, subjects: Array | None = None) -> Predictive:
        assert subjects is not None
        count = self.folds.cohort.n_subjects
        if not self.folds.sound.all() or count * self.cells_per_subject(number) > 1 << 16:
            distinct, which = np.unique(subjects, return_inverse=True)
            return self._refit(number, distinct).take(which)
        # For a small cohort, each call would cost more than its arithmetic.
        if number not in self._small:
            self._small[number] = self._refit(number, np.arange(count))
        return self._small[number].take(subjects)

    def _refit(self, number: int, subjects: Array) -> Predictive:
        folds, form, nodes = self.folds, self.folds.form, super().level(number)
        whole, design = folds.whole_sums(nodes), folds.design(subjects)
        sums, centre = folds.sums(whole, nodes, subjects), form.cohort.class_means
        omega = folds.omega(sums, subjects)
        log_weights = np.zeros((len(subjects), 1)) + nodes.log_weights
        if nodes.n_nodes > 1:
            log_weights += folds.log_evidence(sums, omega, design)
            log_weights -= folds.log_evidence(whole, form.omega, form.cohort.design_sums)
            log_weights += folds.log_prior_ratio(nodes.values, subjects)
        given = Conditional.of(sums, form.prior.sums(omega, design, centre), centre)
        return Student.of(
            form.kernel, nodes.values, log_weights, given, nodes.n_slopes
        ).normalised()


def plan_held_out(
    posterior: Posterior, folds: FoldSums, subjects: Array, seed: int = 0
) -> list[Job]:
    """Jobs that predict each of some sound `subjects` from all the others, without a refit."""
    cohort = folds.cohort
    counts = cohort.class_counts - cohort.block_sizes[cohort.subjects]
    with np.errstate(divide="ignore"):  # for a subject that is not sound
        prior = LabelPrior(cohort.classes, np.log(counts / counts.sum(1, keepdims=True)))
    shared = {each.name: getattr(posterior, each.name) for each in fields(posterior)}
    return plan(HeldOutPosterior(**shared, folds=folds), Query(cohort, prior, seed), subjects)


def exact_loo(posterior: Posterior, form: ClosedForm) -> Array:
    """log p(features | labels, other subjects) for each subject; the sum is the paper's LMPL.

    Omega, and an empirical Bayes estimate, stay at their values for the whole cohort. NaN for a
    subject without which the posterior would be improper. One that alone sets a slope is predicted
    from the weak prior that its fold would have.
    """
    folds, cohort, posterior = FoldSums(form), form.cohort, posterior.without_draws(form)
    proper = (
        (folds.dof_left >= (form.delta == 0)) & (cohort.class_counts > cohort.block_sizes)
    ).all(1)
    result, pending = np.full(cohort.n_subjects, np.nan), np.flatnonzero(proper)
    for members in posterior.members:
        previous, runs = result[pending], list(chunks(len(members), cells_each=form.cells))
        parts = [
            _log_ratios(folds, posterior.nodes.take(nodes=members[run]), pending)
            for run in progress(runs, "Leaving out")
        ]
        without, with_its_prior = log_sum_exp(np.array(parts), axis=0)
        result[pending] = with_its_prior - without
        pending = pending[~(np.abs(result[pending] - previous) < posterior.tolerance / 5)]
        if not len(pending):
            break
    return result


def _log_ratios(folds: FoldSums, nodes: Predictive, subjects: Array) -> Array:
    """(2, subjects): the evidence of each fold, and that of all under the fold's prior.

    Both are over the whole cohort's evidence, and summed with the weights of these nodes,
    whose total cancels in their ratio.
    """
    form, design = folds.form, folds.cohort.design_sums
    whole = folds.whole_sums(nodes)
    omega = form.omega_at(whole)
    log_weights = nodes.log_weights - folds.log_evidence(whole, omega, design)
    ratios = np.full((2, len(subjects)), log_sum_exp(nodes.log_weights))
    for run in chunks(len(subjects), cells_each=nodes.n_nodes * form.cells):
        left, sums = folds.design(subjects[run]), folds.sums(whole, nodes, subjects[run])
        ratios[0, run] = log_sum_exp(log_weights + folds.log_evidence(sums, omega, left))
        if (lone := (left.rank < design.rank).any((1, 2))).any():
            own = DesignSums(folds.cohort.class_counts, left.rank[lone], left.undetermined[lone])
            ratios[1, run][lone] = log_sum_exp(log_weights + folds.log_evidence(whole, omega, own))
    return ratios
