"""The posterior of a kernel's parameters as a small table, with a row for each."""

from itertools import product

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.cohort import Cohort
from ..models.closed_form import ClosedForm
from ..models.dimensions import coordinates
from ..models.kernels import Kernel
from .diagnostics import check_draws
from .draws import Draws
from .rules import Rule

COLUMNS = ["mean", "sd", "5%", "95%", "ess", "r_hat"]
LEVELS = [0.05, 0.95]


def of_point(form: ClosedForm, point: Array) -> pd.DataFrame:
    return _table(form.cohort, form.kernel, [form.parameters.constrain(point)])


def of_rule(form: ClosedForm, rule: Rule, drawn: Array) -> pd.DataFrame:
    """Exact moments, and the quantiles of points `drawn` from the rule."""
    nodes = form.parameters.constrain(rule.points)
    mean = rule.weights @ nodes
    sd = np.sqrt(rule.weights @ (nodes - mean) ** 2)
    interval = np.quantile(form.parameters.constrain(drawn), LEVELS, axis=0)
    return _table(form.cohort, form.kernel, [mean, sd, *interval])


def of_draws(draws: Draws, cohort: Cohort, kernel: Kernel) -> pd.DataFrame:
    """With the sampler's diagnostics, and a warning if they are poor."""
    measured = check_draws(draws)
    if not kernel.free:
        return _table(cohort, kernel, [])
    x = np.column_stack([draws.flat[name].reshape(draws.count, -1) for name in kernel.free])
    ess, r_hat = np.column_stack([np.reshape(measured[name], (2, -1)) for name in kernel.free])
    columns = [x.mean(0), x.std(0, ddof=1), *np.quantile(x, LEVELS, axis=0), ess, r_hat]
    return _table(cohort, kernel, columns)


def _table(cohort: Cohort, kernel: Kernel, columns: list[Array]) -> pd.DataFrame:
    coords = coordinates(cohort)
    names = [
        f"{name}[{', '.join(map(str, where))}]" if where else name
        for name in kernel.free
        for where in product(*(coords[dim] for dim in kernel.dims(name)))
    ]
    index = pd.Index(names, name="parameter")
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=False)), index)
