"""Results as text for a terminal."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cotarget.data.columns import fold
from cotarget.data.encoding import possible_covariates
from cotarget.estimators.conditional import AutoClassifier, ConditionalEstimator
from cotarget.estimators.joint import JointClassifier
from cotarget.estimators.specification import METHODS
from cotarget.evaluation.assessment import ALONE, CLASS_RATES, Assessment

from . import findings, tables
from .findings import Finding
from .tables import some

if TYPE_CHECKING:
    import xarray as xr

WIDTH = 100
WIDE = 120  # for tables


def paragraph(text: str) -> str:
    return textwrap.fill(text, WIDTH)


def fields(lines: dict[str, str]) -> str:
    """Names in one column, with their wrapped values beside them; empty ones are left out."""
    indent = max(map(len, lines)) + 2
    return "\n".join(
        textwrap.fill(name.ljust(indent) + value, WIDTH, subsequent_indent=" " * indent)
        for name, value in lines.items()
        if value
    )


def table_text(table: pd.DataFrame, form: str = "{:z.3f}", width: int | None = None) -> str:
    cells = tables.formatted(table, form).rename_axis([None] * table.index.nlevels)
    text = cells.to_string(
        col_space=[len(str(name)) + 1 for name in cells.columns], line_width=width
    )
    return (
        "\n".join(line.removesuffix("\\").rstrip() for line in text.splitlines()) if width else text
    )


def describe_fit(
    model: JointClassifier | ConditionalEstimator, table: pd.DataFrame, label: str
) -> str:
    """What a fit used, and its posterior or its weights."""
    trained = model.trained_
    columns, counts = trained.encoding, zip(trained.classes, trained.class_counts, strict=True)
    n_targets, blanks = trained.class_counts.sum() + trained.n_unlabelled, trained.n_unlabelled
    facts = {
        "Subjects": f"{trained.n_subjects}, with {n_targets} targets",
        "Classes": some(f"{name} ({count})" for name, count in counts),
        "Unlabelled": f"{blanks} targets" if blanks else "",
        **tables.columns_used(columns, [name for name in table if fold(name) != fold(label)]),
    }
    if possible := possible_covariates(table, label, columns):
        facts["Could be covariates"] = (
            f"{some(possible)}. Name those that are known before the label (--covariates)."
        )
    chosen = [finding_text(findings.selection(model.selection_))] if columns.selection else []
    if isinstance(model, ConditionalEstimator):
        parts = (
            [fields(facts), _variants(model.summary_)]
            if isinstance(model, AutoClassifier)
            else [
                fields(facts),
                f"Ties\n{table_text(tables.parameters(model.summary_))}"
                if len(model.summary_)
                else "",
            ]
        )
        parts += [f"Scores\n{table_text(model.sources_)}", *chosen, paragraph(model.describe())]
        return "\n\n".join(filter(None, parts))
    assumed = model.specification()
    parts = [f"{assumed.kernel} kernel", *assumed.additions, f"by {METHODS[model.method].title}"]
    head = fields(facts | {"Model": ", ".join(parts)})
    drawn = model.record_.parameters["posterior"].to_dataset()
    kind = "estimates" if drawn["mu"].shape[:2] == (1, 1) else "posterior sd"
    where = " at the mean covariates" * bool(columns.slopes)
    parts = [head, f"Class means{where} ({kind})\n{_by_class(drawn['mu'])}"]
    if columns.slopes:
        title = f"Slopes: for a unit more, or from a category's first level ({kind})"
        parts.append(f"{title}\n{_by_class(drawn['slopes'])}")
    if len(summary := tables.without_slopes(model.summary_)):
        title = "Parameters" if assumed.additions else "Correlation"
        parts.insert(1, f"{title}\n{table_text(tables.parameters(summary))}")
    return "\n\n".join(parts + chosen)


def _by_class(draws: xr.DataArray) -> str:
    """Posterior means, each with its standard deviation if it has one."""
    form, each = "{:.4g}" if draws.shape[:2] == (1, 1) else "{:.4g} ({:.2g})", ("chain", "draw")
    cells = np.vectorize(form.format)(draws.mean(each), draws.std(each))
    rows = [draws[dim].to_numpy() for dim in draws.dims[3:]]
    index = pd.MultiIndex.from_product(rows)
    table = pd.DataFrame(cells.reshape(len(cells), -1).T, index, draws["class"].to_numpy())
    return table.to_string(max_rows=30, line_width=WIDTH)


def _variants(summary: pd.DataFrame) -> str:
    lines = ["weight  log loss  variant"]
    for name, row in summary.iterrows():
        scores = f"{row['weight']:6.2f}  {row['log_loss']:8.3f}  ".replace("nan", "   ")
        text = f"{name}. {row['remark']}" if row["remark"] else str(name)
        lines.append(textwrap.fill(text, WIDTH, initial_indent=scores, subsequent_indent=" " * 18))
    return "\n".join(lines)


def describe_assessment(result: Assessment, more: Iterable[Finding] = ()) -> str:
    """The first model in full, then all classifiers, and any `more`."""
    truth, name = result.truth, next(iter(result.models))
    counts = np.bincount(truth.labels, minlength=len(truth.classes))
    head = {
        "Subjects": f"{truth.subjects.max() + 1}, with {len(truth.labels)} targets",
        "Classes": some(f"{label} ({n})" for label, n in zip(truth.classes, counts, strict=True)),
        "Positive": result.positive,
        **result.facts,
    }
    if result.scores_subjects and not truth.is_whole.all():
        head["Scored subjects"] = f"the {len(result.subjects.labels)} that have every label"
    usual = set(result.against[name]) - {name + ALONE, CLASS_RATES}
    found = [
        *findings.accuracy(result, name),
        *findings.classifiers(result, name),
        findings.table_2(result, [*result.models, *usual]),
        *findings.subgroups(result, name),
        *([findings.selection(result.selection)] if len(result.selection) else []),
        *more,
    ]
    sections = [
        fields(head),
        *map(finding_text, found),
        *map(paragraph, result.verdict.splitlines()),
    ]
    if not result.positive:
        sections.append("Name the --positive class for sensitivity, calibration and the subjects.")
    return "\n\n".join(sections)


def finding_text(finding: Finding) -> str:
    """A wide table is cut into blocks of columns."""
    return f"{paragraph(finding.caption)}\n{table_text(finding.table, width=WIDE)}"


def describe_variations(title: str, table: pd.DataFrame, note: str) -> str:
    caption = paragraph(f"{title}; {table.attrs['description']}")
    return f"{caption}\n{table_text(table)}\n\n{paragraph(note)}"


def describe_comparison(table: pd.DataFrame) -> str:
    blocks = {
        "Leave one subject out (higher is better)": table.loc[:, "elpd_exact":"elpd_diff_se"],
        "The same by PSIS": table.loc[:, "elpd_psis":"high_k"],
        "DIC (lower is better), at the posterior means of mu, Sigma and the kernel's parameters": (
            table.loc[:, "dic":"dic_diff_se"]
        ),
    }
    sections = [f"{title}\n{table_text(block, '{:z.2f}')}" for title, block in blocks.items()]
    said = f"{table.index[0]} ranks first by {table.attrs['ranked_by']}."
    said += tables.close_to_best(table)
    if table["elpd_exact"].isna().any():
        said += " Without a closed form there is no elpd_exact, so errors and gaps are of PSIS."
    if table["high_k"].any():
        said += " PSIS is unreliable for as many subjects as high_k counts."
    said += " These score the features given the labels; cotarget cv scores the classification."
    return "\n\n".join([*sections, paragraph(said)])


def describe_study(result: xr.Dataset) -> str:
    order = result["estimate"].dims
    estimates = result[["estimate", "mc_error"]].to_dataframe(order)
    cells = estimates["estimate"].map("{:z.3f}".format)
    cells += estimates["mc_error"].map(" ({:.3f})".format)
    measures = result["measure"].to_numpy()
    table = pd.DataFrame(
        cells.where(estimates["estimate"].notna()).to_numpy().reshape(-1, len(measures)),
        estimates.droplevel("measure").index[:: len(measures)],
        measures,
    )
    if "p_uniform" in result:
        table["p uniform"] = result["p_uniform"].to_numpy().ravel().round(3)
    counts = result["count"].where(result["count"] > 0)
    span = " to ".join(dict.fromkeys(f"{float(end):.0f}" for end in (counts.min(), counts.max())))
    caption = f"Means of {span} replicates (Monte Carlo standard error), seed {result.seed}."
    body = table.dropna(how="all").fillna("").to_string()
    return f"{paragraph(result.title)}\n{caption}\n\n{body}"
