"""The report's first screen: how good the model is, for whom, and against what."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cotarget.evaluation.assessment import ALONE, CLASS_RATES, IGNORING, Assessment
from cotarget.evaluation.scoreboard import EQUAL_COSTS, Scoreboard
from cotarget.evaluation.verdict import SCORE_NAMES
from cotarget.findings import rule_in_words, scored_levels, title
from cotarget.tables import some

from .blocks import Text

# The answers rest on two scores that are fixed beforehand: of decisions, and of probabilities.
JUDGED = ["error_rate", "log_loss"]
FEW_UNITS = 20


def summary(result: Assessment, name: str) -> Iterator[Text]:
    best = _best_baseline(result, name)
    if best is not None:
        yield _against_the_best(result, name, best)
    yield Text(_how_good(result, name), heading="How good is it?")
    yield Text(_for_whom(result), heading="For whom?")
    if best is not None:
        yield Text(_against_what(result, name, best), heading="Against what?")
    yield _jointly(result, name)


def verdict(outcomes: dict[str, str], what: str, other: str, doubt: str = "") -> Text:
    """From each score's outcome. With a `doubt`, it is never a plain yes."""
    better, worse, unclear = (
        " and ".join(SCORE_NAMES[score] for score, found in outcomes.items() if found == wanted)
        for wanted in ("better", "worse", "unclear")
    )
    kind = "unclear"
    if better and worse:
        said = f"Partly: {what} has a better {better} than {other}, and a worse {worse}."
    elif better:
        said = f"{'Partly' if doubt else 'Yes'}: {what} has a better {better} than {other}."
        kind = "unclear" if doubt else "better"
    elif worse:
        said, kind = f"No: {what} has a worse {worse} than {other}.", "worse"
    else:
        said = f"Not clearly: this table does not tell {what} from {other}."
    if unclear and (better or worse):
        said += f" The {unclear} does not clearly differ."
    return Text(f"{said} {doubt}".strip(), kind)


def _best_baseline(result: Assessment, name: str) -> str | None:
    """By log loss; but first among any that the model does not clearly beat."""
    rivals = [
        k
        for k in (*result.against[name], *result.readings)
        if k not in (name + ALONE, name + IGNORING)
    ]
    losses = result.scores["log_loss"].filter(rivals).dropna()

    def is_beaten(other: str) -> bool:
        outcomes = _outcomes(result.targets, name, other).values()
        return "better" in outcomes and "worse" not in outcomes

    return min(losses.index, key=lambda other: (is_beaten(other), losses[other]), default=None)


def _against_the_best(result: Assessment, name: str, best: str) -> Text:
    errors, doubt = result.scores["error_rate"], ""
    if CLASS_RATES in errors and errors[name] >= errors[CLASS_RATES]:
        doubt = (
            f"It errs {'more often than' if errors[name] > errors[CLASS_RATES] else 'as often as'} "
            f"always answering {_commonest(result)!r}."
        )
    # Calls and ratings have no log loss, so they cannot be the best; but they can deny a yes.
    for other in (k for k in result.readings if np.isnan(result.scores["log_loss"][k])):
        outcomes = result.difference(name, other)["outcome"][EQUAL_COSTS]
        if (judged := set(outcomes.filter(["auc", "error_rate"]))) & {"worse"}:
            doubt += f" It does worse than the column {other!r}."
        elif "better" not in judged:
            doubt += f" It does not clearly beat the column {other!r}."
    found = verdict(_outcomes(result.targets, name, best), title(name), title(best), doubt.strip())
    return Text(found.text, found.kind, "Is it better than the best alternative?")


def _how_good(result: Assessment, name: str) -> str:
    """A line for each kind of figure."""
    own = pd.DataFrame(result.results.xs(name))
    said = [f"{title(name, first=True)} decides by {rule_in_words(result.costs)}."]
    if result.positive:
        said += [
            f"It finds {_share(own, 'sensitivity')} of the positive targets, and clears "
            f"{_share(own, 'specificity')} of the others.",
            f"Of its positive calls {_share(own, 'ppv')} are right, and of its negative calls "
            f"{_share(own, 'npv')}.",
        ]
    else:
        said.append(f"It gives {_share(own, 'error_rate')} of the targets the wrong class.")
    if (subjects := scored_levels(result).get("subjects")) is not None:
        theirs = pd.DataFrame(subjects.results.xs(name))
        said.append(
            f"It finds {_share(theirs, 'sensitivity')} of the subjects with a positive target, and "
            f"clears {_share(theirs, 'specificity')} of the others."
        )
    said.append(f"Its AUC is {_number(own, 'auc')}, where 0.5 is chance and 1 is perfect.")
    return "\n".join([*said, _calibration(own) if result.positive else ""]).strip()


