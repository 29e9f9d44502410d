"""Predictions and assessments as the flat tables that the command line writes."""

from typing import Any

import pandas as pd

from cotarget.data.columns import Series, positive_classes
from cotarget.data.errors import listing, warn
from cotarget.evaluation.assessment import Assessment
from cotarget.inference.prediction import JointPrediction


def by_target(
    rows: pd.DataFrame,
    joint: JointPrediction,
    decision: Series,
    positive: object,
    drops: Series | None = None,
    ends: pd.DataFrame | None = None,
) -> pd.DataFrame:
    added = with_positive(joint.probabilities, positive).assign(decision=decision)
    if ends is not None:
        added = pd.concat([added, ends], axis=1)
    if drops is not None:
        added["value_of_verifying"] = drops
    if not joint.exact.all():
        added["mc_error"] = joint.error
    if joint.far.any():
        added["far"] = joint.far
    return beside(rows, added)


def interval_ends(joint: JointPrediction, level: float, positive: object) -> pd.DataFrame:
    """For what is positive, or else for each class; and in `interval`, what kind they are."""
    events = {name: name for name in joint.classes}
    if positive is not None:
        names = joint.classes[positive_classes(joint.classes, positive)]
        events = {names[0] if len(names) == 1 else "positive": positive}
    parts = [
        joint.interval(level, event).add_prefix(f"p_{name}_") for name, event in events.items()
    ]
    ends = pd.concat(parts, axis=1).rename_axis(columns=None)
    return ends.assign(
        interval=str(joint.interval(level, next(iter(events.values()))).columns.name)
    )


def with_positive(probabilities: pd.DataFrame, positive: object) -> pd.DataFrame:
    """As `p_<class>` and, if several classes are positive, their sum as `p_positive`."""
    table, classes = probabilities.add_prefix("p_"), probabilities.columns
    if positive is None or (is_positive := positive_classes(classes, positive)).sum() == 1:
        return table
    return beside(table, pd.DataFrame({"p_positive": probabilities @ is_positive}))


def explained(joint: JointPrediction, parts: pd.DataFrame) -> pd.DataFrame:
    """Each row's number and subject, its log odds, and their parts."""
    front = pd.DataFrame({"row": parts.index, "subject": joint.subjects})
    front["log_odds"] = parts.sum(axis=1, min_count=1)
    return pd.concat(
        [front, parts.rename(columns={name: f"{name} (column)" for name in front})], axis=1
    )


def beside(rows: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The input's columns, then the results. An input column of a result's name is kept too."""
    renamed = {}
    for name in rows.columns.intersection(added.columns):
        renamed[name] = f"input_{name}"
        while renamed[name] in rows.columns:
            renamed[name] = f"input_{renamed[name]}"
    if renamed:
        warn(f"The table's own {listing(renamed)} now stands as {listing(renamed.values())}.")
    return pd.concat([rows.rename(columns=renamed), added], axis=1)


def by_subject(
    joint: JointPrediction, decision: Series, costs: dict[str, Any], drops: Series | None
) -> pd.DataFrame:
    subjects = joint.subjects
    best = joint.configurations(top=1).set_index("subject")
    table = pd.DataFrame(
        {
            "targets": joint.sizes,
            "most_probable": best["labels"].map(_joined),
            "p_most_probable": best["probability"],
            "configurations_for_95": joint.credible_set().groupby("subject", sort=False).size(),
            "expected_loss": joint.expected_loss(decision, **costs),
        }
    )
    table = table.reindex(joint.exact.index).astype({"configurations_for_95": "Int64"})
    if not joint.exact.all():
        table["mc_error"] = joint.error.groupby(subjects, sort=False).max()
    if joint.far.any():
        table["far"] = joint.far.groupby(subjects, sort=False).any()
    if drops is not None:
        table["verify_row"] = drops.groupby(subjects, sort=False).idxmax()
    if costs["positive"] is not None:
        table["p_any_positive"] = joint.any_positive(costs["positive"])
        table = table.join(joint.count_distribution(costs["positive"]).add_prefix("p_count_"))
    return table.rename_axis("subject").reset_index()


def ranked(joint: JointPrediction, top: int, level: float | None) -> pd.DataFrame:
    table = joint.configurations(top=top) if level is None else joint.credible_set(level=level)
    of_subject = table.groupby("subject", sort=False)["probability"]
    table.insert(1, "rank", of_subject.cumcount() + 1)
    return table.assign(labels=table["labels"].map(_joined), cumulative=of_subject.cumsum())


def held_out_rows(result: Assessment, rows: pd.DataFrame) -> pd.DataFrame:
    """As `cotarget predict` writes them; the columns of any further model carry its name.

    The decision is by the wanted sensitivity, or the one alpha, or else at equal costs.
    """
    parts: list[pd.DataFrame] = []
    classes, is_positive = result.truth.classes, result.costs.is_positive
    for name in result.models:
        decision = classes[result.targets.answers[name].decided[result.costs.rule]]
        positive = None if is_positive is None else classes[is_positive]
        part = with_positive(result.probabilities_of(name), positive).assign(decision=decision)
        parts.append(part.add_suffix(f" [{name}]" if parts else ""))
    return beside(rows.loc[result.truth.index], pd.concat(parts, axis=1))


def all_scores(result: Assessment) -> pd.DataFrame:
    """A row with a `baseline` is the difference from it, which may be another model."""
    parts = [
        table.reset_index().assign(level=level)
        for level, board in result.levels.items()
        for table in (board.intervals, board.differences, board.between_models)
        if len(table)
    ]
    first = ["level", "model", "baseline", "rule", "score"]
    return pd.concat(parts).reindex(columns=[*first, "estimate", "lower", "upper", "outcome"])


def by_level(result: Assessment, name: str) -> pd.DataFrame:
    """One of the scoreboards' tables."""
    boards = {
        k: b for k, b in result.levels.items() if name != "subgroups" or len(b.groupings.columns)
    }
    tables: dict[str, pd.DataFrame] = {k: getattr(b, name) for k, b in boards.items()}
    return pd.concat(tables, names=["level"]).reset_index()


def all_tables(result: Assessment) -> dict[str, pd.DataFrame]:
    """All that takes no further fit, by name."""
    names = ["calibration", "calibration_curve"]
    names += ["two_by_two", "decision_curve"] * bool(result.positive)
    names += ["subgroups"] * bool(len(result.truth.groupings.columns))
    found = {"scores": all_scores(result)} | {name: by_level(result, name) for name in names}
    if result.costs.sensitivity is not None:
        found["thresholds"] = result.thresholds.reset_index()
    return found | ({"selection": result.selection.reset_index()} if len(result.selection) else {})


def _joined(labels: tuple[object, ...]) -> str:
    return " | ".join(map(str, labels))
