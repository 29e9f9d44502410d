"""`cotarget study`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cotarget.data.errors import InputError
from cotarget.data.files.destinations import check_destination, write_file

from .. import options

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@click.command()
@click.argument("name")
@click.option("--replicates", type=int, help="Of each scenario.  [default: 200; checks: 500]")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=A,B",
    help="Other values for a scenario, as in --set rho=0.2,0.6 --set subjects=30.",
)
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0))
@click.option("--jobs", default=1, show_default=True, type=click.IntRange(1), help="Processes.")
@click.option(
    "--out", type=options.FILE, help="A table of estimates; in a .nc, each replicate too."
)
def study(
    name: str,
    replicates: int | None,
    settings: tuple[str, ...],
    seed: int,
    jobs: int,
    out: Path | None,
) -> None:
    """Run the simulation study NAME. All its data is simulated.

    \b
    table3            the paper's Table 3: subsamples of 10 patients
    figure3           its Figure 3, by design, subjects, delta and rho (about 10 minutes)
    misspecification  its compound kernel, when the truth is exponential
    checks            the size and power of the tests of `cotarget check`
    sbc               simulation-based calibration of the two PyMC models
    calibration       calibration of the configuration probabilities
    intervals         how often the intervals of probabilities hold the truth
    scores            the same for those of the AUC, sensitivity and calibration slope
    """
    from cotarget.data.files.writing import check_table_name, write_table
    from cotarget.estimators.storage import as_netcdf
    from cotarget.evaluation.studies.catalogue import named
    from cotarget.text import describe_study

    whole = out is not None and out.suffix.lower() == ".nc"
    if out is not None:
        check_destination(out)
        if not whole:
            check_table_name(out)
    result = named(name, replicates, dict(map(_setting, settings))).run(seed, jobs)
    with options.writing_then_printing(describe_study(result)):
        if out is not None and whole:
            write_file(out, as_netcdf(result))
        elif out is not None:
            write_table(_long_table(result), out)


def _setting(text: str) -> tuple[str, list[str]]:
    name, equals, values = text.partition("=")
    if not equals:
        raise InputError(f"Write --set like rho=0.2,0.6, not {text!r}.")
    return name.strip(), options.split(values)


def _long_table(result: xr.Dataset) -> pd.DataFrame:
    """One row for each estimate."""
    order = result["estimate"].dims
    table = result.drop_dims("replicate").to_dataframe(order)
    return table[table["count"] > 0].reset_index()
