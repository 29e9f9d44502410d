"""One sheet for each subject: its targets, their probabilities and why, and what to verify next."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from cotarget.data.columns import PerRow, either, find, is_unmeasured, per_row, positive_classes
from cotarget.data.errors import InputError, warn
from cotarget.data.frames import as_pandas
from cotarget.inference.decisions import LossSpec
from cotarget.inference.explanation import KNOWN_LABELS, OTHER_TARGETS, PRIOR
from cotarget.inference.prediction import JointPrediction

from .pages import Page, render

MOST_PAGES = 2000
MOST_TARGETS = 10  # that fit on a sheet
MOST_REASONS = 3
LEAST_FACTOR = 1.1  # on the odds, of a reason worth giving
LONGEST = 36  # letters of a name


class Reason(NamedTuple):
    what: str
    raises: bool
    factor: str  # on the odds


class Target(NamedTuple):
    name: str
    probability: float
    ends: tuple[float, float] | None
    decision: str
    reasons: list[Reason]
    is_verified: bool
    is_far: bool
    is_next: bool


@dataclass(frozen=True, repr=False)
class SubjectPage(Page):
    subject: str
    file_name: str  # safe on any system, and no other subject's
    values: dict[str, Any]

    def __repr__(self) -> str:
        return f"<SubjectPage of {self.subject!r}>"

    @cached_property
    def html(self) -> str:
        return render(
            "subject.html", subject=_short(self.subject, 60), percent=percent, **self.values
        )


def subject_pages(
    joint: JointPrediction,
    X: pd.DataFrame,
    positive: object,
    *,
    alpha: float | None = None,
    loss: LossSpec = None,
    miss_all: float = 0.0,
    decision: PerRow | None = None,
    names: PerRow | None = None,
    level: float = 0.9,
    source: str = "",
) -> dict[Hashable, SubjectPage]:
    """A page for each subject, by its id. Each has `save(path)` and a `file_name`.

    Parameters
    ----------
    joint, X
        The result of `predict_joint`, and the table that it was given.
    positive, alpha, loss, miss_all
        The class or classes to detect, and the costs, as for `decide`.
    decision
        A class for every row; by default, that of `decide`.
    names
        A column that says which target each is; by default they go by their rows.
    level
        Of the intervals. A saved stack has them only after `set_training`.
    source
        Where the model and the table came from, for the foot of the page.
    """
    is_positive = positive_classes(joint.classes, positive, "A page")
    X = as_pandas(X, joint.subjects)
    if not (isinstance(X, pd.DataFrame) and X.index.equals(joint.probabilities.index)):
        raise InputError("X must be the table that was predicted.")
    if (count := len(joint.exact)) > MOST_PAGES:
        raise InputError(f"These are {count} subjects, and the limit of pages is {MOST_PAGES}.")
    if not 0 < level < 1:
        raise InputError(f"level must lie strictly between 0 and 1, not {level!r}.")
    costs: dict[str, Any] = {
        "alpha": alpha,
        "positive": positive,
        "loss": loss,
        "miss_all": miss_all,
    }
    try:
        intervals = joint.interval(level, positive)
    except InputError as error:
        warn(f"The pages have no intervals. {error}")
        intervals = pd.DataFrame(np.nan, X.index, ["lower", "upper"])
    titles = pd.Series([f"row {row}" for row in X.index], X.index)
    if names is not None:
        titles = (
            (given := per_row(X, names, "names")).astype(str).mask(is_unmeasured(given), titles)
        )
    decided = joint.decide(**costs)
    columns: dict[str, Any] = {
        "name": titles,
        "p": (joint.probabilities @ is_positive).clip(upper=1),
        "lower": intervals["lower"],
        "upper": intervals["upper"],
        "decision": decided if decision is None else per_row(X, decision, "decisions"),
        "worth": joint.value_of_verifying(**costs),
        "far": joint.far,
        "error": joint.error,
    }
    rows = pd.DataFrame({name: each.to_numpy() for name, each in columns.items()})
    parts = joint.explain(None, positive).reset_index(drop=True)
    rows["verified"] = np.isinf(parts[KNOWN_LABELS])
    values, counts = _values(X, parts.columns), joint.count_distribution(positive)
    whole = {"any_positive": joint.any_positive(positive), "count": joint.sizes}
    whole["expected"] = counts @ np.arange(counts.shape[1])
    shared = {
        "positive": _short(either(joint.classes[is_positive]), 70),
        "source": _short(source, 120),
    }
    shared |= {"interval": str(intervals.columns.name or ""), "rule": _rule(alpha, loss, miss_all)}
    if not decided.equals(columns["decision"]):
        shared["rule"] = "The decisions are not those of the least expected cost."
    ids, pages = joint.subjects.to_numpy()[is_target := joint.is_target.to_numpy()], {}
    spellings = Counter(str(each).casefold() for each in joint.exact.index)
    for subject, own in rows[is_target].groupby(ids, sort=False):
        about = _about(own, parts, values) | {k: each[subject] for k, each in whole.items()}
        file_name = _file_name(str(subject), spellings[str(subject).casefold()] > 1)
        pages[subject] = SubjectPage(str(subject), file_name, shared | about)
    return pages


def percent(p: float) -> str:
    """Nothing that is in doubt is rounded to a certainty."""
    return "<1%" if p < 0.005 else ">99%" if p > 0.995 else f"{p:.0%}"


def _about(rows: pd.DataFrame, parts: pd.DataFrame, values: pd.DataFrame) -> dict[str, Any]:
    """Of one subject. Of too many targets, it shows the next to verify and the most suspicious."""
    rows, unverified = (
        rows.sort_values("p", ascending=False, kind="stable"),
        rows[~rows["verified"]],
    )
    best = unverified["worth"].idxmax() if (unverified["worth"] > 0).any() else None
    is_shown = (rows.index != best).cumsum() <= MOST_TARGETS - (best is not None)
    is_shown |= rows.index == best
    targets = [
        Target(
            _short(row["name"]),
            row["p"],
            None if np.isnan(row["lower"]) else (row["lower"], row["upper"]),
            "undecided" if pd.isna(row["decision"]) else _short(row["decision"]),
            _reasons(parts.loc[[number]].iloc[0], values.loc[[number]].iloc[0]),
            row["verified"],
            row["far"],
            number == best,
        )
        for number, row in zip(rows.index[is_shown], rows[is_shown].to_dict("records"), strict=True)
    ]
    priors = expit(parts.loc[rows.index, PRIOR])
    return {
        "targets": targets,
        "n_own": len(rows),  # under `earlier_only`, the sheets of earlier times have the others
        "rest": rows.loc[~is_shown, "p"].tolist(),
        "next": next((each for each in targets if each.is_next), None),
        "prior": " to ".join(dict.fromkeys(map(percent, (priors.min(), priors.max())))),
        "error": rows["error"].max(),
        "n_far": int(rows["far"].sum()),
        "is_proven": bool((rows["verified"] & (rows["p"] > 0.5)).any()),
        "n_verified": int(rows["verified"].sum()),
    }


def _reasons(parts: pd.Series[float], values: pd.Series[str]) -> list[Reason]:
    """The largest, and then all else as one."""
    parts = parts.drop(PRIOR).sort_values(key=np.abs, ascending=False, kind="stable")
    main = parts[parts.abs() >= np.log(LEAST_FACTOR)].head(MOST_REASONS)
    said = {OTHER_TARGETS: "the other targets", KNOWN_LABELS: "the verified targets"}
    named = [said.get(name) or f"{_short(name, 26)}{values.get(name, '')}" for name in main.index]
    found = []
    for what, part in zip(
        [*named, "all else"], [*main, parts.iloc[len(main) :].sum()], strict=True
    ):
        if (size := np.exp(min(abs(part), 10))) >= LEAST_FACTOR:
            factor = "over 100" if size > 100 else f"{size:.1f}" if size < 10 else f"{size:.0f}"
            found.append(Reason(what, part > 0, factor))
    return found


def _values(X: pd.DataFrame, names: pd.Index[str]) -> pd.DataFrame:
    """What follows each column's name. A principal component has no value that would mean much."""
    texts = {}
    for name in names.drop([PRIOR, OTHER_TARGETS, KNOWN_LABELS]):
        try:
            cells = X[find(X, name)]
        except InputError:
            continue
        spelled = [f"{v:.4g}" if isinstance(v, float) else _short(v, 14) for v in cells]
        texts[name] = np.char.add(": ", np.where(is_unmeasured(cells), "blank", spelled))
    return pd.DataFrame(texts, range(len(X)))


def _rule(alpha: float | None, loss: LossSpec, miss_all: float) -> str:
    if loss is not None or miss_all:
        return "The decisions minimise the costs that were stated."
    if alpha is not None:
        return f"A target is called positive above {percent(1 - alpha)}."
    return "Each target is given its likeliest class."


def _file_name(subject: str, is_ambiguous: bool) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", subject)[:60]
    if safe != subject or is_ambiguous:  # some systems take S1 and s1 for one name
        safe += "." + hashlib.sha256(subject.encode(errors="replace")).hexdigest()[:8]
    return f"subject-{safe}.html"


def _short(name: object, most: int = LONGEST) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
