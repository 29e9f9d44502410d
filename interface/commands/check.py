"""`cotarget check`"""

from pathlib import Path
from typing import Any

import click

from .. import options


@click.command()
@click.argument("table", type=options.FILE)
@options.columns
@click.option("--kernel", default="compound", show_default=True, help=options.KERNEL_HELP)
@click.option("--level", default=0.01, show_default=True, help="Of each test.")
@click.option("--resamples", default=999, show_default=True, help="For each p-value.")
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0))
@click.option("--out", type=options.FILE, help="Write the findings here, as a table.")
@click.option("--subjects", type=options.FILE, help="Write how outlying each subject is here.")
@click.option("--targets", type=options.FILE, help="Write how outlying each target is here.")
@options.reading
@options.plugin
def check(table: Path, kernel: str, level: float, resamples: int, **given: Any) -> None:
    """Check what the model assumes against a labelled TABLE, and print the paper's Table 1.

    A flagged check says what to try next. It is no error: the exit status stays 0.
    """
    from cotarget.data.files.writing import write_table
    from cotarget.estimators.joint import JointClassifier
    from cotarget.evaluation.checks import checking
    from cotarget.models.kernels import as_kernel

    outputs = [given["out"], given["subjects"], given["targets"]]
    options.check_outputs(outputs, [table])
    model = JointClassifier(
        **{name: given[name] for name in (*options.COLUMNS, "ordered")}, kernel=as_kernel(kernel)
    )
    rows = options.read_labelled(table, given).rows
    with options.naming(table):
        found = checking.check(
            model, rows, given["label"], level=level, resamples=resamples, seed=given["seed"]
        )
    tables = (
        found.to_frame(),
        found.subjects.rename_axis("subject"),
        found.targets.rename_axis("row"),
    )
    with options.writing_then_printing(f"{found}\n\nTable 1\n{found.table_1}"):
        for result, path in zip(tables, outputs, strict=True):
            if path is not None:
                write_table(result.reset_index(), path)
