"""`cotarget fit`"""

from pathlib import Path
from typing import Any

import click

from cotarget.data.files.destinations import write_standard_output

from .. import options


@click.command()
@click.argument("table", type=options.FILE)
@click.option("--out", required=True, type=options.FILE, metavar="MODEL.nc", help="The model.")
@options.columns
@options.reducing
@options.stacking
@click.option(
    "--kernel", default="compound", help=f"{options.KERNEL_HELP} Of a stated model: compound."
)
@click.option("--method", default="nuts", type=options.METHODS, help="Of a stated model: nuts.")
@options.richer
@options.sampling
@click.option(
    "--log-likelihood",
    is_flag=True,
    help="Save a stated model's draws by subject, from which rows can be worked out.",
)
@options.reading
@options.plugin
def fit(table: Path, out: Path, kernel: str, method: str, **given: Any) -> None:
    """Fit a model to a labelled TABLE with one row for each target, and save it.

    The model is a stack, weighed on held-out subjects. Any option of one model, such as --kernel
    compound, states that model instead. A target that was not verified has a blank label.
    """
    from cotarget.data.errors import InputError
    from cotarget.text import describe_fit

    options.check_model_name(out, [table])
    is_stack, is_stated = options.lineup(given)
    if is_stack and is_stated:
        raise InputError(
            f"{options.typed_for_the_stack(given)[0]} is for the stack or its copula, which "
            "take no option of the paper's model. "
            f"Leave out {', '.join(options.typed_for_one_model())}."
        )
    if is_stack and given["log_likelihood"]:
        raise InputError("A stack has no one log likelihood. State a model: --kernel compound.")
    (model,) = (
        options.stack_or_copula(given).values()
        if is_stack
        else [options.classifier(given, kernel, method)]
    )
    rows = options.read_labelled(table, given).rows
    with options.naming(table):
        model.fit(rows, given["label"])
    options.save_model(model, out, log_likelihood=given["log_likelihood"])
    write_standard_output(describe_fit(model, rows, given["label"]))
