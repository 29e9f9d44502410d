"""`report`: the sections in their order, as one HTML page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import pandas as pd

from cotarget import findings
from cotarget.data.columns import Names, PerRow
from cotarget.data.errors import InputError, held_warnings, progress, warn
from cotarget.estimators.base import as_seed
from cotarget.evaluation.assessment import Assessment
from cotarget.models.kernels import Kernel

from . import answer, judged, paper_model, results
from .blocks import Block, Section, Table, Text
from .description import description
from .inputs import ReportInputs
from .pages import Page, render
from .paper_model import PaperModel
from .provenance import provenance, python_call
from .uncertain import uncertain_subjects

# By title: what makes each section's blocks.
Contents = dict[str, Callable[[], Iterable[Block]]]


@dataclass(frozen=True, repr=False)
class Report(Page):
    """`assessment` is what the page is about, or None if there could be no cross-validation."""

    title: str
    sections: Sequence[Section]
    assessment: Assessment | None

    @staticmethod
    def of(
        result: Assessment, title: str = "A diagnostic model", shifts: pd.DataFrame | None = None
    ) -> Report:
        """The results of an assessment's first model, such as those at another site.

        Parameters
        ----------
        result
            Of `score_model` or `cross_validate`.
        title
            The page's heading.
        shifts
            The table of `feature_shift`, to show as well.
        """
        contents = _results(result, name := next(iter(result.models)))
        if shifts is not None:
            contents["How this table differs"] = lambda: [Table.of(*findings.shift(shifts))]
        contents["What the model relies on"] = partial(results.importance, result, name)
        contents["Methods"] = partial(results.methods, result, name)
        return Report(title, _sections(contents, []), result)

    def __repr__(self) -> str:
        return f"<Report: {self.answer.splitlines()[0]}>"

    @property
    def answer(self) -> str:
        """The opening paragraphs, one to a line."""
        opening = (block for block in self.sections[0].blocks if isinstance(block, Text))
        return "\n".join(" ".join(f"{block.heading} {block.text}".split()) for block in opening)

    @cached_property
    def html(self) -> str:
        return render("page.html", title=self.title, sections=self.sections)


def report(
    model: Any,
    X: pd.DataFrame,
    y: PerRow,
    cv: Any = "auto",
    *,
    groups: PerRow | None = None,
    positive: object = None,
    alpha: float | Sequence[float] | None = None,
    wanted_sensitivity: float | None = None,
    subgroups: Names = None,
    against: Any = None,
    earlier_only: PerRow | None = None,
    learning_curve: bool = False,
    kernels: Sequence[Kernel | str] | str | None = None,
    method: str | None = None,
    screen: int | None = None,
    pca: int | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    title: str = "A diagnostic model",
    command: str | None = None,
    source: Mapping[str, str] | None = None,
) -> Report:
    """A cross-validated diagnostic study as one page, which opens with how good the model is.

    The arguments are those of `cross_validate`, with one `method`. The page is about the first
    model that is not independent. A section that the table does not allow says why.

    Parameters
    ----------
    learning_curve
        Whether to say if more subjects would help, which takes 15 refits or more.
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
    options |= {"wanted_sensitivity": wanted_sensitivity, "subgroups": subgroups}
    options |= {"against": against, "earlier_only": earlier_only}
    options |= {"screen": screen, "pca": pca, "seed": as_seed(seed)}
    stated = {name: each for name, each in options.items() if each is not None or name == "cv"}
    stated |= {"learning_curve": True} if learning_curve else {}
    command = command or python_call(model, y, stated | ({"method": method} if method else {}))
    with held_warnings() as early:
        inputs = ReportInputs.of(model, X, y, options | {"methods": method, "n_jobs": n_jobs})
        result = inputs.outcome
        if isinstance(result, Assessment):
            _ = result.baselines  # so that what they warn of stays off the first screen
    paper, notes = PaperModel(inputs), [Text(message, "note") for message in early]
    data: Contents = {"The data": lambda: chain(notes, description(inputs))}
    if isinstance(result, InputError):
        contents = {
            "Summary": lambda: [Text(f"This could not be computed. {result}", "note")],
            **data,
        }
    else:
        contents = _results(result, name := inputs.headline)
        contents["The model"] = partial(judged.the_model, inputs)
        if learning_curve:
            contents["Would more subjects help?"] = partial(results.learning_curve, result, name)
        contents |= data | {"Subjects most in doubt": partial(uncertain_subjects, inputs)}
        contents["Methods"] = partial(judged.methods, inputs)
        contents["Appendix: rules of decision"] = partial(results.decisions, result, name)
    contents |= {
        "Appendix: the paper's model": partial(paper_model.diagnostics, paper),
        "Appendix: kernels": partial(paper_model.comparison, paper),
        "Appendix: checks": partial(paper_model.checks, paper),
        "To repeat this": partial(provenance, inputs, command, source or {}),
    }
    return Report(
        title, _sections(contents, early), None if isinstance(result, InputError) else result
    )


def _results(result: Assessment, name: str) -> Contents:
    contents: Contents = {
        "Summary": partial(answer.summary, result, name),
        "Accuracy": partial(results.accuracy, result, name),
        "Calibration and net benefit": partial(results.calibration, result, name),
        "Comparison": partial(results.comparison, result, name),
    }
    if len(result.truth.groupings.columns):
        contents["Subgroups"] = partial(results.subgroups, result, name)
    return contents


def _sections(contents: Contents, warned: list[str]) -> list[Section]:
    sections = [
        Section.of(title, make(), warned) for title, make in progress(contents.items(), "Report")
    ]
    for message in warned:
        warn(message)
    return sections
