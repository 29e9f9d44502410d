"""The density of a new subject's features under each configuration (eq. 14), at weighted nodes.

`Student` is the closed form: `paper.log_predictive`, less the training data's evidence, for all
subsets of the targets at once. `Normal` is eq. 1 at draws of mu and Sigma, for any other prior.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from ..data.arrays import Array, Batch, log_sum_exp
from ..data.cohort import Targets
from ..models.closed_form import (
    Conditional,
    class_parameters,
    invert_triangular,
    log_multigamma,
    not_positive_definite,
    slopes_in,
)
from ..models.kernels import Kernel
from ..models.priors import Values
from ._subsets import (
    class_subsets,
    is_positive_definite,
    log_minors,
    log_minors_and_traces,
    pick,
    subset_sizes,
    subset_totals,
)
from .label_prior import PriorTerms
from .sampling.updates import SubjectPsi, Updates


@dataclass(frozen=True)
class Predictive(ABC):
    """A mixture over nodes: values of the parameters, with their posterior weights.

    Arrays are (subjects, nodes, ...). Their first axis has length 1 when one posterior serves all
    subjects; in cross-validation each subject has its own.
    """

    log_weights: Array
    kernel: Kernel
    values: Values  # the kernel's free parameters, each (nodes, ...)
    mean: Array  # (subjects, nodes, classes, features)
    n_slopes: int = field(default=0, kw_only=True)

    @property
    def n_nodes(self) -> int:
        return int(self.log_weights.shape[1])

    @abstractmethod
    def log_densities(self, targets: Targets, batch: Batch) -> Array:
        """(configurations, nodes, subjects), for every configuration in counting order."""

    @abstractmethod
    def updates(self, targets: Targets, rows: Array, terms: PriorTerms) -> Updates:
        """The same density for one subject, in a form that can change one target at a time."""

    def cells_each(self, n: int) -> int:
        """The memory that `log_densities` takes for each node and subject, beyond its result."""
        return int(max(2 << n, 2 * n * self.mean.shape[-1]))

    def is_quick_to_enumerate(self, n: int, effort: float) -> bool:
        """Whether that takes no longer than sampling a subject of n targets would."""
        return True

    def check_sizes(self, targets: Targets, among: Array) -> None:
        self.kernel.check_sizes(targets, among)

    def psi_of(self, targets: Targets, rows: Array) -> SubjectPsi:
        return SubjectPsi(self.kernel, self.values, self.log_weights[0], targets, rows)

    def take(
        self, subjects: Array | slice = slice(None), nodes: Array | slice = slice(None)
    ) -> Self:
        """For some of the subjects, at some of the nodes."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        parts: dict[str, Any] = {
            name: (array if len(array) == 1 else array[subjects])[:, nodes]
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        values = {name: value[nodes] for name, value in self.values.items()}
        return replace(self, values=values, **parts)

    def normalised(self) -> Self:
        """With weights that sum to 1."""
        return replace(self, log_weights=self.log_weights - log_sum_exp(self.log_weights)[:, None])

    @property
    def rho(self) -> Array:
        """The correlation under an exchangeable kernel, as (classes or 1, nodes, 1)."""
        return self.kernel.class_correlations(self.values, self.n_nodes).T[..., None]


