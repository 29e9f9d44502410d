"""`cotarget score`"""

from pathlib import Path
from typing import Any

import click

from cotarget.data.errors import held_warnings
from cotarget.data.files.destinations import check_destination

from .. import options, scoring_options


@click.command()
@click.argument("model", type=options.FILE)
@click.argument("table", type=options.FILE)
@click.option("--label", default="label", metavar="COLUMN", help="[default: label]")
@options.names("--classes", "The classes to keep; rows of others are left out.")
@scoring_options.scoring
@click.option(
    "--report", type=options.FILE, metavar="FILE.html", help="Write the results as a page."
)
@click.option("--seed", default=0, type=click.IntRange(0), help="Of the intervals.  [default: 0]")
@options.reading
@options.plugin
def score(model: Path, table: Path, **given: Any) -> None:
    """Score a saved MODEL on a labelled TABLE of subjects that it was not fitted to."""
    from cotarget.estimators.loading import load
    from cotarget.evaluation.candidates import name_of
    from cotarget.evaluation.external import feature_shift, score_model
    from cotarget.reporting.pages import page_path

    scoring_options.check_outputs(given, [model, table])
    if given["report"]:
        check_destination(page_path(given["report"]), [model, table])
    fitted = load(model)
    models = scoring_options.with_versus(
        {model.stem if given["versus"] else name_of(fitted): fitted}, given
    )
    subject = fitted.trained_.encoding.subject
    file = options.read_labelled(table, given | {"subject": subject})
    rows = file.rows
    with options.naming(table):
        shared = scoring_options.read_questions(rows, given, subject)
        shared |= {name: given[name] for name in ("classes", "reveal")}
        result = score_model(models, rows, given["label"], **shared)
        with held_warnings():  # scoring has told of the same
            scored = rows.loc[result.truth.index]
            shifts = None if fitted.trained_.moments is None else feature_shift(fitted, scored)
    page = None
    if given["report"]:
        from cotarget.reporting.page import Report

        page = Report.of(result, f"{model.name} on {table.name}", shifts)
    scoring_options.tell_results(result, file, given, shifts, page)
