"""How well models explain the features, given the labels: leave-one-subject-out and DIC."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..data.errors import InputError, listing, warn
from ..estimators.criteria import FEWEST_FOR_PSIS
from ..estimators.joint import JointClassifier


def compare(models: Mapping[str, JointClassifier]) -> pd.DataFrame:
    """Rank models that were fitted to the same rows and features, best first.

    The unit is the subject. The columns are:

    - `elpd_exact`: leave-one-subject-out from the closed form (the paper's LMPL), NaN without one;
    - `elpd_psis`, `p_psis`: the same by ArviZ's PSIS, and its effective number of parameters;
    - `elpd_se`, `elpd_diff`, `elpd_diff_se`: of `elpd_exact` if every model has it, else of
      `elpd_psis`. That one ranks the models, and is named in `attrs["ranked_by"]`;
    - `max_k`, `high_k`: the largest Pareto k, and the number of subjects that PSIS cannot serve;
    - `dic`, `p_dic`, `dic_diff`, `dic_diff_se`: lower is better. The focus is mu, Sigma and the
      kernel's parameters, and the plug-in their posterior means, however they were sampled.
    """
    return rank(compare_by_subject(models))


def compare_by_subject(models: Mapping[str, JointClassifier]) -> pd.DataFrame:
    """Each subject's terms of `compare`, with its `pareto_k`, indexed by model and subject.

    A saved model has no subject ids; if all are saved, subjects are numbered from 0 in the order
    of the first model's table. Its terms are rounded to 0.01, and their totals are exact.
    """
    _check(models)
    tables = {name: _pointwise(model) for name, model in models.items()}
    # A fingerprint is shared only by the same subjects, so their ranks pair them up.
    named = (t for t in tables.values() if not t["subject"].equals(pd.Series(t.index)))
    ids = next(named, next(iter(tables.values()))).set_index("rank")["subject"]
    aligned = {
        name: table.drop(columns="subject").set_index("rank").loc[ids.index].set_axis(ids)
        for name, table in tables.items()
    }
    return pd.concat(aligned, names=["model", "subject"])


def rank(by_subject: pd.DataFrame) -> pd.DataFrame:
    """The table of `compare`, from that of `compare_by_subject`."""
    names = by_subject.index.unique("model")

    def terms(column: str) -> pd.DataFrame:
        return pd.DataFrame(by_subject[column].to_numpy().reshape(len(names), -1), names)

    criterion = "elpd_exact" if by_subject["elpd_exact"].notna().all() else "elpd_psis"
    elpd, dic = terms(criterion), terms("dic")
    if elpd.isna().any(axis=None):
        raise InputError(f"Comparing these models needs at least {FEWEST_FOR_PSIS} draws of each.")
    elpd_gaps = elpd - elpd.iloc[int(_total(elpd).argmax())]
    dic_gaps = dic - dic.iloc[int(_total(dic).argmin())]
    table = pd.DataFrame(
        {
            "elpd_exact": _total(terms("elpd_exact")),
            "elpd_se": _standard_error(elpd),
            "elpd_diff": _total(elpd_gaps),
            "elpd_diff_se": _standard_error(elpd_gaps),
            "elpd_psis": _total(terms("elpd_psis")),
            "p_psis": _total(terms("p_psis")),
            "max_k": terms("pareto_k").max(axis=1),
            "high_k": _total(terms("high_k")),
            "dic": _total(dic),
            "p_dic": _total(terms("p_dic")),
            "dic_diff": _total(dic_gaps),
            "dic_diff_se": _standard_error(dic_gaps),
        }
    ).sort_values("elpd_diff", ascending=False, kind="stable")
    if criterion == "elpd_psis" and len(unsure := table.index[table["high_k"] > 0]):
        warn(
            f"The ranking rests on PSIS, which is unreliable for some subjects of "
            f"{listing(unsure)} (high Pareto k). Take more draws, or cross-validate."
        )
    table.attrs["ranked_by"] = criterion
    return table


def _total(terms: pd.DataFrame) -> pd.Series[float]:
    return terms.sum(axis=1, skipna=False)


def _standard_error(terms: pd.DataFrame) -> pd.Series[float]:
    """Of the total."""
    return terms.std(axis=1) * float(np.sqrt(terms.shape[1]))


def _pointwise(model: JointClassifier) -> pd.DataFrame:
    table = model.record_.criteria.to_dataframe().reset_index(drop=True)
    return table.assign(subject=model.record_.subject_ids)


def _check(models: Mapping[str, JointClassifier]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in compare({'compound': a, 'other': b}).")
    first = next(iter(models))
    for name, model in models.items():
        if not isinstance(model, JointClassifier):
            raise InputError(
                f"{name!r} is not a JointClassifier, so it has no one likelihood. "
                "Cross-validate it (cross_validate, cotarget cv), or state a model when you fit "
                "(--kernel compound)."
            )
        if hasattr(model, "trained_") and model.trained_.n_unlabelled:
            raise InputError(
                f"{name!r} was fitted with blank labels, and this scores features given their "
                "labels. Cross-validate it (cross_validate, cotarget cv)."
            )
        if not hasattr(model, "trained_"):
            raise InputError(f"{name!r} has not been fitted. Call its fit first.")
        if model.method != "nuts" and not model.specification().is_separable:
            raise InputError(
                f"{name!r} has only an estimate of its effects or tails, and these criteria need a "
                "posterior. Fit it by NUTS (method 'nuts'), or cross-validate it."
            )
        if difference := _difference(models[first], model):
            raise InputError(
                f"{first!r} and {name!r} were fitted to different {difference}, so their "
                "densities cannot be compared. Fit both to the same, or cross-validate them."
            )
    plugged_in = [
        n for n, m in models.items() if m.method == "empirical" and m.specification().kernel.free
    ]
    if plugged_in and len(models) > 1:
        warn(
            "Empirical Bayes estimates the kernel from every subject, the left-out one too, "
            f"which flatters {listing(plugged_in)}. Compare fits by quadrature or NUTS."
        )


def _difference(a: JointClassifier, b: JointClassifier) -> str | None:
    ours, theirs = a.trained_.encoding, b.trained_.encoding
    if features := set(ours.features) ^ set(theirs.features):
        return f"features (only one has {listing(sorted(features))})"
    if logged := set(ours.log) ^ set(theirs.log):
        return f"transforms (only one takes the logarithm of {listing(sorted(logged))})"
    if a.record_.criteria.attrs["fingerprint"] != b.record_.criteria.attrs["fingerprint"]:
        return "rows (their values, labels or subjects differ)"
    return None
