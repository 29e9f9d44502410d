"""Results as text for a terminal."""

import textwrap
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cotarget.data.columns import fold
from cotarget.inference.classifier import JointClassifier
from cotarget.models.specification import METHODS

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


def describe_fit(model: JointClassifier, available: Iterable[object], label: str) -> str:
    """What a fit used, and its posterior."""
    trained = model.trained_
    columns, counts = trained.columns, zip(trained.classes, trained.class_counts, strict=True)
    used = {fold(name) for name in (columns.subject, label, *columns.features, *columns.coords)}
    head = fields(
        {
            "Subjects": f"{trained.n_subjects}, with {trained.class_counts.sum()} targets",
            "Classes": some(f"{name} ({count})" for name, count in counts),
            "Features": some(f"log {n}" if n in columns.log else n for n in columns.features),
            "Coordinates": some(columns.coords),
            "Not used": some(name for name in available if fold(name) not in used),
            "Model": f"{model.specification().kernel} kernel, by {METHODS[model.method].title}",
        }
    )
    mu = model.idata_["posterior"]["mu"].to_numpy()
    cells = np.vectorize("{:.4g} ({:.2g})".format)(mu.mean((0, 1)), mu.std((0, 1)))
    means = pd.DataFrame(cells.T, list(columns.features), trained.classes)
    parts = [head, f"Class means (posterior sd)\n{means.to_string(max_rows=30, line_width=WIDTH)}"]
    if len(model.summary_):
        parts.insert(1, "Correlation\n" + describe_parameters(model.summary_))
    return "\n\n".join(parts)


def describe_parameters(summary: pd.DataFrame) -> str:
    formats = {"ess": "{:.0f}", "r_hat": "{:.3f}"}
    shown = {name: summary[name].map(formats.get(str(name), "{:.4g}").format) for name in summary}
    table = pd.DataFrame(shown).rename_axis(None)
    return (table if "sd" in table else table.set_axis(["estimate"], axis=1)).to_string()
