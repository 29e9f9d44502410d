"""What the classification owes to each feature, and to the kernel's prior (paper, section 5)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..data.cohort import PartialCohort
from ..data.columns import Names, PerRow, select
from ..data.errors import InputError, listing
from ..data.frames import Table
from ..estimators.joint import JointClassifier
from ..models.kernels import SCALE_SPREAD, Kernel, Parameter, typical_distance
from ..models.priors import Beta, LogNormal, Prior, Uniform
from .candidates import Given, Steps, choose_method
from .cross_validation import cross_validate

MOST_FOR_ALL_SUBSETS = 6
OPTIMISTIC = "best: optimistic"


def feature_subsets(
    model: JointClassifier,
    X: Table,
    y: PerRow,
    subsets: Sequence[Names] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Cross-validated scores for subsets of the model's features, by rising log loss.

    The first row was chosen by these very scores, so its own are optimistic, as its `note` says.

    Parameters
    ----------
    model, X, y
        One `JointClassifier`, and a labelled table.
    subsets
        Names or globs for each. By default, every subset of up to six features; of more, all of
        them and all but each one.
    **options
        For `cross_validate`.
    """
    columns = _cohort(model, X, y, options).encoding
    features, m = columns.features, len(columns.features)
    if subsets is None:
        sizes = range(m, 0, -1) if m <= MOST_FOR_ALL_SUBSETS else (m, m - 1)
        subsets = [subset for size in sizes for subset in combinations(features, size)]
    chosen = {", ".join(s): s for s in (select(features, each, "a feature") for each in subsets)}
    models = {
        name: clone(model).set_params(features=subset, log=[f for f in columns.log if f in subset])
        for name, subset in chosen.items()
    }
    result = cross_validate(models, X, y, baselines=(), **options)
    table = result.scores.rename_axis("features")
    table.insert(0, "size", [len(subset) for subset in chosen.values()])
    table = table.sort_values("log_loss", kind="stable").assign(note="")
    if len(table) > 1:
        table.loc[table.index[0], "note"] = OPTIMISTIC
    table.attrs["description"] = result.description
    return table


def prior_sensitivity(
    model: JointClassifier,
    X: Table,
    y: PerRow,
    priors: Sequence[Parameter] | None = None,
    *,
    parameter: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The posterior and the cross-validated scores under other priors of a kernel's parameter.

    The first row is the model's own prior. `largest_change` in a held-out probability and
    `decisions_changed` are measured from it.

    Parameters
    ----------
    model, X, y
        One `JointClassifier`, and a labelled table.
    priors
        Pairs or distributions; by default some that lean each way.
    parameter
        By default the first that is estimated: rho, or the scale.
    **options
        For `cross_validate`.
    """
    cohort, kernel = _cohort(model, X, y, options), model.specification().kernel
    parameter = parameter or next(iter(kernel.free), None)
    if parameter is None or parameter not in kernel.free:
        raise InputError(
            f"The kernel {kernel} estimates {listing(kernel.free) or 'nothing'}, so it has no "
            f"prior{f' on {parameter!r}' if parameter else ''} to vary."
        )
    if "empirical" in (model.method, options.get("methods")):
        raise InputError("Empirical Bayes ignores the prior. Use quadrature or NUTS.")
    priors = _other_priors(kernel, parameter, cohort) if priors is None else priors
    settings: list[dict[str, Any]] = [{}, *({parameter: prior} for prior in priors)]
    kernels = [replace(kernel, **setting) for setting in settings]
    if any(parameter not in each.free for each in kernels):
        raise InputError("A prior is a pair or a distribution, such as Beta(2, 2), not a number.")
    models = {
        str(each.free[parameter] or "default"): clone(model).set_params(kernel=each)
        for each in kernels
    }
    result = cross_validate(models, X, y, baselines=(), **options)
    own, rows = result.probabilities.to_numpy(), {}
    for name, each in models.items():
        each.set_params(method=choose_method(each, cohort, "auto"))
        summary = each.fit_cohort(cohort).summary_.filter(regex=rf"^{parameter}\b", axis=0)
        held_out = result.probabilities_of(name).to_numpy()
        rows[name] = {
            **{
                f"{at} {kind}": summary.loc[at, kind]
                for at in summary.index
                for kind in ("mean", "sd")
            },
            "largest_change": np.abs(held_out - own).max(),
            "decisions_changed": (held_out.argmax(1) != own.argmax(1)).sum(),
        }
    table = pd.DataFrame.from_dict(rows, orient="index").join(result.scores).rename_axis("prior")
    table.attrs["description"] = result.description
    return table


def _cohort(model: JointClassifier, X: Table, y: PerRow, options: dict[str, Any]) -> PartialCohort:
    if not isinstance(model, JointClassifier) or options.get("kernels") is not None:
        raise InputError("This takes one JointClassifier, with one kernel.")
    if not isinstance(options.get("methods") or "", str):
        raise InputError("This takes one method.")
    if options.get("screen") or options.get("pca") or model.screen or model.pca:
        raise InputError("This takes named features, not screening or PCA.")
    X, groups, _ = Given.read(steps := Steps.of(model), X, y, options.get("groups"))
    X, labels, *_ = steps.labelled_rows(X, y, groups)
    return model.partial_cohort(X, labels, every_row=True)


def _other_priors(kernel: Kernel, parameter: str, cohort: PartialCohort) -> list[Prior]:
    """Priors that lean each way, toward the middle and toward the ends."""
    if parameter in ("rho", "nugget"):
        return [Uniform(0, 1), Beta(0.5, 0.5), Beta(5, 5), Beta(2, 8), Beta(8, 2)]
    if parameter != "scale":
        raise InputError(f"List the priors to try for {parameter!r} of {kernel} (priors=).")
    typical = float(typical_distance(cohort, by_axis=False))
    shifted = (round(math.log(typical * factor), 2) for factor in (1 / 5, 5))
    return [
        *(LogNormal(mu, SCALE_SPREAD) for mu in shifted),
        Uniform(0, float(f"{10 * typical:.2g}")),
    ]
