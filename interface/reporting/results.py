"""The report's results for the model that is judged, and a paragraph of methods for a paper."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

from cotarget import findings, plots
from cotarget.evaluation.assessment import CLASS_RATES, Assessment
from cotarget.evaluation.resampling import RESAMPLES
from cotarget.findings import rivals, rule_in_words, scored_levels, title

from .blocks import Block, Table, Text, picture


def accuracy(result: Assessment, name: str) -> Iterator[Block]:
    yield from (Table.of(*each) for each in findings.accuracy(result, name))
    if not result.positive:
        yield Text("Name the positive class for sensitivity, predictive values and the subjects.")
    for level, board in scored_levels(result).items():
        names = [each for each in (name, *rivals(result, name, board)) if each != CLASS_RATES]
        curves = len(names) + 3 if result.positive else len(result.truth.classes)
        marks = f" The marks are decisions of {title(name)}." if result.positive else ""
        caption = f"ROC curves of {level}. Nearer the top left is better.{marks}"
        yield picture(caption, partial(plots.roc, result, names, level=level), 4.6 + 0.15 * curves)


def calibration(result: Assessment, name: str) -> Iterator[Block]:
    for level, board in scored_levels(result).items():
        caption = f"Calibration of {level}. On the diagonal, probabilities mean what they say."
        yield picture(caption, partial(plots.calibration, result, name, level=level), 4.8)
        if result.positive:
            shown = [
                k
                for k in rivals(result, name, board)
                if k in (*result.models, *result.readings, "logistic")
            ]
            yield picture(
                f"The decision curve of {level}. At a threshold of 0.1, finding one positive is "
                "worth nine false alarms. Higher is better.",
                partial(plots.decision_curve, result, [name, *shown], level=level),
                4.8,
            )


def comparison(result: Assessment, name: str) -> Iterator[Block]:
    yield Text(
        f"Sensitivity, specificity and the error rate are by {rule_in_words(result.costs)}. "
        "A difference is clear if its 95% interval leaves out 0."
        + (' The stack goes by "auto".' if "auto" in result.models else "")
    )
    yield from (Table.of(*each) for each in findings.classifiers(result, name, "\n"))


def subgroups(result: Assessment, name: str) -> Iterator[Block]:
    yield from (Table.of(*each) for each in findings.subgroups(result, name, "\n"))


def importance(result: Assessment, name: str) -> Iterator[Block]:
    caption, table = findings.importance(result, name)
    yield picture(
        caption, partial(plots.importance, result, name, most=len(table)), 1.0 + 0.33 * len(table)
    )


def learning_curve(result: Assessment, name: str) -> Iterator[Block]:
    yield Table.of(*findings.learning_curve(result, name))
    caption = "Each bar is the 95% interval of the difference from the last point."
    yield picture(caption, partial(plots.learning_curve, result, name), 3.4)


def methods(result: Assessment, name: str, model: str = "") -> Iterator[Block]:
    """`model` describes the one that is judged."""
    facts, truth = result.facts, result.truth
    said = [f"We scored {len(truth.labels):,} targets in {truth.ids.nunique():,} subjects.", model]
    if result.refit is None:
        said.append(f"The model was applied unchanged. Held out: {facts['Held out']}.")
    else:
        said.append(
            f"Performance was estimated by cross-validation ({facts['Held out']}). No subject was "
            "split between folds, and every step of fitting was repeated within each."
        )
    said += [
        f"{key}: {facts[key]}."
        for key in ("Unlabelled", "Earlier only", "Revealed")
        if key in facts
    ]
    if result.positive:
        said.append(
            f"A target was positive if {result.positive}, and a subject if any of its targets was."
        )
    said.append(f"Decisions were by {rule_in_words(result.costs)}.")
    if result.costs.sensitivity is not None:
        said.append("Each fold chose it by an inner cross-validation of its training subjects.")
    if others := rivals(result, name, result.targets):
        said.append(f"The comparators, on the same targets, were: {', '.join(others)}.")
    if result.positive:
        said.append(
            "The calibration slope and intercept are from logistic regressions on the predicted "
            "log odds, the second with the slope held at 1; the curve is a natural spline."
        )
    if truth.is_ordered:
        said.append("Kappa has quadratic weights.")
    said.append(
        f"The 95% intervals, from {RESAMPLES:,} bootstrap samples, {facts['Intervals']}. They are "
        "percentiles, and for proportions and the AUC also span Wilson's interval at the effective "
        "sample size. They hold the fitted models fixed. The software was cotarget "
        f"{version('cotarget')}."
    )
    yield Text(" ".join(filter(None, said)))


def decisions(result: Assessment, name: str) -> Iterator[Block]:
    """For the appendix."""
    yield Table.of(*findings.table_2(result, [name]))
    joints = result.models[name].joints
    sampled = sum(int((~joint.exact).sum()) for joint in joints)
    error = max(joint.error.max() for joint in joints)
    how = f"Of the held-out subjects, {sampled} had too many configurations, and were sampled."
    yield Text(
        f"{how if sampled else 'Every configuration of each held-out subject was enumerated.'} "
        f"The largest numerical or Monte Carlo error of a probability is {error:.1g}."
    )
