"""The posterior of a model's few shared parameters as a small table, with a row for each."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort, coordinates
from ..models.closed_form import ClosedForm
from ..models.kernels import Kernel
from ..models.priors import Values
from .diagnostics import check_draws
from .draws import Draws
from .rules import Rule

COLUMNS = ["mean", "sd", "5%", "95%", "ess", "r_hat"]
LEVELS = [0.05, 0.95]


def of_rule(form: ClosedForm, rule: Rule, drawn: Array) -> pd.DataFrame:
    """Exact moments, and the quantiles of points `drawn` from the rule."""
    nodes = form.parameters.constrain(rule.points)
    mean = rule.weights @ nodes
    sd = np.sqrt(rule.weights @ (nodes - mean) ** 2)
    interval = np.quantile(form.parameters.constrain(drawn), LEVELS, axis=0)
    return _table(form.cohort, form.kernel, [mean, sd, *interval])


def of_draws(
    draws: Draws, cohort: Cohort, kernel: Kernel, also: Sequence[str] = ()
) -> pd.DataFrame:
    """With the sampler's diagnostics, and a warning if they are poor. `also` names scalars."""
    measured, names = check_draws(draws), [*kernel.free, *also]
    if not names:
        return _table(cohort, kernel, [])
    x = np.column_stack([draws.flat[name].reshape(draws.count, -1) for name in names])
    ess, r_hat = np.column_stack([np.reshape(measured[name], (2, -1)) for name in names])
    columns = [x.mean(0), x.std(0, ddof=1), *np.quantile(x, LEVELS, axis=0), ess, r_hat]
    return _table(cohort, kernel, columns, also)


def of_estimates(values: Values, cohort: Cohort, kernel: Kernel) -> pd.DataFrame:
    """`values` holds the kernel's free parameters, then any scalars."""
    column = np.concatenate([np.empty(0), *map(np.ravel, values.values())])
    return _table(cohort, kernel, [column], list(values)[len(kernel.free) :])


def _table(
    cohort: Cohort, kernel: Kernel, columns: list[Array], also: Sequence[str] = ()
) -> pd.DataFrame:
    coords = coordinates(cohort)
    names = [
        f"{name}[{', '.join(map(str, where))}]" if where else name
        for name in kernel.free
        for where in product(*(coords[dim] for dim in kernel.dims(name)))
    ]
    index = pd.Index([*names, *also], name="parameter")
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=False)), index)
