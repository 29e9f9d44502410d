"""Where each model loses to a baseline and where it wins, in words."""

import numpy as np
import pandas as pd

from .scoreboard import EQUAL_COSTS, direction

SCORE_NAMES = {"error_rate": "error rate", "auc": "AUC", "brier": "Brier", "log_loss": "log loss"}
PHRASES = {
    "worse": "loses to {}",
    "behind": "is behind {}, within the uncertainty",
    "better": "beats {}",
}


def in_words(differences: pd.DataFrame) -> str:
    """A line for each model, losses first, from `Scoreboard.differences`."""
    rows = differences.reset_index()
    rows = rows[(rows["rule"] == EQUAL_COSTS) & rows["score"].isin(SCORE_NAMES)]
    behind = (rows["outcome"] == "unclear") & (rows["estimate"] * direction(rows["score"]) < 0)
    rows = rows.assign(outcome=np.where(behind, "behind", rows["outcome"]))
    lines = []
    for model, own in rows.groupby("model", sort=False):
        said = [
            phrase.format(_listed(found))
            for outcome, phrase in PHRASES.items()
            if len(found := own[own["outcome"] == outcome])
        ]
        if not own["outcome"].isin(["better", "worse"]).any():
            said.insert(0, "differs clearly from no baseline")
        lines.append(f"{model} {'. It '.join(said)}.")
    return "\n".join(lines)


def _listed(rows: pd.DataFrame) -> str:
    """`LDA, QDA (AUC, log loss); BDA (AUC)`"""
    by_scores: dict[str, list[str]] = {}
    for baseline, own in rows.groupby("baseline", sort=False):
        scores = ", ".join(own["score"].map(SCORE_NAMES))
        by_scores.setdefault(scores, []).append(str(baseline))
    return "; ".join(f"{', '.join(names)} ({scores})" for scores, names in by_scores.items())
