"""A prior with no closed form, for the full model; also the pattern for one of your own."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Tensor
from ..data.checks import check_covariances
from ..data.cohort import Cohort


@dataclass(frozen=True)
class LKJ:
    """LKJ(eta) correlations between features, with weak priors on their means and spreads.

    In units of each class's sample mean and standard deviation, mu is N(0, 10^2) and the standard
    deviations are log-normal(0, 1).
    """

    eta: float = 2.0

    def __call__(self, cohort: Cohort) -> tuple[Tensor, Tensor]:
        import pymc as pm
        import pytensor.tensor as pt

        check_covariances(cohort)
        n_classes, m = cohort.class_means.shape
        centre = pm.Data("mu_centre", cohort.class_means)
        unit = pm.Data("unit", np.sqrt(np.diagonal(cohort.class_covariances, axis1=1, axis2=2)))
        mu = centre + unit * pm.Normal("mu_shift", sigma=10, shape=(n_classes, m))

        def factor(c: int) -> Tensor:
            name = f"cholesky_{c}"
            if m == 1:
                return pm.LogNormal(name, shape=(1, 1))
            spread = pm.LogNormal.dist(shape=m)
            packed = pm.LKJCholeskyCov(name, n=m, eta=self.eta, sd_dist=spread, compute_corr=False)
            return pm.math.expand_packed_triangular(m, packed)

        root = unit[:, :, None] * pt.stack([factor(c) for c in range(n_classes)])
        return mu, root @ root.mT