def _calibration(own: pd.DataFrame) -> str:
    (slope, low, high), (_, least, most) = own.loc[
        ["calibration_slope", "calibration_intercept"]
    ].to_numpy()
    faults = ["too extreme"] * int(high < 1) + ["too cautious"] * int(low > 1)
    faults += ["too low"] * int(least > 0) + ["too high"] * int(most < 0)
    if np.isnan(slope):
        return ""
    found = f"are {' and '.join(faults)}" if faults else "show no clear miscalibration"
    shown = _number(own, "calibration_slope")
    return f"Its probabilities {found}: their slope is {shown}, and 1 is right."


def _for_whom(result: Assessment) -> str:
    truth, counts = (
        result.truth,
        np.bincount(result.truth.labels, minlength=len(result.truth.classes)),
    )
    said = (
        f"Subjects like the {truth.ids.nunique():,} here, with {len(truth.labels):,} scored targets"
    )
    if result.targets.truth is not None:
        said += f", of which {result.targets.truth.mean():.0%} are positive ({result.positive}). "
        said += "Where that share differs, so do the chances that a call is right."
    else:
        shares = zip(truth.classes, counts / counts.sum(), strict=True)
        said += f": {some((f'{share:.0%} {label}' for label, share in shares), 8)}."
    said += f" Held out: {result.facts['Held out']}."
    units = len(np.unique(truth.units))
    if result.refit is not None and units == truth.ids.nunique() and not truth.strata.any():
        said += " That is no test at another site."
    said += " Brackets are 95% intervals."
    if units < FEW_UNITS:
        said += f" From only {units} independent units, they are rough."
    return said


def _against_what(result: Assessment, name: str, best: str) -> str:
    scores, said = result.scores, [_numbers(result, name, best, title(best))]
    if CLASS_RATES in scores.index and best != CLASS_RATES:
        said.append(
            f"Always answering {_commonest(result)!r} errs on "
            f"{scores['error_rate'][CLASS_RATES]:.1%}, and the class rates alone have a log loss "
            f"of {scores['log_loss'][CLASS_RATES]:.3f}."
        )
    for other in (each for each in result.readings if each != best):
        gaps = pd.DataFrame(result.difference(name, other).xs(EQUAL_COSTS))
        said.append(
            f"Against the column {other!r}, its AUC differs by {_number(gaps, 'auc', '+z.3f')}."
        )
    return " ".join(said)


def _jointly(result: Assessment, name: str) -> Text:
    heading, alone = "Does classifying a subject's targets together help?", name + ALONE
    if alone not in result.baselines:
        return Text("No: every subject has one target.", "unclear", heading)
    if np.allclose(result.probabilities_of(name), result.probabilities_of(alone), 0, 1e-6):
        said = (
            "No difference: unless a label is known, the others change no target's probabilities."
        )
        return Text(said, "unclear", heading)
    other = "with each target taken alone"
    found = verdict(_outcomes(result.targets, name, alone), "the model", "itself " + other)
    return Text(
        f"{found.text} {_numbers(result, name, alone, 'each target alone')}", found.kind, heading
    )


def _numbers(result: Assessment, name: str, other: str, called: str) -> str:
    errors, losses = result.scores["error_rate"], result.scores["log_loss"]
    gaps = pd.DataFrame(result.difference(name, other).xs(EQUAL_COSTS))
    return (
        f"By the likeliest class it errs on {errors[name]:.1%} of targets, against "
        f"{errors[other]:.1%} for {called}. Its log loss, which punishes sure mistakes, is "
        f"{losses[name]:.3f} against {losses[other]:.3f}, a difference of "
        f"{_number(gaps, 'log_loss', '+z.3f')}."
    )


def _outcomes(board: Scoreboard, name: str, other: str) -> dict[str, str]:
    outcomes = board.difference(name, other)["outcome"]
    return {score: outcomes[EQUAL_COSTS, score] for score in JUDGED}


def _commonest(result: Assessment) -> str:
    return str(result.probabilities_of(CLASS_RATES).iloc[0].idxmax())


def _share(table: pd.DataFrame, score: str) -> str:
    return _number(table, score, ".0%")


def _number(table: pd.DataFrame, score: str, form: str = ".2f") -> str:
    estimate, lower, upper = table.loc[[score], ["estimate", "lower", "upper"]].to_numpy()[0]
    if np.isnan(estimate):
        return "an unknown share" if form.endswith("%") else "unknown"
    return f"{estimate:{form}}" + (
        "" if np.isnan(lower) else f" ({lower:{form}} to {upper:{form}})"
    )
