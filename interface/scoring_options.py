"""Options of the commands that judge models, and what they turn into."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cotarget.data.errors import InputError, warn
from cotarget.data.files.destinations import check_folder

from . import options

if TYPE_CHECKING:
    import pandas as pd

    from cotarget.data.columns import Series
    from cotarget.data.files.reading import TableFile
    from cotarget.evaluation.assessment import Assessment
    from cotarget.models.kernels import Kernel
    from cotarget.reporting.pages import Page

METHODS = click.Choice(["auto", *options.METHODS.choices], case_sensitive=False)
AUTO_HELP = "auto is quadrature where it applies; else NUTS or, to cross-validate, the estimate."

one_method = click.option(
    "--method", default="auto", show_default=True, type=METHODS, help=AUTO_HELP
)


def listed(kind: Any) -> dict[str, Any]:
    """For an option that may be repeated, or hold several values between commas."""

    def gather(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[Any]:
        items = (item for text in given for item in split_outside_brackets(text))
        return [kind.convert(item, option, context) for item in items]

    return {"multiple": True, "callback": gather}


def split_outside_brackets(text: str) -> list[str]:
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def kernels(default: str) -> Callable[[options.Command], options.Command]:
    return click.option(
        "--kernel",
        **listed(click.STRING),
        metavar="K,K",
        help=f"One or more of {options.KERNEL_HELP} 'paper' is its three.  [default: {default}]",
    )


def read_kernels(texts: Sequence[str]) -> list[Kernel]:
    from cotarget.evaluation.candidates import PAPER_KERNELS
    from cotarget.models.kernels import as_kernel

    return [k for text in texts for k in (PAPER_KERNELS if text == "paper" else [as_kernel(text)])]


questions = options.together(
    options.positive,
    click.option(
        "--alpha",
        **listed(click.FLOAT),
        metavar="A,A",
        help="Costs of a miss; a false alarm costs 1 - alpha.  [default: 0.2, 0.5, 0.8]",
    ),
    click.option("--group", metavar="COLUMN", help="A coarser unit, such as a patient or a site."),
    click.option(
        "--group-pattern",
        metavar="REGEX",
        help="The part of --group, or else of the subject's id, that names the group: '^[^_]+'.",
    ),
    options.names("--subgroups", "Columns to give the results by, such as sex or age."),
    options.names("--against", "Columns of probabilities, classes or ratings, as in 'pirads>=4'."),
    click.option(
        "--versus",
        multiple=True,
        type=options.FILE,
        metavar="MODEL.nc",
        help="Another saved model to compare with. Cross-validation refits it, with its options.",
    ),
    options.earlier_only,
)

scoring = options.together(
    questions,
    click.option(
        "--reveal",
        type=float,
        metavar="SHARE|N",
        help="Tell the model so many of each scored subject's labels, and score the rest.",
    ),
    click.option("--importance", is_flag=True, help="Add what each column is worth."),
    click.option("--out", type=options.FILE, help="Write the rows and their predictions here."),
    click.option("--scores", type=options.FILE, help="Write every score and interval here."),
    click.option("--calibration", type=options.FILE, help="Write predicted and observed rates."),
    click.option("--tables", type=options.FILE, metavar="FOLDER", help="Write every table as CSV."),
)
OUTPUTS = ("out", "scores", "calibration")


def _read_folds(_: click.Context, __: click.Parameter, text: str) -> int | str | None:
    if not (text.isdecimal() or text in ("auto", "loo")):
        raise click.BadParameter(f"{text!r} is not a number of folds, 'loo' or 'auto'.")
    return int(text) if text.isdecimal() else None if text == "loo" else text


refitting = options.together(
    click.option(
        "--folds",
        default="auto",
        metavar="N|loo|auto",
        callback=_read_folds,
        help="loo leaves out one subject or group at a time. So does auto, but it takes 5 folds "
        "under NUTS or the stack, and 10 in place of more than 50 refits.  [default: auto]",
    ),
    options.reducing,
    click.option(
        "--wanted-sensitivity",
        type=float,
        metavar="SHARE",
        help="Decide by the threshold with this sensitivity, which each fold chooses.",
    ),
    click.option("--learning-curve", is_flag=True, help="Say whether more subjects would help."),
    click.option(
        "--jobs", default=1, type=click.IntRange(1), metavar="N", help="Processes for refits."
    ),
)


def check_outputs(given: dict[str, Any], inputs: Sequence[Path]) -> None:
    options.check_outputs([given[name] for name in OUTPUTS], [*inputs, *given["versus"]])
    if folder := given["tables"]:
        check_folder(folder)
    for path in inputs if folder else ():
        if path.resolve().parent == folder.resolve() and path.suffix.lower() == ".csv":
            raise InputError(
                f"--tables could replace {path}. Give the results a folder of their own."
            )


def read_questions(rows: pd.DataFrame, given: dict[str, Any], subject: str) -> dict[str, Any]:
    """The arguments that `cross_validate`, `score_model` and `report` share."""
    shared = {
        name: given[name] for name in ("positive", "subgroups", "against", "earlier_only", "seed")
    }
    return shared | {"alpha": given["alpha"] or None, "groups": read_groups(rows, given, subject)}


def read_models(given: dict[str, Any], kernels: Sequence[Kernel]) -> dict[str, Any]:
    """By name: any stack, the paper's model with each kernel, and those to compare with."""
    is_stack, is_stated = options.lineup(given)
    models: dict[str, Any] = {**options.stack_or_copula(given)} if is_stack else {}
    for kernel in kernels:
        model = options.classifier(given, str(kernel), "nuts", with_covariates=is_stated)
        models[str(model.specification())] = model
    return with_versus(models, given)


