"""Options of the commands that judge models, and what they turn into."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cotarget.data.errors import InputError

from . import options

if TYPE_CHECKING:
    import pandas as pd

    from cotarget.data.columns import Series
    from cotarget.evaluation.assessment import Assessment
    from cotarget.models.kernels import Kernel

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


def read_kernels(texts: Sequence[str]) -> list["Kernel"]:
    from cotarget.evaluation.candidates import PAPER_KERNELS
    from cotarget.models.kernels import as_kernel

    return [k for text in texts for k in (PAPER_KERNELS if text == "paper" else [as_kernel(text)])]


scoring = options.together(
    options.positive,
    click.option(
        "--alpha",
        **listed(click.FLOAT),
        metavar="A,A",
        help="Costs of a miss; a false alarm costs 1 - alpha.  [default: 0.2, 0.5, 0.8]",
    ),
    click.option("--group", metavar="COLUMN", help="A coarser unit, such as a scan's patient."),
    click.option(
        "--group-pattern",
        metavar="REGEX",
        help="The part of --group, or else of the subject's id, that names the group: '^[^_]+'.",
    ),
    click.option(
        "--reveal",
        type=float,
        metavar="SHARE|N",
        help="Tell the model so many of each scored subject's labels, and score the rest.",
    ),
    click.option("--out", type=options.FILE, help="Write the rows and their predictions here."),
    click.option("--scores", type=options.FILE, help="Write every score and interval here."),
    click.option("--calibration", type=options.FILE, help="Write predicted and observed rates."),
)
OUTPUTS = ("out", "scores", "calibration")


def read_groups(rows: "pd.DataFrame", given: dict[str, Any], subject: str) -> "Series | None":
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


def write_results(
    result: "Assessment", table: Path, rows: "pd.DataFrame", given: dict[str, Any]
) -> None:
    from cotarget import answers
    from cotarget.data.files.writing import write_table

    makers: dict[str, Callable[[Assessment], pd.DataFrame]] = {
        "out": lambda result: answers.held_out_rows(result, options.as_typed(table, rows, given)),
        "scores": answers.all_scores,
        "calibration": answers.all_calibration,
    }
    for name, make in makers.items():
        path: Path | None = given[name]
        if path is not None:
            write_table(make(result), path)
            click.echo(f"Wrote {path}.", err=True)
