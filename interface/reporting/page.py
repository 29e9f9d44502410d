"""`report`: the sections in their order, as one HTML page."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cotarget.data.columns import PerRow
from cotarget.data.errors import InputError, held_warnings, progress, warn
from cotarget.data.files.writing import replacing
from cotarget.estimators.classifiers import as_seed
from cotarget.evaluation.assessment import Assessment
from cotarget.models.kernels import Kernel

from . import answer, paper_model
from .blocks import Block, Section, Text
from .description import description
from .inputs import ReportInputs
from .paper_model import PaperModel
from .provenance import provenance, python_call
from .uncertain import uncertain_subjects


@dataclass(frozen=True, repr=False)
class Report:
    """`assessment` is the cross-validation behind the answer, or None if there could be none."""

    title: str
    sections: Sequence[Section]
    assessment: Assessment | None

    def __repr__(self) -> str:
        return f"<Report: {self.answer.splitlines()[0]}>"

    @property
    def answer(self) -> str:
        """The opening paragraphs, one to a line."""
        opening = takewhile(lambda block: isinstance(block, Text), self.sections[0].blocks)
        return "\n".join(block.text for block in opening if isinstance(block, Text))

    @cached_property
    def html(self) -> str:
        templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return templates.get_template("page.html").render(title=self.title, sections=self.sections)

    def save(self, path: str | Path) -> None:
        """Write the page, whole or not at all.

        Parameters
        ----------
        path
            Its name must end in .html.
        """
        with replacing(page_path(Path(path).expanduser())) as temporary:
            temporary.write_text(self.html, "utf-8", errors="replace")

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style stays out of the notebook."""
        return f'<iframe srcdoc="{html.escape(self.html)}" width="100%" height="700"></iframe>'


def page_path(path: Path) -> Path:
    """No table or model has such a name, so a slip of the pen cannot replace one."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: end the name of a report in .html.")
    return path


def report(
    model: Any,
    X: pd.DataFrame,
    y: PerRow,
    cv: Any = "auto",
    *,
    groups: "PerRow | None" = None,
    positive: object = None,
    alpha: float | Sequence[float] | None = None,
    kernels: Sequence[Kernel | str] | str | None = None,
    method: str | None = None,
    screen: int | None = None,
    pca: int | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    title: str = "Joint classification",
    command: str | None = None,
    source: Mapping[str, str] | None = None,
) -> Report:
    """Does joint classification help on this table? The answer and its evidence, as one page.

    The arguments are those of `cross_validate`, with one `method`. The answer is about the first
    model that is not independent. A section that the table does not allow says why.

    Parameters
    ----------
    seed
        Of the intervals and the checks, and of any model whose `random_state` is None.
    title
        The page's heading.
    command, source
        For the last section: how to repeat the report, by default this call; and facts about where
        the table came from, by name.
    """
    if not (method is None or isinstance(method, str)):
        raise InputError(f"A report takes one method, not {method!r}.")
    options = {"cv": cv, "groups": groups, "positive": positive, "alpha": alpha, "kernels": kernels}
    options |= {"screen": screen, "pca": pca, "seed": as_seed(seed)}
    stated = {name: each for name, each in options.items() if each is not None or name == "cv"}
    command = command or python_call(model, y, stated | ({"method": method} if method else {}))
    with held_warnings() as early:
        inputs = ReportInputs.of(model, X, y, options | {"methods": method, "n_jobs": n_jobs})
    paper, warned = PaperModel(inputs), list(early)
    notes = [Text(message, "note") for message in warned]
    contents: dict[str, Iterator[Block]] = {
        "The answer": answer.answer(inputs),
        "The data": chain(notes, description(inputs)),
        "Probabilities and decisions": answer.decisions(inputs),
        "Diagnostics": paper_model.diagnostics(paper),
        "Comparison of kernels": paper_model.comparison(paper),
        "Checks": paper_model.checks(paper),
        "Subjects most in doubt": uncertain_subjects(inputs),
        "To repeat this": provenance(inputs, command, source or {}),
    }
    sections = [Section.of(*each, warned) for each in progress(contents.items(), "Report")]
    for message in warned:
        warn(message)
    outcome = inputs.outcome
    return Report(title, sections, outcome if isinstance(outcome, Assessment) else None)
