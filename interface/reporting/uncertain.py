"""The held-out subjects that the model is least sure of, and its surest mistakes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from cotarget import plots
from cotarget.evaluation.assessment import ALONE
from cotarget.findings import title

from .blocks import Block, Table, Text, picture
from .inputs import ReportInputs

LISTED, DRAWN = 10, 2


def uncertain_subjects(inputs: ReportInputs) -> Iterator[Block]:
    result, name, cohort = inputs.assessment, inputs.headline, inputs.cohort
    predicted, truth = result.models[name], result.truth
    ids = truth.ids.to_numpy()
    decided, sureness = predicted.probabilities.argmax(1), predicted.probabilities.max(1)
    wrong = decided != truth.labels
    by_target = {"targets": 1, "errors\nexpected": 1 - sureness, "errors\nmade": wrong}
    if name + ALONE in result.baselines:
        alone = result.baselines[name + ALONE].probabilities.argmax(1)
        by_target["errors with each\ntarget alone"] = alone != truth.labels
    # A subject that a splitter held out twice is listed as in its first fold.
    totals = pd.DataFrame(by_target).groupby([truth.subjects, ids], sort=False).sum().droplevel(0)
    listed = totals[~totals.index.duplicated()].nlargest(LISTED, "errors\nexpected")
    yield Table.of(
        f"The {len(listed)} of {cohort.n_subjects} subjects in which {title(name)} expects "
        "most errors, when each is held out and all errors cost the same.",
        listed.rename_axis("subject"),
        "{:.2f}",
    )
    coords, alphas = list(cohort.encoding.coords), result.costs.alphas
    alpha = alphas[0] if len(alphas) == 1 else None
    draw = partial(plots.subject, result, X=inputs.table, coords=coords, model=name, alpha=alpha)
    for subject in listed.index[: DRAWN if inputs.options["earlier_only"] is None else 0]:
        yield picture(
            "The rows with # are the subject's most probable configurations. Unless the axis says "
            "otherwise, targets are in the table's order.",
            partial(draw, subject),
            (7.6 if coords else 4.6) + 0.1 * min(cohort.n_classes, 20),
        )
    if not wrong.any():
        yield Text("No held-out target was misclassified.")
        return
    mistakes = {
        "row": truth.index.to_numpy(),
        "label": truth.classes[truth.labels].astype(str),
        "decision": truth.classes[decided].astype(str),
        "probability\nof the label": predicted.probabilities[np.arange(len(ids)), truth.labels],
    }
    surest = pd.DataFrame(mistakes, pd.Index(ids, name="subject"))[wrong]
    yield Table.of(
        "The surest mistakes. Their labels and values are worth a second look.",
        surest.nsmallest(LISTED, "probability\nof the label").astype({"row": str}),
        "{:.2g}",
    )
