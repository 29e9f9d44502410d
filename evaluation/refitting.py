"""What a model owes to each column, and to the number of its training subjects."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.errors import InputError, warn
from ..inference.explanation import KNOWN_LABELS, PRIOR
from .predicted import Costs, Predicted, Truth
from .resampling import RESAMPLES, Resamples
from .scoreboard import EQUAL_COSTS, Scoreboard, with_interval
from .scores import SMALLEST_PROBABILITY

# From a model's name and a share of each fold's training subjects, to their number and its answers.
type Refit = Callable[[str, float], tuple[int, Predicted]]

SHARES = (0.25, 0.5, 0.75, 1.0)
MOST_EXPLAINED = 4000  # targets; of more, whole subjects are sampled


def importance(predicted: Predicted, truth: Truth, seed: int) -> pd.DataFrame:
    """The parts of each target's log probability of its label, averaged (Covert et al. 2020)."""
    rng = np.random.default_rng(seed)
    chances = rng.random(truth.subjects.max() + 1)
    cut = max(MOST_EXPLAINED / len(truth.labels), np.sort(chances)[:20].max())
    sampled = chances[truth.subjects] <= cut
    by_joint = predicted.by_joint(np.where(sampled, truth.labels, -1))
    table = pd.concat(
        [j._gains(own, SMALLEST_PROBABILITY, rng) for j, own in by_joint], ignore_index=True
    )
    table = table if predicted.order is None else table.iloc[predicted.order]
    table = table[sampled].fillna(0).drop(columns=PRIOR)  # a fold may lack a screened feature
    table = table if table[KNOWN_LABELS].any() else table.drop(columns=KNOWN_LABELS)
    resamples = Resamples.draw(truth.units[sampled], RESAMPLES, seed, truth.strata[sampled])
    found = with_interval(table.mean(), resamples.mean(table.to_numpy()), resamples)
    return found.sort_values("estimate", ascending=False, kind="stable").rename_axis("column")


def learning_curve(
    refit: Callable[[float], tuple[int, Predicted]], like: Scoreboard, costs: Costs
) -> pd.DataFrame:
    answers = {}
    for share in SHARES:
        try:
            size, predicted = refit(share)
            answers[str(size)] = costs.answers(predicted.probabilities, None, {})
        except InputError as error:
            if share == 1:
                raise
            warn(f"The learning curve does without {share:.0%} of the subjects. {error}")
    most = list(answers)[-1]
    board = replace(like, answers=answers, baselines=[])
    gaps = {size: board.difference(size, most).loc[[(EQUAL_COSTS, "log_loss")]] for size in answers}
    excess = pd.concat(gaps).droplevel([1, 2])[["estimate", "lower", "upper"]]
    table = board.scores[["auc", "error_rate", "log_loss"]].join(
        excess.rename(columns={"estimate": "excess"})
    )
    return table.set_axis(pd.Index(list(map(int, answers)), name="subjects"))
