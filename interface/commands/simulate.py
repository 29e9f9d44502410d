"""`cotarget simulate`"""

from pathlib import Path
from typing import Any

import click

from .. import options


@click.command()
@click.option("--out", type=options.FILE, help="[default: CSV on standard output]")
@click.option("--subjects", default=16, show_default=True, type=click.IntRange(1), help="Patients.")
@click.option(
    "--design",
    default="cohort",
    show_default=True,
    type=click.Choice(["cohort", "a", "b"], case_sensitive=False),
    help="A patient's regions: as in the paper's cohort; a, 1 to 4 of each class; or b, 3 or 4 "
    "normal and 1 or 2 tumor.",
)
@click.option(
    "--delta", default=1.0, show_default=True, help="Scales the difference of the class means."
)
@click.option(
    "--kernel",
    help="With a value for every parameter: 'exponential(scale=70, nugget=0)'.  "
    "[default: compound(rho=0.735)]",
)
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0))
@options.plugin
def simulate(out: Path | None, subjects: int, kernel: str | None, **given: Any) -> None:
    """Simulate a liver perfusion cohort from the model, in the shape of the paper's.

    Coordinates are in mm. Analyse the five features as logarithms: --log '*'.
    """
    import numpy as np

    from cotarget.data.files.writing import write_table
    from cotarget.models.kernels import as_kernel
    from cotarget.models.liver import KERNEL, draw_counts, liver_cohort

    options.check_outputs([out], [])
    rng = np.random.default_rng(given["seed"])
    counts = draw_counts(given["design"], subjects, rng)
    table = liver_cohort(counts, as_kernel(kernel or KERNEL), given["delta"], rng)
    write_table(table, out)
    click.echo(f"Simulated {len(table)} regions in {subjects} patients.", err=True)