def with_versus(models: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Each saved model goes by the name of its file."""
    from cotarget.estimators.loading import load

    for path in given["versus"]:
        if path.stem in models:
            raise InputError(f"Two models would be called {path.stem!r}. Rename the file {path}.")
        model = load(path)
        # A refit to a wider table must not take up columns that the model never had.
        columns = model.trained_.encoding
        model.set_params(covariates=[c.name for c in columns.covariates], coords=columns.coords)
        if model.screen is None:
            model.set_params(features=columns.inputs)
        elif model.features is None and "folds" in given:
            warn(f"{path} names no features, so each fold screens all those of this table.")
        models = models | {path.stem: model}
    return models


def read_groups(rows: pd.DataFrame, given: dict[str, Any], subject: str) -> Series | None:
    from cotarget.data.columns import cell, find

    if given["group"] is None and given["group_pattern"] is None:
        return None
    ids: Series = rows[find(rows, given["group"] or subject)]
    if given["group_pattern"] is None:
        return ids
    try:
        pattern = re.compile(given["group_pattern"])
    except re.error as error:
        raise InputError(f"--group-pattern is no regular expression: {error}.") from None
    # With brackets of its own, the pattern means what the first pair holds.
    groups = ids.str.extract(pattern.pattern if pattern.groups else f"({pattern.pattern})").iloc[
        :, 0
    ]
    if (unmatched := groups.isna().to_numpy()).any():
        raise InputError(
            f"{cell(rows, ids.name, unmatched)} holds {ids[unmatched].iloc[0]!r}, which "
            "--group-pattern does not match."
        )
    return groups.rename(str(ids.name))


def tell_results(
    result: Assessment,
    file: TableFile,
    given: dict[str, Any],
    shifts: pd.DataFrame | None = None,
    page: Page | None = None,
) -> None:
    """Write the files that were asked for, and print the rest."""
    from cotarget import answers, findings
    from cotarget.data.files.carrying import carried
    from cotarget.data.files.writing import has_types, write_table
    from cotarget.text import describe_assessment

    name, more, tables = next(iter(result.models)), [], {}
    if given["importance"]:
        more.append(findings.importance(result, name))
        tables["importance"] = result.importance().reset_index()
    if given.get("learning_curve"):
        more.append(findings.learning_curve(result, name))
        tables["learning_curve"] = result.learning_curve().reset_index()
    if shifts is not None:
        more.append(findings.shift(shifts))
        tables["shift"] = shifts.reset_index()
    makers: dict[str, Callable[[], pd.DataFrame]] = {
        "out": lambda: answers.held_out_rows(
            result, carried(file, with_types=has_types(given["out"]))
        ),
        "scores": lambda: answers.all_scores(result),
        "calibration": lambda: answers.by_level(result, "calibration"),
    }
    files = {given[option]: make() for option, make in makers.items() if given[option]}
    if folder := given["tables"]:
        tables = answers.all_tables(result) | tables
        files = {folder / f"{stem}.csv": each for stem, each in tables.items()} | files
    with options.writing_then_printing(describe_assessment(result, more), folder):
        for path, each in files.items():
            write_table(each, path)
        if page is not None:
            page.save(given["report"])
    if written := [*files, *filter(None, [given.get("report")])]:
        click.echo(f"Wrote {', '.join(map(str, written))}.", err=True)
