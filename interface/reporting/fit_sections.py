"""The sections about the paper's model: diagnostics, comparison and checks."""

import math
from collections.abc import Iterator
from functools import partial

import pandas as pd

from cotarget import plots
from cotarget.estimators.classifiers import JointClassifier
from cotarget.estimators.specification import METHODS
from cotarget.evaluation.checks.checking import check
from cotarget.evaluation.comparison import compare
from cotarget.text import some

from .blocks import Block, Table, Text, picture
from .paper_model import PaperModel

MOST_PANELS = 12
COMPARED = {
    "elpd_diff": "elpd less\nthe best",
    "elpd_diff_se": "its standard\nerror",
    "elpd_exact": "elpd,\nexact",
    "elpd_psis": "elpd\nby PSIS",
    "high_k": "subjects with\nhigh Pareto k",
    "dic": "DIC",
    "p_dic": "its effective\nparameters",
}


def diagnostics(paper: PaperModel) -> Iterator[Block]:
    fits = {name: fit for name, fit in paper.fits.items() if len(fit.summary_)}
    yield Text(" ".join(["These are fits of the paper's model to all rows.", *_methods(fits)]))
    if fits:
        table = pd.concat({name: fit.summary_ for name, fit in fits.items()}, names=["kernel"])
        formats = {"ess": "{:.0f}", "r_hat": "{:.3f}"}
        for column in table.columns.intersection(list(formats)):
            table[column] = table[column].map(formats[column].format, na_action="ignore")
        yield Table.of("The kernels' parameters.", table.reset_index("parameter"), "{:.4g}")
    for name, fit in paper.fits.items():
        if 0 < (count := len(fit.summary_)) <= MOST_PANELS:
            height = 1.0 + 2.0 * math.ceil(count / 3)
            yield picture(f"The posterior under {name}.", partial(plots.posterior, fit), height)
        if not fit.specification().kernel.exchangeable:
            caption = "If the kernel has the right form, the points follow the curve."
            yield picture(caption, partial(plots.correlation, fit), 3.8)
    if not isinstance(result := paper.inputs.outcome, Exception):
        joints = result.models[paper.inputs.headline].joints
        sampled = sum(int((~joint.exact).sum()) for joint in joints)
        error = max(joint.error.max() for joint in joints)
        how = f"Of the held-out subjects, {sampled} had too many configurations, and were sampled."
        yield Text(
            f"{how if sampled else 'Every configuration of each held-out subject was enumerated.'} "
            f"The largest numerical or Monte Carlo error of a probability is {error:.1g}."
        )


def _methods(fits: dict[str, JointClassifier]) -> Iterator[str]:
    for method, described in METHODS.items():
        names = [name for name, fit in fits.items() if fit.method == method]
        if method == "nuts":
            for name in names:
                steps = fits[name].idata_["sample_stats"]["diverging"]
                yield f"Under {name}, {int(steps.sum())} of NUTS's {steps.size} steps diverged."
        elif names:
            yield f"Fitted by {described.title}, with no chains to diagnose: {some(names)}."


def comparison(paper: PaperModel) -> Iterator[Block]:
    table = compare(paper.fits)
    others = table.iloc[1:]
    close = others.index[-others["elpd_diff"].round(6) <= 2 * others["elpd_diff_se"]]
    near = f" Within two standard errors of it: {some(close)}." if len(close) else ""
    yield Text(
        f"The kernel {table.index[0]} ranks first at explaining a left-out subject's features, "
        f"given its labels.{near} Which kernel classifies best is another question."
    )
    yield Table.of(
        "A higher elpd and a lower DIC are better. A high Pareto k makes PSIS unreliable, and "
        "leaves the exact value as it is.",
        table[list(COMPARED)].rename(columns=COMPARED).rename_axis("kernel"),
        "{:z.1f}",
    )
    caption = "A filled marker is more than two standard errors behind."
    yield picture(caption, partial(plots.comparison, table), 1.1 + 0.5 * len(table))


def checks(paper: PaperModel) -> Iterator[Block]:
    inputs = paper.inputs
    found = check(paper.first, inputs.table, inputs.labels, seed=inputs.options["seed"])
    yield Text(
        f"{len(found.flagged)} of {len(found.findings)} checks of the paper's model, with the "
        f"kernel {found.kernel}, are flagged at level {found.level:g}. A large real table fails "
        "most of them, and the answer above says whether that matters. On a small table, ok is "
        "weak evidence. `cotarget check` and `ct.check` list the outliers in full."
    )
    for name, finding in found.findings.items():
        heading = f"{name.capitalize()}: {finding.verdict}{finding.p_text}"
        said = finding.figure + (finding.advice and f"\nNext: {finding.advice}")
        yield Text(said, "flagged" if finding.verdict == "flagged" else "passed", heading)
