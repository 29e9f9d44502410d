"""`cotarget compare`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cotarget.data.errors import InputError

from .. import options, scoring_options

if TYPE_CHECKING:
    from cotarget.estimators.joint import JointClassifier


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=options.FILE, metavar="[TABLE] [MODEL.nc]..."
)
@options.columns
@scoring_options.kernels("independent, compound and, given coordinates, exponential and spherical")
@scoring_options.one_method
@click.option("--out", type=options.FILE, help="Write the comparison here.")
@click.option("--subjects", type=options.FILE, help="Write each subject's terms and Pareto k here.")
@options.richer
@options.sampling
@options.reading
@options.plugin
def compare(files: tuple[Path, ...], out: Path | None, subjects: Path | None, **given: Any) -> None:
    """Rank models by leave-one-subject-out density and DIC.

    Fits each --kernel to a labelled TABLE, or takes saved models, or both. For how well they
    classify, see `cotarget cv`.
    """
    from cotarget.data.files.writing import write_table
    from cotarget.estimators.loading import load
    from cotarget.evaluation.comparison import compare_by_subject, rank
    from cotarget.text import describe_comparison

    files = tuple(match for path in files for match in _matching(path))
    options.check_outputs([out, subjects], files)
    saved = [path for path in files if _is_model(path)]
    tables = [path for path in files if path not in saved]
    if len(tables) > 1 or (given["kernel"] and not tables):
        raise InputError("Give one table, to fit each --kernel to, or saved models, or both.")
    models: dict[str, Any] = {str(path): load(path) for path in saved}
    for table in tables:
        models |= _fitted(table, given)
    by_subject = compare_by_subject(models)
    ranked = rank(by_subject)
    with options.writing_then_printing(describe_comparison(ranked)):
        for result, path in ((ranked, out), (by_subject, subjects)):
            if path is not None:
                write_table(result.reset_index(), path)


def _matching(path: Path) -> list[Path]:
    """A shell on Windows leaves `*.nc` as it is."""
    return [path] if path.exists() else sorted(path.parent.glob(path.name)) or [path]


def _is_model(path: Path) -> bool:
    from h5py import is_hdf5

    return path.suffix.lower() == ".nc" or bool(is_hdf5(path))


def _fitted(table: Path, given: dict[str, Any]) -> dict[str, JointClassifier]:
    from cotarget.data.cohort import Cohort
    from cotarget.data.errors import progress
    from cotarget.estimators.specification import METHODS
    from cotarget.evaluation.candidates import choose_method

    kernels = list(map(str, scoring_options.read_kernels(given["kernel"])))
    rows, models = options.read_labelled(table, given).rows, {}
    with options.naming(table):
        if not kernels:
            columns = {name: given[name] for name in options.COLUMNS}
            spatial = Cohort.from_table(
                rows, given["label"], **columns, require_coords=bool(given["coords"])
            )
            kernels = ["independent", "compound"]
            if spatial.encoding.coords and given["tails"] != "heavy":
                kernels += ["exponential", "spherical"]
        for kernel in progress(kernels, "Models"):
            model = options.classifier(given, kernel, "nuts")
            cohort = model.cohort(rows, given["label"])
            model.set_params(method=choose_method(model, cohort, given["method"], full_bayes=True))
            models[kernel] = model.fit_cohort(cohort)
    fits = (f"{kernel} by {METHODS[model.method].title}" for kernel, model in models.items())
    click.echo(f"Fitted {', '.join(fits)}.", err=True)
    return models
