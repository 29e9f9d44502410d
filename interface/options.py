"""Options that several commands share, and what they turn into."""

import csv
import os
import runpy
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from cotarget.data.errors import InputError, WriteError, warn
from cotarget.data.files.destinations import (
    all_or_none,
    check_destination,
    write_standard_output,
)

if TYPE_CHECKING:
    from cotarget.data.files.reading import TableFile
    from cotarget.estimators.base import Estimator
    from cotarget.estimators.conditional import ConditionalEstimator
    from cotarget.estimators.joint import JointClassifier

Command = Callable[..., Any]


class HomePath(click.Path):
    """A shell on Windows leaves `~` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111 (never raises)


FILE = HomePath(path_type=Path)


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def split(text: str) -> list[str]:
    """Items between commas; quotes protect one that has a comma of its own."""
    items = next(csv.reader([text], skipinitialspace=True), [])
    return [item.strip() for item in items if item.strip()]


def names(flag: str, help_text: str, metavar: str = "A,B") -> Callable[[Command], Command]:
    def gather(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
        return [item for text in given for item in split(text)] if given else None

    return click.option(flag, multiple=True, metavar=metavar, callback=gather, help=help_text)


def _read_probabilities(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, str] | None:
    columns: dict[str, str] = {}
    for item in (item for text in given for item in split(text)):
        label, _sign, column = (part.strip() for part in item.rpartition("="))
        if not (label and column) or label in columns:
            raise click.BadParameter(f"write it like tumor=p_network, each class once: {item!r}.")
        columns[label] = column
    return columns or None


def _run_plugin(_: click.Context, __: click.Parameter, path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    from cotarget.models.kernels import KERNELS

    defined = runpy.run_path(str(path))
    for name, kind in KERNELS.items():
        if defined.get(kind.__name__) is kind and name != (taken := kind.__name__.lower()):
            warn(f"{taken!r} is cotarget's kernel. The one in {path} is called {name!r}.")
    return defined


reading = together(
    click.option("--decimal", type=click.Choice([".", ","]), help="The mark, if it is ambiguous."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option(
        "--encoding", metavar="NAME", help="Of a text file that is not Unicode: gbk, cp1251, ..."
    ),
)

plugin = click.option(
    "--plugin",
    type=HomePath(exists=True, dir_okay=False, path_type=Path),
    callback=_run_plugin,
    help="A Python file to run first, which defines your own kernels or functions.",
)

columns = together(
    click.option("--subject", default="subject", metavar="COLUMN", help="[default: subject]"),
    click.option("--label", default="label", metavar="COLUMN", help="[default: label]"),
    names("--features", "Names or globs.  [default: the columns of numbers but x, y and z]"),
    names("--exclude", "Names or globs to leave out of the features."),
    names("--log", "Features to take logarithms of."),
    names(
        "--coords", "For distances between targets.  [default: x, y, z, where they exist]", "X,Y,Z"
    ),
    names("--covariates", "Numbers or categories to condition on, such as age, sex or site."),
    names("--classes", "The classes to keep; rows of others are left out."),
    click.option("--ordered", is_flag=True, help="--classes run from the mildest to the worst."),
)

reducing = together(
    click.option("--screen", type=click.IntRange(1), metavar="N", help="Keep the N best features."),
    click.option("--pca", type=click.IntRange(1), metavar="N", help="Keep N principal components."),
)

KERNEL_HELP = (
    "independent, compound, exponential, gaussian, power, spherical, circular or matern, perhaps "
    "with settings: 'exponential(scale=(0, 120), nugget=0)'."
)
METHODS = click.Choice(["nuts", "quadrature", "empirical"], case_sensitive=False)

sampling = together(
    click.option("--draws", default=1000, show_default=True, help="Draws in each of four chains."),
    click.option("--tune", type=int, help="Steps to tune each chain.  [default: 200 or 400]"),
    click.option("--target-accept", type=float, help="Nearer 1, NUTS takes smaller steps."),
    click.option("--seed", default=0, show_default=True, type=click.IntRange(0)),
)

richer = together(
    click.option("--shrink", is_flag=True, help="Shrink the class covariances together."),
    click.option(
        "--effects",
        type=click.Choice(["subject", "class", "both"]),
        help="What moves targets together: the whole subject's, or one class's in a subject.",
    ),
    click.option("--tails", type=click.Choice(["normal", "heavy"]), help="heavy resists outliers."),
    click.option(
        "--label-prior",
        type=click.Choice(["rates", "counts", "neighbours"]),
        help="What is learned of configurations.  [default: rates]",
    ),
)

stacking = together(
    click.option(
        "--auto", is_flag=True, help="The stack of variants: the default, unless a model is stated."
    ),
    click.option(
        "--same-design",
        is_flag=True,
        help="For the stack: new subjects have their classes by the training study's design.",
    ),
    click.option("--copula", is_flag=True, help="In place of the stack, its copula alone."),
    click.option(
        "--probabilities",
        multiple=True,
        metavar="CLASS=COLUMN",
        callback=_read_probabilities,
        help="For the stack: held-out probabilities of a class, from a network or a reader.",
    ),
)
COLUMNS = ("subject", "features", "exclude", "log", "coords", "classes", "covariates")
OF_THE_STACK = ("auto", "same_design", "copula", "probabilities")
OF_ONE_MODEL = ("kernel", "method", "shrink", "effects", "tails", "label_prior")
OF_CV = ("paper", "subsets", "sensitivity")
OF_NUTS = ("draws", "tune", "target_accept")

OF_EVERY_MODEL = ("classes", "ordered", "screen", "pca")

positive = click.option("--positive", metavar="CLASS,CLASS", help="The class or classes to detect.")
earlier_only = click.option(
    "--earlier-only", metavar="COLUMN", help="Times: classify each target without any later one."
)


def read_file(
    path: Path, given: dict[str, Any], text: Sequence[str], required: Sequence[str]
) -> TableFile:
    from cotarget.data.files.reading import TableFile

    how = {name: given[name] for name in ("decimal", "sheet", "encoding")}
    return TableFile(path, text=text, required=required, **how)


def read_labelled(path: Path, given: dict[str, Any]) -> TableFile:
    required = [given["subject"], given["label"], *filter(None, [given.get("group")])]
    return read_file(path, given, required, required)


def classifier(
    given: dict[str, Any], kernel: str, method: str, *, with_covariates: bool = True
) -> JointClassifier:
    """Where it only stands beside the stack, it is the paper's own, without covariates."""
    from cotarget.estimators.joint import JointClassifier
    from cotarget.evaluation.candidates import for_one_model
    from cotarget.inference.draws import Sampling
    from cotarget.models.kernels import as_kernel

    Sampling(given["draws"], given["tune"], target_accept=given["target_accept"])
    model = JointClassifier(
        **for_one_model(given, with_covariates=with_covariates),
        **{name: given[name] for name in (*OF_EVERY_MODEL, *OF_NUTS) if name in given},
        kernel=as_kernel(kernel),
        method=method,
        covariance_prior="shrunk" if given["shrink"] else None,
        effects=given["effects"],
        tails=given["tails"] or "normal",
        label_prior=given["label_prior"] or "rates",
        random_state=given["seed"],
    )
    model.specification()  # so that options which do not go together are refused before any work
    return model


