"""Predictions and assessments as the flat tables that the command line writes."""

from typing import Any

import pandas as pd

from cotarget.data.columns import Series, class_number
from cotarget.data.errors import listing, warn
from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.scores import Scoreboard
from cotarget.inference.prediction import JointPrediction


def by_target(
    rows: pd.DataFrame,
    joint: JointPrediction,
    decision: Series,
    drops: "Series | None" = None,
    ends: pd.DataFrame | None = None,
) -> pd.DataFrame:
    added = joint.probabilities.add_prefix("p_").assign(decision=decision)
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
    """For the positive class, or else for each; and in the column `interval`, what kind it is."""
    classes = joint.classes
    names = classes if positive is None else [classes[class_number(classes, positive)]]
    parts = [joint.interval(level, name).add_prefix(f"p_{name}_") for name in names]
    ends = pd.concat(parts, axis=1).rename_axis(columns=None)
    return ends.assign(interval=str(joint.interval(level, names[0]).columns.name))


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
    joint: JointPrediction, decision: Series, costs: dict[str, Any], drops: "Series | None"
) -> pd.DataFrame:
    subjects = joint.subjects
    best = joint.configurations(top=1).set_index("subject")
    table = pd.DataFrame(
        {
            "targets": joint.is_target.groupby(subjects, sort=False).sum(),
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

    The decision is at equal costs, unless exactly one alpha was asked for.
    """
    parts: list[pd.DataFrame] = []
    for name, predicted in result.models.items():
        decided = list(result.costs.decide(predicted.probabilities).values())
        decision = result.truth.classes[decided[-1 if len(result.costs.alphas) == 1 else 0]]
        part = result.probabilities_of(name).add_prefix("p_").assign(decision=decision)
        parts.append(part.add_suffix(f" [{name}]" if parts else ""))
    return beside(rows.loc[result.truth.index], pd.concat(parts, axis=1))


def all_scores(result: Assessment) -> pd.DataFrame:
    """A row with a `baseline` is the difference from it."""
    parts = []
    for level, board in _levels(result).items():
        tables = [board.intervals, board.differences] if result.baselines else [board.intervals]
        parts += [table.reset_index().assign(level=level) for table in tables]
    first = ["level", "model", "baseline", "rule", "score"]
    return pd.concat(parts).reindex(columns=[*first, "estimate", "lower", "upper", "outcome"])


def all_calibration(result: Assessment) -> pd.DataFrame:
    by_level = {level: board.calibration for level, board in _levels(result).items()}
    return pd.concat(by_level, names=["level"]).reset_index()


def _levels(result: Assessment) -> dict[str, Scoreboard]:
    levels = {"targets": result.targets}
    return levels | {"subjects": result.subjects} if result.scores_subjects else levels


def _joined(labels: tuple[object, ...]) -> str:
    return " | ".join(map(str, labels))