@dataclass(frozen=True)
class Separable(Predictive):
    """Classes are independent, so a configuration's density is a product over classes.

    As in `Conditional`, any covariates stand before the features, in the mean and the whitener.
    Whitening a target's `values` then leaves, after the covariates, its residuals from the slopes.
    """

    # The inverse Cholesky factor of L, or of Sigma: (subjects, nodes, classes, features, features)
    whitener: Array

    @abstractmethod
    def by_subset(self, values: Array, psi: Array | None) -> Array:
        """log f_c(S) as (2^n, classes, nodes, subjects); without `psi`, the kernel is compound."""

    @abstractmethod
    def as_student(self) -> Student:
        """The form in which targets can be updated one at a time."""

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Up to `count` draws of all the parameters, in a random order."""

    @property
    def n_features(self) -> int:
        return int(self.mean.shape[-1] - self.n_slopes)

    def regression(self) -> tuple[Array, Array, Array]:
        """mu, the slopes and the root of L or Sigma, each (subjects, nodes, classes, ...)."""
        q = self.n_slopes
        root = invert_triangular(self.whitener[..., q:, q:])
        slopes = -(root @ self.whitener[..., q:, :q]).mT
        return self.mean[..., q:] - (self.mean[..., None, :q] @ slopes)[..., 0, :], slopes, root

    def log_densities(self, targets: Targets, batch: Batch) -> Array:
        batch = Batch(batch.groups, batch.rows[:, ::-1])  # as `class_subsets` numbers them
        values = targets.values[batch.rows]
        if self.kernel.exchangeable:
            by_subset = self.by_subset(values, None)
        else:
            psi, valid = self.correlations(targets, batch)
            by_subset = self.by_subset(values, psi)
            by_subset[:, :, ~np.broadcast_to(valid, by_subset.shape[2:])] = -np.inf
        subsets = class_subsets(values.shape[1], by_subset.shape[1])
        total = pick(by_subset[:, 0], subsets[0], like=by_subset)
        for c in range(1, len(subsets)):
            total += pick(by_subset[:, c], subsets[c], like=by_subset)
        return np.asarray(total)

    def updates(self, targets: Targets, rows: Array, terms: PriorTerms) -> Updates:
        from .sampling.conjugate import ConjugateUpdates  # numba is slow to import
        from .sampling.gibbs import Model

        nodes, psi = self.as_student(), self.psi_of(targets, rows)
        model = Model.of(
            mean=nodes.mean[0],
            whitener=nodes.whitener[0],
            weight=nodes.weight[0],
            dof=nodes.dof[0, 0],
            best=int(psi.log_weights.argmax()),
            values=targets.values[rows],
            n_slopes=self.n_slopes,
            by_count=terms.by_count,
        )
        return ConjugateUpdates(model, psi, terms, targets.coords[rows])

    def whitened(self, values: Array) -> Array:
        """From (subjects, n, values) to residuals (n, classes, nodes, values, subjects)."""
        if len(self.mean) > 1:
            residuals = values.mT[:, None, None] - self.mean[..., None]
            return np.ascontiguousarray((self.whitener @ residuals).transpose(4, 2, 1, 3, 0))
        # One product for all nodes, taken from a point nearby so that an offset costs no digits.
        origin = self.mean[0, 0, 0]
        mean, whitener = self.mean[0].swapaxes(0, 1), self.whitener[0].swapaxes(0, 1)
        shift = whitener @ (origin - mean)[..., None]
        affine = np.concatenate([whitener, shift], axis=-1).reshape(-1, len(origin) + 1)
        columns = np.ones((values.shape[1], len(origin) + 1, len(values)))
        columns[:, :-1] = (values - origin).transpose(1, 2, 0)
        return np.asarray(affine @ columns).reshape(-1, *mean.shape, len(values))

    def correlations(self, targets: Targets, batch: Batch) -> tuple[Array, Array]:
        """Psi as (n, n, classes or 1, nodes, subjects), and where it is positive definite."""
        kernel, n = self.kernel, batch.rows.shape[1]
        coords = targets.coords[batch.rows.T]
        later, earlier = np.tril_indices(n, -1)
        values = {
            name: (value.swapaxes(0, 1) if kernel.per_class else value[None])[:, :, None]
            for name, value in self.values.items()
        }
        gaps = kernel.gaps(coords[later] - coords[earlier])[:, None, None]
        pairs = kernel.between(gaps, values, np)
        psi = np.ones((n, n, *pairs.shape[1:]))
        psi[later, earlier] = psi[earlier, later] = pairs
        valid = np.asarray(is_positive_definite(psi).all(0))
        # Far in a tail, such a node only loses its weight.
        if (lost := (np.exp(self.log_weights.T) * ~valid).sum(0)).max() > 1e-3:
            raise not_positive_definite(targets.subject_ids[batch.groups[lost.argmax()]], kernel)
        return np.where(valid, psi, np.eye(n)[..., None, None, None]), valid

    def compound(self, n: int) -> Array:
        """Psi under an exchangeable kernel, in the same shape."""
        return np.where(np.eye(n)[..., None, None, None], 1.0, self.rho)

    @property
    def log_det_whitener(self) -> Array:
        """(classes, nodes, subjects)"""
        diagonal = np.diagonal(self.whitener, axis1=-2, axis2=-1)
        return np.asarray(np.log(diagonal[..., self.n_slopes :]).sum(-1).T)


@dataclass(frozen=True)
class Student(Separable):
    """With mu and Sigma integrated out (eq. 14), a class's targets are a matrix t.

    R, L and v are `Conditional`'s weight, L and dof, and E is the features less its mean. With
    A = Psi + 11'/R and B = A + E L^-1 E', the subset S of s targets has

    log f(S) = lgamma_m((v+s)/2) - lgamma_m(v/2) - s/2 log|pi L|
               + (v+s-m)/2 log|A_S| - (v+s)/2 log|B_S|.

    With covariates X, about their weighted mean and with the weighted scatter W in training, E is
    the residuals from the slopes, and A gains X W^-1 X' for the slopes' uncertainty.
    """

    weight: Array  # R: (subjects, nodes, classes)
    dof: Array  # v: likewise

    @staticmethod
    def of(
        kernel: Kernel, values: Values, log_weights: Array, given: Conditional, n_slopes: int = 0
    ) -> Student:
        if log_weights.ndim == 1:
            log_weights, given = log_weights[None], Conditional(*(part[None] for part in given))
        arrays = given.mean, invert_triangular(given.root), given.weight, given.dof
        return Student(log_weights, kernel, values, *arrays, n_slopes=n_slopes)

    def as_student(self) -> Student:
        return self

    def draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        chosen = rng.choice(self.n_nodes, count, p=np.exp(self.log_weights[0]))
        return {name: v[chosen] for name, v in self.values.items()} | self.draw_at(chosen, rng)

    def draw_at(self, nodes: Array, rng: np.random.Generator) -> dict[str, Array]:
        """One draw of mu, Sigma and any slopes at each of these nodes."""
        some = self.take(nodes=nodes)
        root = invert_triangular(some.whitener[0])
        return Conditional(some.weight[0], some.mean[0], root, some.dof[0]).draw(rng, self.n_slopes)

    def size_terms(self, n: int) -> Array:
        """What depends on a subset's size alone, as (n + 1, classes, nodes, subjects)."""
        m, s, v = self.n_features, np.arange(n + 1)[:, None, None, None], self.dof[:, :1].T
        gammas = log_multigamma((v + s) / 2, m)
        return np.asarray(gammas - gammas[0] + s * (self.log_det_whitener - m / 2 * np.log(np.pi)))

    def by_subset(self, values: Array, psi: Array | None) -> Array:
        n, m, q, white = values.shape[1], self.n_features, self.n_slopes, self.whitened(values)
        sizes = subset_sizes(n)
        s, v = np.arange(n + 1)[:, None, None, None], self.dof[:, :1].T
        a = (self.compound(n) if psi is None else psi) + 1 / self.weight.T
        by_size = self.size_terms(n)
        if q:
            a = a + _gram(white[:, :, :, :q])
        if follows_size := psi is None and not q:  # then |A_S| too depends on the size alone
            along_mean = 1 - self.rho + s * (self.rho + 1 / self.weight.T)
            by_size += (v + s - m) / 2 * ((s - 1) * np.log1p(-self.rho) + np.log(along_mean))
        densities = log_minors(_gram(white[:, :, :, q:]) + a)
        densities *= pick(-(v + s) / 2, sizes, like=densities)
        densities += pick(by_size, sizes, like=densities)
        if not follows_size:
            densities += pick((v + s - m) / 2, sizes, like=densities) * log_minors(a)
        return densities


