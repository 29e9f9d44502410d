"""Each subject left out, all at once: a fold's sums are the cohort's less one subject's."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from ..data.arrays import Array, chunks, log_sum_exp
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
            sound &= (cohort.class_counts - cohort.block_sizes > cohort.n_features).all(1)
        # A subject's leverages sum to more than the share of variance that it takes away.
        scatter = cohort.class_covariances * (cohort.class_counts - 1)[:, None, None]
        whitener = np.linalg.inv(np.linalg.cholesky(scatter + 1e-9 * form.omega).mT).mT
        leverage = 1 / cohort.class_counts[cohort.labels]
        for c, of_class in enumerate(whitener):
            own = cohort.labels == c
            leverage[own] += ((cohort.centred[own] @ of_class.T) ** 2).sum(1)
        in_doubt = np.flatnonzero(sound & (np.bincount(cohort.subjects, leverage) > 0.9))
        for run in chunks(len(in_doubt), cells_each=scatter.size):
            left = (
                whitener
                @ (self.covariances(in_doubt[run]) * self.counts(in_doubt[run])[..., None, None])
                @ whitener.mT
            )
            sound[in_doubt[run]] = np.linalg.eigvalsh(left).min((1, 2, 3)) > LEAST_VARIANCE_LEFT
        return sound

    def whole_sums(self, nodes: Predictive) -> Sums:
        return self.form.blocks.at(nodes.values, nodes.n_nodes)

    def sums(self, whole: Sums, nodes: Predictive, subjects: Array) -> Sums:
        part, kernel = self.cohort.take_subjects(subjects, keep_centre=True), self.form.kernel
        own = blocks_of(part, kernel, by_subject=True).at(nodes.values, nodes.n_nodes)
        return Sums(*(total - mine.swapaxes(0, 1) for total, mine in zip(whole, own, strict=True)))

    def counts(self, subjects: Array) -> Array:
        return np.asarray(self.cohort.class_counts - self.cohort.block_sizes[subjects])[:, None]

    def covariances(self, subjects: Array) -> Array:
        """Each fold's sample covariances, as of one node."""
        if self.cohort.n_subjects * self.form.omega.size <= 1 << 20:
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
        return weighted_covariance(gram, self.counts(subjects))

    def omega(self, sums: Sums, subjects: Array) -> Array:
        if self.form.prior.omega is not None:
            return self.form.omega
        if self.form.empirical:
            return self.form.delta * weighted_covariance(sums.gram, self.counts(subjects))
        return self.form.delta * self.covariances(subjects)

    def log_evidence(self, sums: Sums, omega: Array, counts: Array) -> Array:
        """Without the terms that depend on Omega alone."""
        m = self.cohort.n_features
        prior = self.form.prior.sums(omega, counts, self.cohort.class_means)
        terms = log_evidence(sums, prior, m, np, log_determinant)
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
        return self.folds.form.omega.size * len(self.members[number])

    def level(self, number: int, subjects: Array | None = None) -> Predictive:
        assert subjects is not None
        count = self.folds.cohort.n_subjects
        if not self.folds.sound.all() or count * self.cells_per_subject(number) > 1 << 16:
            return self._refit(number, subjects)
        # For a small cohort, each call would cost more than its arithmetic.
        if number not in self._small:
            self._small[number] = self._refit(number, np.arange(count))
        return self._small[number].take(subjects)

    def _refit(self, number: int, subjects: Array) -> Predictive:
        folds, form, nodes = self.folds, self.folds.form, super().level(number)
        whole, counts = folds.whole_sums(nodes), folds.counts(subjects)
        sums, centre = folds.sums(whole, nodes, subjects), form.cohort.class_means
        omega = folds.omega(sums, subjects)
        log_weights = np.zeros((len(subjects), 1)) + nodes.log_weights
        if nodes.n_nodes > 1:
            log_weights += folds.log_evidence(sums, omega, counts)
            log_weights -= folds.log_evidence(whole, form.omega, form.cohort.class_counts)
            log_weights += folds.log_prior_ratio(nodes.values, subjects)
        given = Conditional.of(sums, form.prior.sums(omega, counts, centre), centre)
        return Student.of(form.kernel, nodes.values, log_weights, given).normalised()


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
    subject without which the posterior would be improper.
    """
    folds, cohort, posterior = FoldSums(form), form.cohort, posterior.without_draws(form)
    proper = (cohort.class_counts - cohort.block_sizes > (form.delta == 0)).all(1)
    result, pending = np.full(cohort.n_subjects, np.nan), np.flatnonzero(proper)
    for number in range(len(posterior.members)):
        nodes, previous = posterior.level(number), result[pending]
        whole = folds.whole_sums(nodes)
        omega = form.omega_at(whole)
        log_weights = nodes.log_weights - folds.log_evidence(whole, omega, cohort.class_counts)
        for run in chunks(len(pending), cells_each=nodes.n_nodes * form.omega.size):
            subjects = pending[run]
            rest = folds.log_evidence(
                folds.sums(whole, nodes, subjects), omega, folds.counts(subjects)
            )
            result[subjects] = -log_sum_exp(log_weights + rest)
        pending = pending[~(np.abs(result[pending] - previous) < posterior.tolerance / 5)]
        if not len(pending):
            break
    return result
