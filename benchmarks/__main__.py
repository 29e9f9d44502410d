import os
import platform
import warnings
from importlib.metadata import version
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

import cotarget as ct

from . import accuracy, features, growth, prediction, real, sampling
from .timing import print_table

SIMULATED = {
    "prediction": prediction.measure,
    "sampling": sampling.measure,
    "growth": growth.measure,
    "features": features.measure,
    "accuracy": accuracy.measure,
}
SECTIONS = (*SIMULATED, "real")


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="For the section real.")
def main(sections: tuple[str, ...], data: Path | None) -> None:
    """Print the tables of docs/performance.md, or some SECTIONS. Run nothing else meanwhile."""
    if "real" in sections and data is None:
        raise click.UsageError("The section real needs --data, a folder with the public tables.")
    # Neither side gains from BLAS threads on matrices this small, and scikit-learn loses by them.
    threadpool_limits(1)
    warnings.simplefilter("ignore", ct.CotargetWarning)
    packages = ", ".join(f"{name} {version(name)}" for name in ("pymc", "numpy", "scikit-learn"))
    click.echo(f"Python {platform.python_version()}, {packages}; {os.cpu_count()} cores")
    for name in sections or SECTIONS:
        if name in SIMULATED:
            print_table(SIMULATED[name]())
        elif data is not None:
            print_table(real.measure(data))


main()
