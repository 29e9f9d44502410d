"""`cotarget fit`"""

from pathlib import Path
from typing import Any

import click

from .. import options


@click.command()
@click.argument("table", type=options.FILE)
@click.option("--out", required=True, type=options.FILE, metavar="MODEL.nc", help="The model.")
@options.columns
@click.option("--kernel", default="compound", show_default=True, help=options.KERNEL_HELP)
@click.option("--method", default="nuts", show_default=True, type=options.METHODS)
@options.richer
@options.sampling
@options.reading
@options.plugin
def fit(table: Path, out: Path, kernel: str, method: str, **given: Any) -> None:
    """Fit a model to a labelled TABLE with one row for each target, and save it."""
    from cotarget.data.errors import InputError
    from cotarget.data.writing import check_destination
    from cotarget.text import describe_fit

    check_destination(out, inputs=[table], table=False)
    if out.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"{out} is the name of a table, and --out is the model. End it in .nc.")
    if given["auto"] and (typed := options.typed_for_one_model()):
        raise InputError(f"--auto chooses the model by itself. Leave out {', '.join(typed)}.")
    model = (
        options.auto_classifier(given)
        if given["auto"]
        else options.classifier(given, kernel, method)
    )
    rows = options.read_labelled(table, given)
    with options.naming(table):
        model.fit(rows, given["label"])
    model.save(out)
    click.echo(describe_fit(model, rows.columns, given["label"]))
    click.echo(f"Saved the model to {out}.", err=True)
