"""`cotarget report`"""

import hashlib
from pathlib import Path
from typing import Any

import click

from .. import options, scoring_options
from ..reporting.command_line import COMMAND, Repeatable
from .cv import cv

AS_IN_CV = ("folds", "alpha", "group", "group_pattern", "screen", "pca", "jobs")


@click.command(cls=Repeatable)
@click.argument("table", type=options.FILE)
@click.option("--out", required=True, type=options.FILE, metavar="FILE.html", help="The page.")
@click.option("--title", help="Its heading.  [default: from the table's name]")
@options.columns
@options.stacking
@scoring_options.kernels("compound")
@scoring_options.one_method
@options.positive
@options.richer
@options.sampling
@options.reading
@options.plugin
@click.pass_context
def report(context: click.Context, /, table: Path, out: Path, **given: Any) -> None:
    """Say whether joint classification helps on a labelled TABLE, in one page that works offline.

    The answer, which is also printed, is about the stack, with the paper's model beside it. If a
    model is stated without --auto, it is about the first --kernel that is not independent.
    """
    from cotarget.data.files.writing import check_destination
    from cotarget.reporting import page
    from cotarget.text import paragraph

    check_destination(out, inputs=[table], table=False)
    page.page_path(out)
    kernels = map(str, scoring_options.read_kernels(given["kernel"] or ["compound"]))
    is_stack, is_stated = options.lineup(given)
    models: dict[str, Any] = {**options.stack_or_copula(given)} if is_stack else {}
    stated = (
        options.classifier(given, kernel, "nuts", with_covariates=is_stated) for kernel in kernels
    )
    models |= {str(model.specification()): model for model in stated}
    rows = options.read_labelled(table, given, *filter(None, [given["group"]]))
    with options.naming(table):
        made = page.report(
            models,
            rows,
            given["label"],
            given["folds"],
            groups=scoring_options.read_groups(rows, given, given["subject"]),
            alpha=given["alpha"] or None,
            method=None if given["method"] == "auto" else given["method"],
            n_jobs=given["jobs"],
            title=given["title"] or f"Joint classification of {table.name}",
            command=context.meta[COMMAND],
            source=_source(table.expanduser()),
            **{name: given[name] for name in ("positive", "screen", "pca", "seed")},
        )
    made.save(out)
    click.echo("\n\n".join(map(paragraph, made.answer.splitlines())))
    click.echo(f"Wrote {out}.", err=True)


report.params += [option for option in cv.params if option.name in AS_IN_CV]


def _source(table: Path) -> dict[str, str]:
    if not table.is_file():  # a pipe cannot be read twice
        return {}
    with table.open("rb") as file:
        return {"Table": table.name, "SHA-256": hashlib.file_digest(file, "sha256").hexdigest()}
