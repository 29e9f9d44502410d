"""The model that a report judges, fitted to the whole table: what it is made of, and relies on."""

from collections.abc import Iterator
from functools import partial

from cotarget import findings, plots, tables
from cotarget.data.errors import InputError
from cotarget.estimators.conditional import AutoClassifier, ConditionalEstimator
from cotarget.estimators.joint import JointClassifier
from cotarget.estimators.specification import METHODS

from . import results
from .blocks import Block, Table, picture
from .inputs import ReportInputs


def the_model(inputs: ReportInputs) -> Iterator[Block]:
    result, name, model = inputs.assessment, inputs.headline, inputs.judged
    yield from results.importance(result, name)
    if isinstance(model, JointClassifier):
        for variable in ["mu", "slopes"] if model.trained_.encoding.slopes else ["mu"]:
            caption = f"The classes' {variable.replace('mu', 'means')}, fitted to all rows."
            yield picture(
                caption,
                partial(plots.posterior, model, variable),
                2.2 + 1.4 * (len(model.features_) > 3),
            )
    if isinstance(model, AutoClassifier):
        table = model.summary_.rename(columns={"log_loss": "its own\nlog loss"})
        caption = "The stack's weights, fitted to the whole table. Its other members have none."
        yield Table.of(caption, table[table["weight"] > 0].drop(columns="remark"))
    if isinstance(model, ConditionalEstimator):
        table = model.sources_.rename(columns={"log_loss": "its own\nlog loss"})
        yield Table.of("The learners that the copula pools.", table[table["weight"] > 0])
    elif isinstance(model, JointClassifier) and model.specification().additions:
        yield Table.of("Its parameters.", tables.parameters(tables.without_slopes(model.summary_)))
    if result.models[name].chosen:
        yield Table.of(*findings.selection(result.selection_of(name)))


def methods(inputs: ReportInputs) -> Iterator[Block]:
    result, name = inputs.assessment, inputs.headline
    try:
        model = inputs.judged
    except InputError:  # the section on it says why
        model = None
    said = []
    for key, value in tables.columns_used(inputs.cohort.encoding, ()).items():
        said += [f"{key}: {value}."] * bool(value)
    if inputs.models[name].front is not None:
        said.append("Those features are what the whole table gives; each fold made its own.")
    if isinstance(model, ConditionalEstimator):
        said.append(model.describe())
    elif isinstance(model, JointClassifier):
        assumed = model.specification()
        parts = [f"the {assumed.kernel} kernel", *assumed.additions]
        said.append(
            f"Targets were classified by the model of Wang et al. (2015), with {', '.join(parts)}, "
            f"fitted by {METHODS[model.method].title}."
        )
    if not inputs.cohort.is_complete:
        said.append("No row was dropped for a missing feature; the baselines had its mean.")
    yield from results.methods(result, name, " ".join(said))
