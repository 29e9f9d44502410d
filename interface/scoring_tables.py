"""An assessment as the flat tables that the command line writes."""

import pandas as pd

from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.scoreboard import Scoreboard

from .answers import beside


def predictions(result: Assessment, rows: pd.DataFrame) -> pd.DataFrame:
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


def scores(result: Assessment) -> pd.DataFrame:
    """A row with a `baseline` is the difference from it."""
    parts = []
    for level, board in _levels(result).items():
        tables = [board.intervals, board.differences] if result.baselines else [board.intervals]
        parts += [table.reset_index().assign(level=level) for table in tables]
    first = ["level", "model", "baseline", "rule", "score"]
    return pd.concat(parts).reindex(columns=[*first, "estimate", "lower", "upper", "outcome"])


def calibration(result: Assessment) -> pd.DataFrame:
    by_level = {level: board.calibration for level, board in _levels(result).items()}
    return pd.concat(by_level, names=["level"]).reset_index()


def _levels(result: Assessment) -> dict[str, Scoreboard]:
    levels = {"targets": result.targets}
    return levels if result.costs.positive is None else levels | {"subjects": result.subjects}