@dataclass(frozen=True)
class Normal(Separable):
    """At draws of mu and Sigma: the matrix normal density of eq. 1."""

    @staticmethod
    def of(kernel: Kernel, draws: Values) -> Normal:
        """With equal weights on draws of the variables, by their names in `idata_`."""
        mu, slopes = draws["mu"], slopes_in(draws)
        (count, n_classes, m), q = mu.shape, slopes.shape[-2]
        whitener = np.zeros((count, n_classes, q + m, q + m))
        whitener[..., q:, q:] = invert_triangular(np.linalg.cholesky(draws["Sigma"]))
        whitener[..., q:, :q] = -whitener[..., q:, q:] @ slopes.mT
        # A covariate's unit is free here: let it be what moves a mean by a standard deviation.
        whitener[..., range(q), range(q)] = np.abs(whitener[..., :q]).max((0, 1, 2)).clip(1e-100)
        mean = np.concatenate([np.zeros((count, n_classes, q)), mu], axis=-1)
        values, log_weights = (
            {k: draws[k] for k in kernel.free},
            np.full((1, count), -np.log(count)),
        )
        return Normal(log_weights, kernel, values, mean[None], whitener[None], n_slopes=q)

    def as_student(self) -> Student:
        """A normal is what the closed form becomes after very many training targets."""
        many = np.full(self.mean.shape[:-1], 1e8)
        arrays = self.mean, self.whitener / 1e4, many, many
        return Student(self.log_weights, self.kernel, self.values, *arrays, n_slopes=self.n_slopes)

    def draws(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return self.take(nodes=rng.permutation(self.n_nodes)[:count]).parameters()

    def parameters(self) -> dict[str, Array]:
        """The reverse of `of`."""
        mu, slopes, root = (each[0] for each in self.regression())
        return {**self.values, **class_parameters(mu, root @ root.mT, slopes)}

    def by_subset(self, values: Array, psi: Array | None) -> Array:
        n, m = values.shape[1], self.n_features
        gram = _gram(self.whitened(values)[:, :, :, self.n_slopes :])
        sizes, each = subset_sizes(n), self.log_det_whitener - m / 2 * np.log(2 * np.pi)
        if psi is not None:
            log_det, squares = log_minors_and_traces(psi, gram)
            return np.asarray(sizes[:, None, None, None] * each - (m * log_det + squares) / 2)
        # Psi^-1 is (I - share 11') / (1 - rho).
        s, rho, (traces, below) = (
            np.arange(n + 1)[:, None, None, None],
            self.rho,
            subset_totals(gram),
        )
        share = rho / (along_mean := 1 + (s - 1) * rho)
        by_size = s * each - m / 2 * ((s - 1) * np.log1p(-rho) + np.log(along_mean))
        traces *= ((share - 1) / (1 - rho) / 2)[sizes]
        traces += np.multiply(below, (share / (1 - rho))[sizes], out=below)
        return np.asarray(traces + by_size[sizes])


def _gram(white: Array) -> Array:
    """The lower triangle of E L^-1 E' or the like, as (n, n, classes, nodes, subjects)."""
    gram = np.zeros((len(white), *white.shape[:3], white.shape[-1]))
    for j, row in enumerate(white):
        np.einsum("icjfs,cjfs->icjs", white[j:], row, out=gram[j:, j])
    return gram
