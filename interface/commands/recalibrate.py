"""`cotarget recalibrate`"""

from pathlib import Path
from typing import Any

import click

from cotarget.data.files.destinations import write_standard_output

from .. import options


@click.command()
@click.argument("model", type=options.FILE)
@click.argument("table", type=options.FILE)
@click.option("--out", required=True, type=options.FILE, metavar="MODEL.nc", help="The new model.")
@click.option("--label", default="label", metavar="COLUMN", help="[default: label]")
@options.names("--classes", "The classes to keep; rows of others are left out.")
@options.reading
@options.plugin
def recalibrate(model: Path, table: Path, out: Path, **given: Any) -> None:
    """Recalibrate a saved MODEL on a labelled TABLE from another site, and save that."""
    from cotarget.estimators.loading import load
    from cotarget.evaluation import external
    from cotarget.findings import Finding
    from cotarget.text import finding_text

    options.check_model_name(out, [model, table])
    fitted = load(model)
    rows = options.read_labelled(table, given | {"subject": fitted.trained_.encoding.subject}).rows
    with options.naming(table):
        found = external.recalibrate(fitted, rows, given["label"], classes=given["classes"])
    options.save_model(found, out)
    caption = (
        "The new log odds are the old ones times the slope, plus the intercept. Score the new "
        "model on other subjects of this site."
    )
    assert found.recalibration_ is not None
    write_standard_output(finding_text(Finding(caption, found.recalibration_)))
