"""`cotarget cv`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cotarget.data.errors import InputError

from .. import options, scoring_options
from ..scoring_options import listed

if TYPE_CHECKING:
    import pandas as pd

    from cotarget.estimators.classifiers import JointClassifier

COUNT = click.IntRange(1)


def _read_folds(_: click.Context, __: click.Parameter, text: str) -> int | str | None:
    if not (text.isdecimal() or text in ("auto", "loo")):
        raise click.BadParameter(f"{text!r} is not a number of folds, 'loo' or 'auto'.")
    return int(text) if text.isdecimal() else None if text == "loo" else text


@click.command()
@click.argument("table", type=options.FILE)
@options.columns
@options.stacking
@scoring_options.kernels("compound")
@click.option(
    "--method",
    **listed(scoring_options.METHODS),
    metavar="M,M",
    help=f"Of auto, quadrature, nuts, empirical. {scoring_options.AUTO_HELP}  [default: auto]",
)
@click.option("--paper", is_flag=True, help="Table 2: its kernels, full and empirical Bayes, glm.")
@click.option(
    "--folds",
    default="auto",
    metavar="N|loo|auto",
    callback=_read_folds,
    help="loo leaves out one subject or group at a time. So does auto, but it takes 5 folds under "
    "NUTS or the stack, and 10 in place of more than 50 refits.  [default: auto]",
)
@scoring_options.scoring
@options.names("--baselines", "Of BDA, LDA, QDA, logistic, glm; or none.  [default: all but glm]")
@click.option("--screen", type=COUNT, metavar="N", help="Keep the N best features of each fold.")
@click.option("--pca", type=COUNT, metavar="N", help="Keep N principal components in each fold.")
@click.option("--subsets", is_flag=True, help="Instead, score subsets of the features.")
@click.option("--sensitivity", is_flag=True, help="Instead, try other priors on rho or the scale.")
@click.option("--jobs", default=1, type=COUNT, metavar="N", help="Processes for refitted folds.")
@options.richer
@options.sampling
@options.reading
@options.plugin
def cv(table: Path, **given: Any) -> None:
    """Classify each subject of a labelled TABLE from the others, beside the usual classifiers.

    It scores the stack, with the paper's model beside it. Any option of one model, such as --kernel
    compound, scores that model instead; with --auto, beside the stack.
    """
    from cotarget.evaluation.cross_validation import cross_validate
    from cotarget.text import describe_assessment

    options.check_outputs([given[name] for name in scoring_options.OUTPUTS], [table])
    kernels, methods, baselines = _lineup(given)
    is_stack, is_stated = options.lineup(given)
    model = options.classifier(given, str(kernels[0]), "nuts", with_covariates=is_stated)
    rows = options.read_labelled(table, given, *filter(None, [given["group"]]))
    with options.naming(table):
        shared = {name: given[name] for name in ("positive", "screen", "pca", "reveal", "seed")}
        shared |= {"cv": given["folds"], "alpha": given["alpha"] or None, "n_jobs": given["jobs"]}
        shared["groups"] = scoring_options.read_groups(rows, given, given["subject"])
        if given["subsets"] or given["sensitivity"]:
            _vary(model, rows, given, shared | {"methods": methods[0]})
            return
        models = {**options.stack_or_copula(given), "": model} if is_stack else {"": model}
        shared |= {"kernels": kernels, "methods": methods, "skip_failures": not is_stated}
        result = cross_validate(models, rows, given["label"], baselines=baselines, **shared)
    scoring_options.write_results(result, table, rows, given)
    click.echo(describe_assessment(result))


def _lineup(given: dict[str, Any]) -> tuple[list[Any], list[str], list[str]]:
    """The kernels, the methods and the baselines."""
    from cotarget.evaluation.cross_validation import BASELINES

    paper = given["paper"]
    kernels = scoring_options.read_kernels(given["kernel"] or ["paper" if paper else "compound"])
    methods = given["method"] or (["auto", "empirical"] if paper else ["auto"])
    names = given["baselines"] or (["BDA", "LDA", "QDA", "glm"] if paper else BASELINES)
    if given["subsets"] or given["sensitivity"]:
        extra = [name for name in ("out", "calibration", "baselines") if given[name]]
        extra += options.typed_for_the_stack(given)
        if len(kernels) * len(methods) > 1 or extra or given["subsets"] == given["sensitivity"]:
            raise InputError(
                "--subsets and --sensitivity go one at a time, with one kernel and one method and "
                "no baselines. --scores writes their table."
            )
    return kernels, methods, [name for name in names if name != "none"]


def _vary(
    model: "JointClassifier", rows: "pd.DataFrame", given: dict[str, Any], shared: dict[str, Any]
) -> None:
    from cotarget.data.files.writing import write_table
    from cotarget.evaluation.sensitivity import feature_subsets, prior_sensitivity
    from cotarget.text import describe_variations

    if given["subsets"]:
        found = feature_subsets(model, rows, given["label"], **shared)
        title, note = "Subsets of the features", "The best was chosen by these very scores."
    else:
        found = prior_sensitivity(model, rows, given["label"], **shared)
        title, note = "Other priors", "Changes in held-out predictions are from the first row."
    if given["scores"]:
        write_table(found.reset_index(), given["scores"])
    click.echo(describe_variations(title, found, note))
