"""`cotarget cv`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cotarget.data.errors import InputError

from .. import options, scoring_options
from ..scoring_options import listed

if TYPE_CHECKING:
    import pandas as pd

    from cotarget.estimators.joint import JointClassifier

NOT_FOR_VARIATIONS = (
    *("out", "calibration", "tables", "baselines", "against", "versus", "subgroups"),
    *("wanted_sensitivity", "importance", "learning_curve"),
)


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
@scoring_options.refitting
@scoring_options.scoring
@options.names(
    "--baselines", "Of alone, BDA, LDA, QDA, logistic, glm, rates; or none.  [default: all but glm]"
)
@click.option("--subsets", is_flag=True, help="Instead, score subsets of the features.")
@click.option("--sensitivity", is_flag=True, help="Instead, try other priors on rho or the scale.")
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

    scoring_options.check_outputs(given, [table])
    kernels, methods, baselines = _lineup(given)
    is_stated = options.lineup(given)[1]
    models = scoring_options.read_models(given, kernels)
    file = options.read_labelled(table, given)
    rows = file.rows
    with options.naming(table):
        shared = scoring_options.read_questions(rows, given, given["subject"])
        shared |= {"cv": given["folds"], "reveal": given["reveal"], "n_jobs": given["jobs"]}
        if given["subsets"] or given["sensitivity"]:
            _vary(next(iter(models.values())), rows, given, shared | {"methods": methods[0]})
            return
        shared |= {"methods": methods, "skip_failures": not is_stated, "baselines": baselines}
        shared["wanted_sensitivity"] = given["wanted_sensitivity"]
        result = cross_validate(models, rows, given["label"], **shared)
    scoring_options.tell_results(result, file, given)


def _lineup(given: dict[str, Any]) -> tuple[list[Any], list[str], list[str]]:
    """The kernels, the methods and the baselines."""
    from cotarget.evaluation.cross_validation import BASELINES

    paper = given["paper"]
    kernels = scoring_options.read_kernels(given["kernel"] or ["paper" if paper else "compound"])
    methods = given["method"] or (["auto", "empirical"] if paper else ["auto"])
    names = given["baselines"] or (["BDA", "LDA", "QDA", "glm"] if paper else BASELINES)
    if given["subsets"] or given["sensitivity"]:
        extra = [name for name in NOT_FOR_VARIATIONS if given[name]]
        extra += options.typed_for_the_stack(given)
        if len(kernels) * len(methods) > 1 or extra or given["subsets"] == given["sensitivity"]:
            raise InputError(
                "--subsets and --sensitivity go one at a time, with one kernel and one method and "
                "no baselines or further results. --scores writes their table."
            )
    return kernels, methods, [name for name in names if name != "none"]


def _vary(
    model: JointClassifier, rows: pd.DataFrame, given: dict[str, Any], shared: dict[str, Any]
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
    with options.writing_then_printing(describe_variations(title, found, note)):
        if given["scores"]:
            write_table(found.reset_index(), given["scores"])
