"""`cotarget demo`"""

from pathlib import Path

import click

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
    from cotarget.data.errors import InputError, warn
    from cotarget.demonstration import EXAMPLES, demonstrate, write_report

    if out is not None:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{out} cannot be made a folder ({error.strerror}).") from None
    click.echo("Sampling with NUTS. The first run also compiles the model.", err=True)
    for example in EXAMPLES:
        click.echo(f"\n{demonstrate(example, out)}")
    page = (out or Path()) / REPORT
    try:
        write_report(EXAMPLES[0], page)
    except InputError as error:  # the demonstration stands in a folder that is read-only
        warn(f"No report was written. {error}")
    else:
        click.echo(
            f"\nWrote {page}, a report on the simulated table. Open it in a browser.", err=True
        )
