"""`cotarget demo`"""

from pathlib import Path

import click

from .. import options


@click.command()
@click.option("--out", type=options.FILE, metavar="DIR", help="Keep tables and predictions here.")
def demo(out: Path | None) -> None:
    """Classify held-out patients of the two example tables, with and without correlation."""
    from cotarget.data.errors import InputError
    from cotarget.demonstration import EXAMPLES, demonstrate

    if out is not None:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{out} cannot be made a folder ({error.strerror}).") from None
    click.echo("Sampling with NUTS. The first run also compiles the model.", err=True)
    for example in EXAMPLES:
        click.echo(f"\n{demonstrate(example, out)}")
