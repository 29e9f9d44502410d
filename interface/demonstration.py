"""What `cotarget demo` does and says."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cotarget.data.errors import held_warnings, progress, warn
from cotarget.data.examples import example_table
from cotarget.data.files.writing import write_table
from cotarget.estimators.classifiers import JointClassifier

from .reporting.page import report
from .text import describe_parameters, paragraph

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
    results = held_out(table, example)
    scores = pd.DataFrame({name: score(results, name, example.positive) for name in MODELS})
    if out is not None:
        write_table(table, out / f"{example.name}.csv")
        write_table(results, out / f"{example.name}_held_out.csv")
        model.save(out / f"{example.name}.nc")

    title = f"{example.title}\n{'=' * len(example.title)}"
    size = f"{len(table)} targets in {table['subject'].nunique()} patients."
    sections = [
        f"{title}\n{paragraph(f'{size} {example.caveat}')}",
        f"Correlation between targets of one class:\n{describe_parameters(model.summary_)}",
        describe_patients(results, example.positive),
        describe_scores(scores),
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
        f"{scores.to_string(float_format='{:.3f}'.format)}\n\n"
        f"On this table the joint model errs {verdict} the same model without correlation."
    )


def held_out(table: pd.DataFrame, example: Example) -> pd.DataFrame:
    folds = pd.factorize(table["subject"])[0] % FOLDS
    parts: list[pd.DataFrame] = []
    for fold in progress(range(FOLDS), example.title):
        train, test = table[folds != fold], table[folds == fold]
        part = test[["subject", "label"]].copy()
        for name, kernel in MODELS.items():
            model = JointClassifier(log=example.log, kernel=kernel, random_state=fold)
            with held_warnings(in_fold=True) as said:
                joint = model.fit(train, "label").predict_joint(test)
            for message in said:
                warn(message)
            part[f"p_{name}"] = joint.probabilities[example.positive]
            part[name] = joint.decide()
            part[f"{name}_at_alpha"] = joint.decide(ALPHA, example.positive)
        parts.append(part)
    return pd.concat(parts).sort_index()


def score(results: pd.DataFrame, name: str, positive: str) -> dict[str, float]:
    truth, p = results["label"] == positive, results[f"p_{name}"]
    called = results[f"{name}_at_alpha"] == positive
    return {
        "error rate": (results[name] != results["label"]).mean(),
        "log loss": -np.log(p.where(truth, 1 - p).clip(lower=1e-6)).mean(),
        f"true positive rate at alpha {ALPHA}": called[truth].mean(),
        f"false positive rate at alpha {ALPHA}": called[~truth].mean(),
    }
