"""What comparing a model needs beyond its draws, so that a saved model can be compared too."""

import hashlib

import numpy as np
import pandas as pd
import xarray as xr

from ..data.arrays import Array
from ..data.cohort import Cohort
from .fitted import Fit
from .held_out import exact_loo
from .pointwise import log_likelihoods


def build_criteria(cohort: Cohort, fit: Fit, idata: xr.DataTree) -> xr.Dataset:
    """For each subject, in order of first appearance:

    - `elpd_exact`: see `exact_loo`; NaN without a closed form;
    - `log_likelihood_at_mean`: at the posterior means of all parameters;
    - `rank`: its place in an order that does not depend on the order of the table's rows.
    """
    drawn = idata["posterior"].to_dataset().mean(("chain", "draw"))
    means = {str(name): value.to_numpy()[None] for name, value in drawn.items()}
    digests = _subject_digests(cohort)
    pointwise = {
        "elpd_exact": np.full(cohort.n_subjects, np.nan)
        if fit.form is None
        else exact_loo(fit.posterior, fit.form),
        "log_likelihood_at_mean": log_likelihoods(cohort, fit, means)[0],
        "rank": np.argsort(np.argsort(digests)),
    }
    return xr.Dataset(
        {name: ("subject", values) for name, values in pointwise.items()},
        attrs={"fingerprint": hashlib.sha256(np.sort(digests).tobytes()).hexdigest()},
    )


def _subject_digests(cohort: Cohort) -> Array:
    """One number for each subject's labels and features, whatever their order."""
    by_name = cohort.features[:, np.argsort(cohort.columns.features)]
    # Single precision, as logarithms differ in their last bit from machine to machine.
    rows = pd.DataFrame(np.hstack([*np.frexp(by_name)]).astype(np.float32)).assign(c=cohort.labels)
    digests = np.zeros(cohort.n_subjects, np.uint64)
    np.add.at(digests, cohort.subjects, pd.util.hash_pandas_object(rows, index=False).to_numpy())
    return digests
