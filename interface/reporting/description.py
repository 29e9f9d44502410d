"""The report's account of the table itself."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from cotarget import plots
from cotarget.evaluation.checks.correlations import Table1
from cotarget.tables import columns_used

from .blocks import Block, Facts, Table, Text, picture
from .inputs import ReportInputs

PLOTTED = 4  # features in the square, and half as many again as pairs


def description(inputs: ReportInputs) -> Iterator[Block]:
    whole, cohort, columns = inputs.cohort, inputs.cohort.labelled, inputs.cohort.encoding
    sizes, blanks = np.bincount(whole.subjects), int(whole.missing.sum())
    span = f"{sizes.min()} to {sizes.max()}, median {np.median(sizes):g}"
    yield Facts(
        {
            "Subjects": f"{whole.n_subjects}, with {len(whole.index)} targets",
            "Without a label": str(len(whole.index) - len(cohort.index) or ""),
            "Targets a subject": span if np.ptp(sizes) else str(sizes[0]),
            "Blank values": str(blanks or ""),
            **columns_used(columns, inputs.plain.columns if inputs.table is inputs.plain else ()),
        }
    )
    if next(iter(inputs.models.values())).front is not None:
        yield Text(
            "Cross-validation made the features anew in each fold. Here, and in the diagnostics, "
            "comparison and checks, they are those that all rows together give."
        )
    counts = {
        "targets": cohort.class_counts,
        "share": cohort.class_counts / len(cohort.index),
        "subjects": (cohort.block_sizes > 0).sum(0),
        "with two\nor more": (cohort.block_sizes > 1).sum(0),
    }
    yield Table.of("The classes.", pd.DataFrame(counts, cohort.classes.rename("class")), "{:.1%}")
    if not cohort.n_features:
        return
    legend, paired = 0.1 * min(cohort.n_classes, 40), min(cohort.n_features, 6)
    yield picture(
        "Features by class, as in the top of the paper's Figure 2.",
        partial(plots.features, cohort, most=PLOTTED),
        5.2 + legend,
    )
    yield picture(
        "Joint classification can help where pairs of one class lie along the diagonal.",
        partial(plots.pairs, cohort, most=paired),
        1.1 + 1.55 * math.ceil(paired / 3) + legend,
    )
    table = Table1.of(cohort)
    between = table.between.T.rename(columns=lambda kind: f"{kind}\n({table.pairs[kind]} pairs)")
    yield Table.of(
        "The correlation of two targets in a subject. The paper's model gives all features one "
        "value in the first column, and 0 in the second.",
        between.rename_axis("feature"),
        "{:z.2f}",
    )
