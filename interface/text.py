"""Results as text for a terminal."""

import textwrap
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cotarget.data.columns import fold
from cotarget.estimators.classifiers import AutoClassifier, JointClassifier
from cotarget.estimators.specification import METHODS

WIDTH = 100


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


def some(names: Iterable[object], most: int = 30) -> str:
    shown = list(map(str, names))
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def describe_fit(
    model: JointClassifier | AutoClassifier, available: Iterable[object], label: str
) -> str:
    """What a fit used, and its posterior or its weights."""
    trained = model.trained_
    columns, counts = trained.encoding, zip(trained.classes, trained.class_counts, strict=True)
    used = {fold(name) for name in (columns.subject, label, *columns.features, *columns.coords)}
    facts = {
        "Subjects": f"{trained.n_subjects}, with {trained.class_counts.sum()} targets",
        "Classes": some(f"{name} ({count})" for name, count in counts),
        "Features": some(columns.titles),
        "Coordinates": some(columns.coords),
        "Not used": some(name for name in available if fold(name) not in used),
    }
    if isinstance(model, AutoClassifier):
        return "\n\n".join([fields(facts), _variants(model.summary_), paragraph(model.describe())])
    assumed = model.specification()
    parts = [f"{assumed.kernel} kernel", *assumed.additions, f"by {METHODS[model.method].title}"]
    head = fields(facts | {"Model": ", ".join(parts)})
    mu = model.idata_["posterior"]["mu"].to_numpy()
    is_drawn = mu.shape[:2] != (1, 1)
    form, kind = ("{:.4g} ({:.2g})", "posterior sd") if is_drawn else ("{:.4g}", "estimates")
    cells = np.vectorize(form.format)(mu.mean((0, 1)), mu.std((0, 1)))
    means = pd.DataFrame(cells.T, list(columns.features), trained.classes)
    parts = [head, f"Class means ({kind})\n{means.to_string(max_rows=30, line_width=WIDTH)}"]
    if len(model.summary_):
        parts.insert(
            1,
            ("Parameters" if assumed.additions else "Correlation")
            + "\n"
            + describe_parameters(model.summary_),
        )
    return "\n\n".join(parts)


def describe_parameters(summary: pd.DataFrame) -> str:
    formats = {"ess": "{:.0f}", "r_hat": "{:.3f}"}
    shown = {
        name: summary[name].map(formats.get(str(name), "{:.4g}").format, na_action="ignore")
        for name in summary
    }
    table = pd.DataFrame(shown).fillna("").rename_axis(None)
    return (table if "sd" in table else table.set_axis(["estimate"], axis=1)).to_string()


def _variants(summary: pd.DataFrame) -> str:
    lines = ["weight  log loss  variant"]
    for name, row in summary.iterrows():
        scores = f"{row['weight']:6.2f}  {row['log_loss']:8.3f}  ".replace("nan", "   ")
        text = f"{name}. {row['remark']}" if row["remark"] else str(name)
        lines.append(textwrap.fill(text, WIDTH, initial_indent=scores, subsequent_indent=" " * 18))
    return "\n".join(lines)
