"""Comparisons and assessments as text for a terminal."""

import numpy as np
import pandas as pd

from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.scoreboard import EQUAL_COSTS, Scoreboard, widened
from cotarget.evaluation.verdict import SCORE_NAMES

from .text import fields, paragraph, some

HEADINGS = SCORE_NAMES | {"tpr": "TPR", "fpr": "FPR"}
COMPARED = ["error_rate", "auc", "brier", "log_loss"]


def describe_assessment(result: Assessment) -> str:
    truth, positive = result.truth, result.costs.positive
    counts = np.bincount(truth.labels, minlength=len(truth.classes))
    head = {
        "Subjects": f"{truth.subjects.max() + 1}, with {len(truth.labels)} targets",
        "Classes": some(f"{name} ({n})" for name, n in zip(truth.classes, counts, strict=True)),
        "Positive": "" if positive is None else str(truth.classes[positive]),
        **result.facts,
    }
    sections = [
        fields(head),
        f"Targets, when all errors cost the same (95% intervals)\n{_scores(result.targets)}",
        f"Decisions by the likeliest configuration (MAP) and by minimum risk\n{_decisions(result)}",
    ]
    if positive is not None:
        sections.append(_subjects(result))
    if result.baselines:
        sections.append(f"Each model less each baseline\n{_differences(result.targets)}")
        sections += map(paragraph, result.verdict.splitlines())
    if positive is None:
        sections.append("Name the --positive class for TPR, FPR and the scores of subjects.")
    return "\n\n".join(sections)


def _scores(board: Scoreboard) -> str:
    table = board.intervals.query(f"rule == {EQUAL_COSTS!r}")
    return _side_by_side(table.droplevel("rule"), "{:.3f}")


def _differences(board: Scoreboard) -> str:
    table = board.differences.reset_index()
    table = table[(table["rule"] == EQUAL_COSTS) & table["score"].isin(COMPARED)]
    return _side_by_side(table.set_index(["model", "baseline", "score"]), "{:+.3f}")


def _side_by_side(intervals: pd.DataFrame, form: str) -> str:
    """Estimates with their intervals, a score to a column, three columns to a block."""
    ends = intervals[["estimate", "lower", "upper"]]
    cells = ends.map(form.format).apply(lambda row: "{} ({}, {})".format(*row), axis=1)
    table = widened(cells.where(ends["estimate"].notna(), "-"))
    step = 2 if table.shape[1] == 4 else 3
    return "\n".join(
        _plain(table.iloc[:, start : start + step]) for start in range(0, table.shape[1], step)
    )


def _decisions(result: Assessment) -> str:
    table = result.decisions
    model, rule = (table.index.get_level_values(level) for level in ("model", "rule"))
    is_baseline = model.isin(list(result.baselines))
    repeats = (
        (rule == EQUAL_COSTS) & (0.5 in result.costs.alphas) & (len(result.truth.classes) == 2)
    )
    return _plain(table[~(repeats | (is_baseline & (rule == "MAP")))])


def _subjects(result: Assessment) -> str:
    board = result.subjects
    expected = some(f"{name} {p[:, 1].sum():.1f}" for name, p in board.probabilities.items())
    title = f"Subjects: {board.labels.sum()} of {len(board.labels)} have a positive target"
    return f"{title}\n{paragraph(f'Expected by the models: {expected}')}\n{_scores(board)}"


def describe_variations(title: str, table: pd.DataFrame, note: str) -> str:
    caption = paragraph(f"{title}; {table.attrs['description']}")
    return f"{caption}\n{_plain(table)}\n\n{paragraph(note)}"


def describe_comparison(table: pd.DataFrame) -> str:
    blocks = {
        "Leave one subject out (higher is better)": table.loc[:, "elpd_exact":"elpd_diff_se"],
        "The same by PSIS": table.loc[:, "elpd_psis":"high_k"],
        "DIC (lower is better), at the posterior means of mu, Sigma and the kernel's parameters": (
            table.loc[:, "dic":"dic_diff_se"]
        ),
    }
    sections = [f"{title}\n{_plain(block, '{:.2f}')}" for title, block in blocks.items()]
    best, others = table.index[0], table.iloc[1:]
    close = others.index[-others["elpd_diff"] <= 2 * others["elpd_diff_se"]]
    said = f"{best} ranks first by {table.attrs['ranked_by']}."
    if len(close):
        said += f" Within two standard errors of it: {some(close)}."
    if table["elpd_exact"].isna().any():
        said += " Without a closed form there is no elpd_exact, so errors and gaps are of PSIS."
    if table["high_k"].any():
        said += " PSIS is unreliable for as many subjects as high_k counts."
    said += " These score the features given the labels; `cotarget cv` scores the classification."
    return "\n\n".join([*sections, paragraph(said)])


def _plain(table: pd.DataFrame, form: str = "{:.3f}") -> str:
    named = table.rename(columns=HEADINGS).rename_axis([None] * table.index.nlevels)
    return named.to_string(float_format=form.format, na_rep="-")
