"""`cotarget demo`"""

from pathlib import Path

import click

from cotarget.data.files.destinations import (
    all_or_none,
    check_destination,
    check_folder,
    write_standard_output,
    writing_to,
)

from .. import options

REPORT = "cotarget-demo.html"


@click.command()
@click.option(
    "--out", type=options.FILE, metavar="DIR", help="Keep the report, tables and models here."
)
def demo(out: Path | None) -> None:
    """Classify held-out patients of the two example tables, with and without correlation.

    It also writes a report on the first, cotarget-demo.html.
    """
    from cotarget.data.errors import WriteError, warn
    from cotarget.demonstration import EXAMPLES, demonstrate, write_report

    if out is not None:
        with writing_to(out.parent):
            out.parent.mkdir(parents=True, exist_ok=True)
        check_folder(out)
    click.echo("Sampling with NUTS. The first run also compiles the model.", err=True)
    page = (out or Path()) / REPORT
    with all_or_none(out):
        for example in EXAMPLES:
            write_standard_output(f"\n{demonstrate(example, out)}")
        if out is not None:
            write_report(EXAMPLES[0], page)
    if out is None:
        try:
            check_destination(page)
            write_report(EXAMPLES[0], page)
        except WriteError as error:  # the demonstration stands in a folder that is read-only
            warn(f"No report was written. {error}")
            return
    click.echo(f"\nWrote {page}, a report on the simulated table. Open it in a browser.", err=True)
