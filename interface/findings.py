"""A diagnostic study's results as captioned tables of text, for a terminal and for the page."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.predicted import Costs
from cotarget.evaluation.scoreboard import EQUAL_COSTS, Scoreboard

from .tables import HEADINGS, formatted, in_brackets, with_intervals

OF_A_TEST = ["sensitivity", "specificity", "ppv", "npv", "error_rate", "kappa"]
OF_PROBABILITIES = ["auc", "brier", "log_loss", "calibration_slope", "calibration_intercept"]
COMPARED = ["sensitivity", "specificity", "error_rate", "auc", "brier", "log_loss"]
BY_SUBGROUP = ["sensitivity", "specificity", "auc", "calibration_slope"]
MOST_COLUMNS = 15


class Finding(NamedTuple):
    caption: str
    table: pd.DataFrame


def rule_in_words(costs: Costs) -> str:
    if costs.sensitivity is not None:
        return f"a threshold that each fold chose for a sensitivity of {costs.sensitivity:g}"
    if (alpha := costs.rules[costs.rule]) is not None:
        return f"a threshold of {1 - alpha:.3g} on the probability"
    return "the likeliest class"


def accuracy(result: Assessment, name: str, gap: str = " ") -> Iterator[Finding]:
    """Of one model, for targets and for subjects."""
    levels = scored_levels(result)
    cells = {
        level: in_brackets(pd.DataFrame(b.results.xs(name)), gap=gap) for level, b in levels.items()
    }
    table = pd.DataFrame(cells).filter(OF_A_TEST + OF_PROBABILITIES, axis=0).fillna("-")
    caption = (
        f"{title(name, first=True)}, deciding by {rule_in_words(result.costs)} (95% intervals)."
    )
    if result.positive and (count := len(result.truth.classes)) > 2:
        caption += f" The targets' error rate, Brier score and log loss are of all {count} classes."
    if len(levels) > 1:
        caption += " A subject is positive if any of its targets is."
    yield Finding(caption, table.rename(index=HEADINGS).rename_axis(None))
    if result.positive:
        counts = {
            level: pd.DataFrame(
                board.two_by_two.loc[[(name, board.rule)]].to_numpy().reshape(2, 2).T,
                ["called positive", "called negative"],
                ["positive", "negative"],
            )
            for level, board in levels.items()
        }
        yield Finding(f"The 2 x 2 table. Positive is {result.positive}.", pd.concat(counts))
    if len(classes := result.truth.classes) > 2:
        pairs = len(classes) * result.targets.answers[name].decided[result.targets.rule]
        confusion = np.bincount(pairs + result.truth.labels, minlength=len(classes) ** 2)
        decided = [f"called {each}" for each in classes]
        table = pd.DataFrame(
            confusion.reshape(len(classes), -1), decided, [f"is {c}" for c in classes]
        )
        yield Finding("Targets by their decision and their class.", table)
    if result.costs.sensitivity is not None:
        threshold = result.thresholds.T[name].to_frame("threshold")
        yield Finding(
            "The threshold to use on new subjects, from all held-out probabilities. For targets, "
            "predict with this alpha.",
            formatted(threshold.assign(alpha=1 - threshold["threshold"]), "{:.4f}"),
        )


def classifiers(result: Assessment, name: str, gap: str = " ") -> Iterator[Finding]:
    """One model beside its `rivals`, and its differences from them."""
    for level, board in scored_levels(result).items():
        if others := rivals(result, name, board):
            table = with_intervals(board.results, COMPARED, gap=gap).loc[[name, *others]]
            yield Finding(f"{title(name, first=True)} beside the others, on {level}.", table)
            gaps = {
                f"less {other}": board.at_rule(board.difference(name, other)) for other in others
            }
            table = with_intervals(pd.concat(gaps), COMPARED, "{:+z.3f}", gap)
            yield Finding(f"Its paired differences from them, on {level}.", table)


def table_2(result: Assessment, names: list[str]) -> Finding:
    table = result.decisions
    model, rule = (table.index.get_level_values(level) for level in ("model", "rule"))
    is_two = 0.5 in result.costs.alphas and len(result.truth.classes) == 2
    repeats = ((rule == EQUAL_COSTS) & is_two) | (
        (rule == "MAP") & ~model.isin(list(result.models))
    )
    caption = (
        "Decisions by the likeliest configuration (MAP), and by minimum risk when a miss costs "
        "alpha and a false alarm 1 - alpha."
    )
    return Finding(caption, table[model.isin(names) & ~repeats])


def subgroups(result: Assessment, name: str, gap: str = " ") -> Iterator[Finding]:
    for level, board in scored_levels(result).items():
        if len(board.groupings.columns):
            found = pd.DataFrame(board.subgroups.xs(name, level="model"))
            counts = found.filter(["rows", "positives"]).groupby(level=[0, 1], sort=False).first()
            table = counts.rename(columns={"rows": level}).join(
                with_intervals(found, BY_SUBGROUP if result.positive else COMPARED, gap=gap)
            )
            yield Finding(f"{title(name, first=True)} by subgroup, on {level}.", table)


def importance(result: Assessment, name: str) -> Finding:
    table = result.importance(name)
    caption = (
        "How much each column lowers the held-out log loss. Correlated columns share the credit."
    )
    if len(table) > MOST_COLUMNS:
        caption += f" These are the first {MOST_COLUMNS} of {len(table)}."
    return Finding(caption, in_brackets(table.head(MOST_COLUMNS)).to_frame("gain"))


def selection(shares: pd.Series[float]) -> Finding:
    caption = (
        f"How often screening chose each feature. The folds chose {(shares > 0).sum()} in all."
    )
    return Finding(
        caption, formatted(shares.head(MOST_COLUMNS).to_frame("share of folds"), "{:.0%}")
    )


def learning_curve(result: Assessment, name: str) -> Finding:
    curve = result.learning_curve(name)
    most = curve.index[-1]
    half = curve.index[np.abs(curve.index.to_numpy() - most / 2).argmin()]
    excess, lower, upper = curve.loc[half, ["excess", "lower", "upper"]]
    said = (
        "More subjects would probably help"
        if lower > 0
        else "It is unclear that more subjects would help"
    )
    caption = (
        f"{said}: from {half} training subjects to {most}, the log loss changed by "
        f"{-excess:+z.3f} ({-upper:+z.3f} to {-lower:+z.3f})."
    )
    return Finding(
        caption, curve[["auc", "error_rate", "log_loss"]].rename(lambda n: f"{n} subjects")
    )


def shift(table: pd.DataFrame) -> Finding:
    """Of `feature_shift`."""
    caption = (
        f"{table['shifted'].sum()} of {len(table)} columns clearly differ from the training table. "
        "The shift is in its standard deviations, and the largest come first."
    )
    shown = table.head(int(np.clip(table["shifted"].sum(), 3, MOST_COLUMNS)))
    cells = formatted(shown[["mean", "training", "here"]], "{:.3g}")
    cells["shift"] = in_brackets(shown.rename(columns={"shift": "estimate"}), "{:+z.2f}")
    return Finding(caption, cells.assign(clear=np.where(shown["shifted"], "yes", "no")))


def scored_levels(result: Assessment) -> dict[str, Scoreboard]:
    """Subjects say nothing if they are all alike, or are just their one target."""
    levels, n = result.levels, len(result.truth.labels)
    if "subjects" in levels and (np.ptp(own := levels["subjects"].labels) == 0 or len(own) == n):
        del levels["subjects"]
    return levels


def rivals(result: Assessment, name: str, board: Scoreboard) -> list[str]:
    """The other models, and its own baselines less any that repeats an earlier one's answers."""
    names = list(dict.fromkeys([name, *result.models]))
    for other in (
        each for each in (*result.against[name], *result.readings) if each in board.answers
    ):
        own, earlier = (
            board.answers[other].probabilities,
            (board.answers[k].probabilities for k in names),
        )
        if own is None or not any(p is not None and np.allclose(p, own, 0, 1e-6) for p in earlier):
            names.append(other)
    return names[1:]


def title(name: str, *, first: bool = False) -> str:
    """A classifier's name, as it stands in a sentence."""
    usual = {
        "auto": "the stack",
        "copula": "the copula",
        "logistic": "logistic regression",
        "class rates": "the class rates alone",
    }
    said = usual.get(name, name if name in ("BDA", "LDA", "QDA") else f"the model {name!r}")
    return said[0].upper() + said[1:] if first else said
