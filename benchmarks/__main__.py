import os
import platform
import warnings
from importlib.metadata import version
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

import cotarget as ct

from . import accuracy, features, growth, options, panel, prediction, real, sampling, stacked
from .timing import print_table

SIMULATED = {
    "prediction": prediction.measure,
    "sampling": sampling.measure,
    "growth": growth.measure,
    "growth-stack": growth.of_the_stack,
    "report": panel.report,
    "features": features.measure,
    "accuracy": accuracy.measure,
    "clusters": real.with_clusters,
    "auto-simulated": stacked.on_simulated_tables,
    "auto-partial": stacked.with_labels_by_suspicion,
    "auto-ungrouped": stacked.without_subjects,
}
PUBLIC = {
    "real": real.measure,
    "panel": panel.measure,
    "auto": stacked.on_public_tables,
    "auto-designed": stacked.on_designed_tables,
    "options": options.measure,
}
SECTIONS = (*SIMULATED, *PUBLIC)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="The public tables.")
def main(sections: tuple[str, ...], data: Path | None) -> None:
    """Print the measured tables of the docs, or some SECTIONS. Run nothing else meanwhile."""
    if data is None and (wanting := [name for name in sections if name in PUBLIC]):
        raise click.UsageError(f"{wanting[0]} needs --data, a folder with the public tables.")
    # Neither side gains from BLAS threads on matrices this small, and scikit-learn loses by them.
    threadpool_limits(1)
    warnings.simplefilter("ignore", ct.CotargetWarning)
    packages = ", ".join(f"{name} {version(name)}" for name in ("pymc", "numpy", "scikit-learn"))
    click.echo(f"Python {platform.python_version()}, {packages}; {os.cpu_count()} cores")
    for name in sections or SECTIONS:
        if name in SIMULATED:
            print_table(SIMULATED[name]())
        elif data is not None:
            print_table(PUBLIC[name](data))


main()
