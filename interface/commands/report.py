"""`cotarget report`"""

from pathlib import Path
from typing import Any

import click

from cotarget.data.files.destinations import check_destination

from .. import options, scoring_options
from ..reporting.command_line import COMMAND, Repeatable


@click.command(cls=Repeatable)
@click.argument("table", type=options.FILE)
@click.option("--out", required=True, type=options.FILE, metavar="FILE.html", help="The page.")
@click.option("--title", help="Its heading.  [default: from the table's name]")
@options.columns
@options.stacking
@scoring_options.kernels("compound")
@scoring_options.one_method
@scoring_options.refitting
@scoring_options.questions
@options.richer
@options.sampling
@options.reading
@options.plugin
@click.pass_context
def report(context: click.Context, /, table: Path, out: Path, **given: Any) -> None:
    """Cross-validate on a labelled TABLE, and write the study as one page that works offline.

    Its summary, which is also printed, is about the stack, with the paper's model beside it. If a
    model is stated without --auto, it is about the first --kernel that is not independent.
    """
    from cotarget.reporting import page, pages
    from cotarget.text import paragraph

    check_destination(out, [table, *given["versus"]])
    pages.page_path(out)
    models = scoring_options.read_models(
        given, scoring_options.read_kernels(given["kernel"] or ["compound"])
    )
    file = options.read_labelled(table, given)
    rows = file.rows
    with options.naming(table):
        made = page.report(
            models,
            rows,
            given["label"],
            given["folds"],
            method=None if given["method"] == "auto" else given["method"],
            n_jobs=given["jobs"],
            title=given["title"] or f"A diagnostic model for {table.name}",
            command=context.meta[COMMAND],
            source={"Table": table.name, "SHA-256": file.sha256},
            **{name: given[name] for name in ("wanted_sensitivity", "learning_curve")},
            **scoring_options.read_questions(rows, given, given["subject"]),
        )
    with options.writing_then_printing("\n\n".join(map(paragraph, made.answer.splitlines()))):
        made.save(out)
    click.echo(f"Wrote {out}.", err=True)
