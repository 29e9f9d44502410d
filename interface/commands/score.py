"""`cotarget score`"""

from pathlib import Path
from typing import Any

import click

from .. import options, scoring_options


@click.command()
@click.argument("model", type=options.FILE)
@click.argument("table", type=options.FILE)
@click.option("--label", default="label", metavar="COLUMN", help="[default: label]")
@options.names("--classes", "The classes to keep; rows of others are left out.")
@scoring_options.scoring
@click.option("--seed", default=0, type=click.IntRange(0), help="Of the intervals.  [default: 0]")
@options.reading
@options.plugin
def score(model: Path, table: Path, **given: Any) -> None:
    """Score a saved MODEL on a labelled TABLE of subjects that it was not fitted to."""
    from cotarget.estimators.loading import load
    from cotarget.evaluation.external import score_model
    from cotarget.text import describe_assessment

    options.check_outputs([given[name] for name in scoring_options.OUTPUTS], [model, table])
    fitted = load(model)
    subject = fitted.trained_.encoding.subject
    rows = options.read_labelled(
        table, given | {"subject": subject}, *filter(None, [given["group"]])
    )
    with options.naming(table):
        result = score_model(
            fitted,
            rows,
            given["label"],
            groups=scoring_options.read_groups(rows, given, subject),
            alpha=given["alpha"] or None,
            **{name: given[name] for name in ("positive", "classes", "reveal", "seed")},
        )
    scoring_options.write_results(result, table, rows, given)
    click.echo(describe_assessment(result))
