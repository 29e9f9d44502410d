"""What `cotarget demo` does and says."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cotarget.data.examples import example_table
from cotarget.data.files.writing import write_table
from cotarget.estimators.joint import JointClassifier
from cotarget.evaluation.assessment import Assessment
from cotarget.evaluation.cross_validation import cross_validate

from .reporting.page import report
from .tables import parameters
from .text import paragraph, table_text

FOLDS = 5
ALPHA = 0.8
MODELS = {"joint": "compound", "independent": "independent"}


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    caveat: str
    positive: str
    log: list[str]


EXAMPLES = [
    Example(
        "liver_simulated",
        "Liver perfusion (simulated)",
        "Simulated from the model itself, in the shape of the study by Wang et al. (2015).",
        "tumor",
        ["BF", "BV", "MTT", "PS", "HAF"],
    ),
    Example(
        "lidc_nodules",
        "Lung nodules (real)",
        "From LIDC-IDRI (Armato et al. 2011; The Cancer Imaging Archive, CC BY 3.0). The labels "
        "are readers' opinions, not pathology.",
        "suspicious",
        ["diameter_mm", "volume_mm3"],
    ),
]


def demonstrate(example: Example, out: Path | None) -> str:
    table = example_table(example.name)
    model = JointClassifier(log=example.log, random_state=0).fit(table, "label")
    models = {
        name: JointClassifier(log=example.log, kernel=kernel) for name, kernel in MODELS.items()
    }
    costs: dict[str, Any] = {"positive": example.positive, "alpha": ALPHA}
    result = cross_validate(models, table, "label", FOLDS, baselines=(), **costs)
    results = held_out(result, table, example.positive)
    if out is not None:
        write_table(table, out / f"{example.name}.csv")
        write_table(results, out / f"{example.name}_held_out.csv")
        model.save(out / f"{example.name}.nc")

    title = f"{example.title}\n{'=' * len(example.title)}"
    size = f"{len(table)} targets in {table['subject'].nunique()} patients."
    sections = [
        f"{title}\n{paragraph(f'{size} {example.caveat}')}",
        f"Correlation between targets of one class:\n{table_text(parameters(model.summary_))}",
        describe_patients(results, example.positive),
        describe_scores(scores_of(result)),
    ]
    return "\n\n".join(sections)


def write_report(example: Example, path: Path) -> None:
    """What `cotarget report` makes of the table that `demonstrate` writes."""
    options = [
        "--kernel",
        "compound",
        "--log",
        ",".join(example.log),
        "--positive",
        example.positive,
    ]
    command = ["cotarget", "report", f"{example.name}.csv", "--out", path.name, *options]
    page = report(
        JointClassifier(log=example.log),
        example_table(example.name),
        "label",
        positive=example.positive,
        title=example.title,
        command=f"cotarget demo --out .\n{shlex.join([*command, '--title', example.title])}",
        source={"Table": example.caveat},
    )
    page.save(path)


def describe_patients(results: pd.DataFrame, positive: str) -> str:
    sizes = results.groupby("subject", sort=False).size()
    shown = results[results["subject"].isin(sizes.index[sizes > 2][:2])]
    shown = shown.drop(columns=[f"{name}_at_alpha" for name in MODELS])
    caption = paragraph(
        "The first two patients with three or more targets, held out: each model's probability "
        f"of {positive}, and its decision when all errors cost the same."
    )
    return f"{caption}\n{shown.to_string(index=False, float_format='{:.3f}'.format)}"


def describe_scores(scores: pd.DataFrame) -> str:
    joint, independent = (scores[name]["error rate"] for name in MODELS)
    verdict = "less" if joint < independent else "more"
    verdict = "as often as" if joint == independent else f"{verdict} often than"
    return (
        f"All patients, each held out once in {FOLDS} folds. At alpha {ALPHA} a miss costs "
        f"{ALPHA / (1 - ALPHA):.0f} false alarms.\n"
        f"{table_text(scores)}\n\n"
        f"On this table the joint model errs {verdict} the same model without correlation."
    )


def held_out(result: Assessment, table: pd.DataFrame, positive: str) -> pd.DataFrame:
    rows = table[["subject", "label"]].copy()
    for name in MODELS:
        (joint,) = result.models[name].joints
        rows[f"p_{name}"], rows[name] = joint.probabilities[positive], joint.decide()
        rows[f"{name}_at_alpha"] = joint.decide(ALPHA, positive)
    return rows


def scores_of(result: Assessment) -> pd.DataFrame:
    at_alpha = result.decisions.xs(f"alpha {ALPHA}", level="rule")
    scores = {
        "error rate": result.scores["error_rate"],
        "log loss": result.scores["log_loss"],
        f"true positive rate at alpha {ALPHA}": at_alpha["tpr"],
        f"false positive rate at alpha {ALPHA}": at_alpha["fpr"],
    }
    return pd.DataFrame(scores).rename_axis(None).T