def stack_or_copula(given: dict[str, Any]) -> dict[str, ConditionalEstimator]:
    """By name."""
    from cotarget.estimators.conditional import AutoClassifier, CopulaClassifier

    if given["auto"] and given["copula"]:
        raise InputError("--copula takes the place of the stack, so leave out --auto.")
    settings = {name: given[name] for name in (*COLUMNS, *OF_EVERY_MODEL, "probabilities")}
    kind = CopulaClassifier if given["copula"] else AutoClassifier
    return {
        kind.tag: kind(**settings, same_design=given["same_design"], random_state=given["seed"])
    }


def lineup(given: dict[str, Any]) -> tuple[bool, bool]:
    """Whether the stack is wanted, and whether a model is stated."""
    is_stated = bool(typed_for_one_model())
    return bool(typed_for_the_stack(given)) or not is_stated, is_stated


def typed_for_the_stack(given: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in OF_THE_STACK if given[name]]


def typed_for_one_model() -> list[str]:
    """The options on the command line that state a model, in place of the stack."""
    source, typed = click.get_current_context().get_parameter_source, ParameterSource.COMMANDLINE
    stating = (*OF_ONE_MODEL, *OF_NUTS, *OF_CV)
    return [f"--{name.replace('_', '-')}" for name in stating if source(name) == typed]


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, tables that could not be written or would replace one another."""
    from cotarget.data.files.writing import check_table_name

    paths = [path for path in outputs if path is not None]
    for path in paths:
        check_destination(path, [given for given in inputs if given])
        check_table_name(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Two of the outputs are the same file. Give each its own name.")


def check_model_name(path: Path, inputs: Sequence[Path]) -> None:
    check_destination(path, inputs)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise InputError(f"{path} is the name of a table, and --out is the model. End it in .nc.")


def save_model(model: Estimator, path: Path, *, log_likelihood: bool = False) -> None:
    """If the write fails, the fit goes to the temporary folder, which is often on another disk."""
    try:
        model.save(path, log_likelihood)
    except WriteError as error:
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="cotarget-"))  # which only its owner can read
            model.save(folder / path.name, log_likelihood)
        except OSError, WriteError:
            if folder is not None:
                shutil.rmtree(folder, ignore_errors=True)
            raise error from None
        raise WriteError(f"{error} The model was kept as {folder / path.name}; move it.") from None
    click.echo(f"Saved the model to {path}.", err=True)


@contextmanager
def writing_then_printing(text: str, folder: Path | None = None) -> Iterator[None]:
    """Write a command's files, and print its `text`. If either fails, the other is still done."""
    try:
        with all_or_none(folder):
            yield
    except InputError:
        write_standard_output(text)
        raise
    write_standard_output(text)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
