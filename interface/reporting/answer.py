"""The report's opening: does joint classification help, by how much, and how sure is that."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from cotarget import plots, tables
from cotarget.evaluation.assessment import SCORE_NAMES
from cotarget.evaluation.scores import EQUAL_COSTS, Scoreboard

from .blocks import Block, Table, Text, picture
from .inputs import INDEPENDENT, ReportInputs

# The answer rests on two scores that are fixed beforehand: of decisions, and of probabilities.
JUDGED = ["error_rate", "log_loss"]
FEW_UNITS = 20


def answer(inputs: ReportInputs) -> Iterator[Block]:
    yield from summary(inputs)
    result, name = inputs.assessment, inputs.headline
    yield _scores(
        "Held-out targets, when all errors cost the same (95% intervals).", result.targets
    )
    yield from (Text(line) for line in result.verdict.splitlines())
    for score in JUDGED if result.baselines else []:
        caption = f"Differences in {SCORE_NAMES[score]}; a filled marker's interval leaves out 0."
        draw = partial(plots.differences, result, score, name)
        yield picture(caption, draw, 1.1 + 0.4 * len(result.baselines))


def summary(inputs: ReportInputs) -> list[Text]:
    """The verdict in one line, then its numbers and what they rest on."""
    result, name = inputs.assessment, inputs.headline
    units = int(result.truth.units.max()) + 1
    unit = "subjects" if inputs.options["groups"] is None else "groups"
    basis = (
        f"Every figure is from subjects that were held out: {result.description}. The intervals "
        f"resample {unit} and keep the fits as they are, so they omit the variation of training."
    )
    if units < FEW_UNITS:
        basis += f" With only {units} {unit} they are rough, and tend to be too narrow."
    if len(result.models) > 1:
        basis += f" The answer is about {name}, the first joint model named, whatever its rank."
    alone = INDEPENDENT if inputs.cohort.n_features else "logistic"  # BDA needs features
    if alone not in result.baselines:
        said = "Unknown: independent classification could not be fitted to set against."
        return [Text(said, "unclear"), Text(basis)]
    if inputs.cohort.n_subjects == len(inputs.cohort.index):
        said = "No: every subject has one target, so there is nothing to classify jointly."
        return [Text(said, "unclear"), Text(basis)]
    if inputs.is_independent(name):
        said = f"No difference: the model {name} predicts as independent classification does."
        return [Text(said, "unclear"), Text(basis)]
    gaps = result.differences.xs((name, EQUAL_COSTS), level=("model", "rule")).reset_index()
    gaps = gaps[gaps["score"].isin(JUDGED) & gaps["baseline"].isin([alone, *result.against[name]])]
    against = gaps[gaps["baseline"] == alone].set_index("score")
    winners = gaps.loc[(gaps["outcome"] == "worse") & (gaps["baseline"] != alone), "baseline"]
    outcomes, numbers = (
        {str(k): v for k, v in against["outcome"].items()},
        _numbers(result.scores, name, alone, against),
    )
    if inputs.differs_only_by_being_joint(name):
        return [verdict(outcomes, list(winners.unique())), Text(numbers), Text(basis)]
    beaten = gaps.loc[gaps["outcome"] == "better", "baseline"]
    level = [each for each in gaps["baseline"].unique() if each not in {*beaten, *winners, alone}]
    numbers += (
        f" This model differs from {alone} in more than being joint, and part of any gain "
        "can come from covariates, other learners, shrinkage, heavy tails or calibration."
    )
    headline = verdict(outcomes, list(winners.unique()), f"the model {name!r}", level)
    return [headline, Text(numbers), Text(basis)]


def verdict(
    outcomes: dict[str, str],
    winners: list[str],
    what: str = "joint classification",
    level: Sequence[str] = (),
) -> Text:
    """From each score's outcome against independence, and the other baselines that win clearly."""
    better, worse, unclear = (
        " and ".join(SCORE_NAMES[score] for score, found in outcomes.items() if found == wanted)
        for wanted in ("better", "worse", "unclear")
    )
    if better and worse:
        said = f"Partly: {what} improves the {better} and worsens the {worse}."
    elif better:
        said = f"Yes: {what} improves the {better} on this table."
    elif worse:
        said = f"No: {what} worsens the {worse} on this table."
    else:
        said = f"Not clearly: this table does not tell {what} from independent classification."
    if unclear and (better or worse):
        said += f" The {unclear} does not clearly change."
    if winners:
        said += f" The joint model {'still loses' if better else 'loses'} to {', '.join(winners)}."
    if better and level:
        said += f" It does not clearly beat {', '.join(level)}, which take targets one at a time."
    kind = "worse" if worse and not better else "unclear"
    return Text(said, "better" if better and not (worse or winners or level) else kind)


def _numbers(scores: pd.DataFrame, name: str, alone: str, against: pd.DataFrame) -> str:
    errors, losses = scores["error_rate"], scores["log_loss"]
    ends = against[["estimate", "lower", "upper"]].T
    points = "{:+z.1f} percentage points (95% interval {:+z.1f} to {:+z.1f})"
    gap = "{:+z.3f} ({:+z.3f} to {:+z.3f})".format(*ends["log_loss"])
    return (
        f"The joint model ({name}) misclassifies {errors[name]:.1%} of targets, against "
        f"{errors[alone]:.1%} when each is classified on its own ({alone}): a "
        f"difference of {points.format(*100 * ends['error_rate'])}. Its log loss, which punishes "
        f"sure mistakes, is {losses[name]:.3f} against {losses[alone]:.3f}: a difference of "
        f"{gap}."
    )


def decisions(inputs: ReportInputs) -> Iterator[Block]:
    result, name = inputs.assessment, inputs.headline
    everyone = list(dict.fromkeys([name, *result.targets.probabilities]))
    pair = [each for each in everyone if each in (name, INDEPENDENT)]
    positive = result.costs.positive
    curves = len(result.truth.classes) if positive is None else len(everyone) + 3
    marks = f" The marks are the decisions of {name}." if result.costs.alphas else ""
    yield picture(
        f"Nearer the top left is better.{marks}",
        partial(plots.roc, result, everyone),
        4.6 + 0.1 * curves,
    )
    yield picture(
        "On the diagonal, probabilities mean what they say. A larger marker holds more targets.",
        partial(plots.reliability, result, pair),
        4.6 + 0.1 * min(curves, 8),
    )
    if positive is None:
        yield Text("Name the positive class for the rates at each alpha, and scores of subjects.")
        return
    rates = result.decisions.loc[pair].reset_index("rule")
    yield Table.of(
        "By the most probable configuration (MAP), and by minimum risk when a miss costs alpha and "
        "a false alarm 1 - alpha.",
        rates,
    )
    if not result.scores_subjects:
        yield Text("No subject has a label for every target, so subjects are not scored.")
        return
    board, label = result.subjects, str(result.truth.classes[positive])
    if board.labels.all():
        yield Text(f"Every subject has a target of class {label!r}, so subjects are not scored.")
        return
    count = f"{board.labels.sum()} of {len(board.labels)}"
    yield _scores(f"Whether a subject has any target of class {label!r}; {count} do.", board)


def _scores(caption: str, board: Scoreboard) -> Table:
    table = tables.scores(board, gap="\n")
    first = [score for score in [*JUDGED, *table.columns] if score in table.columns]
    table = table[list(dict.fromkeys(first))].rename(index={INDEPENDENT: "BDA (independent)"})
    return Table.of(caption, table)
