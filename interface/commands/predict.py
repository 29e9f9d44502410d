"""`cotarget predict`"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cotarget.data.errors import InputError, row_listing, warn
from cotarget.data.files.destinations import all_or_none, check_folder

from .. import options

if TYPE_CHECKING:
    import pandas as pd


@click.command()
@click.argument("model", type=options.FILE)
@click.argument("table", type=options.FILE)
@click.option("--out", type=options.FILE, help="[default: CSV on standard output]")
@options.positive
@click.option("--alpha", type=float, help="The cost of a miss; a false alarm costs 1 - alpha.")
@click.option(
    "--loss", type=options.FILE, help="A table of costs: the column truth, then decisions."
)
@click.option("--loss-function", metavar="NAME", help="The plugin's loss(truth, decision).")
@click.option("--miss-all", default=0.0, help="An extra cost for finding no positive target.")
@click.option("--map", "use_map", is_flag=True, help="Decide on the most probable configuration.")
@click.option(
    "--prior",
    metavar="COLUMN|A=P,B=P",
    help="A column with each target's prior of the positive class, or a rate or column by class.",
)
@click.option("--prior-function", metavar="NAME", help="The plugin's weight(configuration).")
@click.option("--known", metavar="COLUMN", help="Labels that are known; blank elsewhere.")
@options.earlier_only
@click.option("--verify", is_flag=True, help="Add the drop in risk from learning each label.")
@click.option("--intervals", is_flag=True, help="Add an interval of each target's probability.")
@click.option("--interval-level", default=0.9, show_default=True, help="Of those intervals.")
@click.option("--training", type=options.FILE, help="The training table, for a stack's intervals.")
@click.option("--label", default="label", metavar="COLUMN", help="Its labels.  [default: label]")
@click.option("--subjects", type=options.FILE, help="Write a summary of each subject here.")
@click.option("--explain", type=options.FILE, help="Write the parts of each log odds here.")
@click.option("--pages", type=options.FILE, metavar="FOLDER", help="Write a page for each subject.")
@click.option(
    "--names", metavar="COLUMN", help="What those pages call each target.  [default: its row]"
)
@click.option("--configurations", type=options.FILE, help="Write the likeliest ones here.")
@click.option("--top", default=10, show_default=True, help="How many of them for each subject.")
@click.option("--level", type=float, help="Instead, the fewest that hold this probability.")
@click.option("--effort", default=1.0, help="Scales the work for subjects too large to enumerate.")
@options.reading
@options.plugin
def predict(model: Path, table: Path, out: Path | None, **given: Any) -> None:
    """Classify the targets in TABLE with a saved MODEL.

    Writes the rows of TABLE in their order, with p_<class> columns and a decision.
    """
    from cotarget import answers
    from cotarget.data.columns import positive_classes
    from cotarget.data.files.carrying import carried
    from cotarget.data.files.writing import has_types, write_table
    from cotarget.data.rows import refuse_totals
    from cotarget.estimators.loading import load
    from cotarget.inference.decisions import Loss

    if given["configurations"] is None and (given["top"], given["level"]) != (10, None):
        raise InputError("--top and --level need --configurations, the file to write them to.")
    if not (given["intervals"] or given["pages"]) and (
        given["training"],
        given["interval_level"],
    ) != (None, 0.9):
        raise InputError("--training and --interval-level are for --intervals and --pages.")
    if given["names"] and not given["pages"]:
        raise InputError("--names is for --pages.")
    if folder := given["pages"]:
        check_folder(folder)
    outputs = [given["subjects"], given["configurations"], given["explain"], out]
    options.check_outputs(outputs, [model, table, given["loss"], given["training"]])
    fitted = load(model)
    if given["training"]:
        labelled = options.read_labelled(given["training"], given | {"subject": fitted.subject})
        with options.naming(given["training"]):
            fitted.set_training(labelled.rows, given["label"])
    trained = fitted.trained_
    costs = {name: given[name] for name in ("alpha", "positive", "miss_all")}
    costs["loss"] = _either(given, "loss", lambda path: _read_loss(path, given["encoding"]))
    Loss.read(trained.classes, **costs)  # so that a wrong option is refused before any work
    for option in (name for name in ("explain", "pages") if given[name]):
        positive_classes(trained.classes, given["positive"], f"--{option}")
    prior = _either(given, "prior", _parse_prior)

    columns = trained.encoding
    text = [columns.subject, given["label"], *filter(None, [given["known"], given["names"]])]
    file = options.read_file(table, given, text, required=columns.names)
    rows = file.rows
    with options.naming(table):
        refuse_totals(rows, columns.subject)
        asked = {name: given[name] for name in ("known", "positive", "effort", "earlier_only")}
        joint = trained.predict(rows, prior, **asked)
    _tell_blank_priors(rows[joint.is_target], prior)
    decision = joint.most_probable() if given["use_map"] else joint.decide(**costs)
    drops = joint.value_of_verifying(**costs) if given["verify"] else None
    ends = None
    if given["intervals"]:
        ends = answers.interval_ends(joint, given["interval_level"], given["positive"])
    pages = {}
    if given["pages"]:
        from cotarget.reporting.subject_page import subject_pages

        shown = {"names": given["names"], "level": given["interval_level"], "decision": decision}
        pages = subject_pages(
            joint, rows, **shown, **costs, source=f"{model.name}, on {table.name}"
        )
    tables = [
        given["subjects"] and answers.by_subject(joint, decision, costs, drops),
        given["configurations"] and answers.ranked(joint, given["top"], given["level"]),
        given["explain"] and answers.explained(joint, joint.explain(None, given["positive"])),
        answers.by_target(
            carried(file, with_types=has_types(out), measured=columns.inputs),
            joint,
            decision,
            given["positive"],
            drops,
            ends,
        ),
    ]
    with all_or_none(folder):
        for page in pages.values():
            page.save(folder / page.file_name)
        for result, path in zip(tables, outputs, strict=True):
            if result is not None:
                write_table(result, path)
    if folder:
        click.echo(f"Wrote {len(pages)} pages to {folder}.", err=True)


def _tell_blank_priors(rows: pd.DataFrame, prior: Any) -> None:
    """In a file, #N/A and a formula that was never calculated read as blanks too."""
    from cotarget.data.columns import find, is_blank

    for name in prior.values() if isinstance(prior, dict) else [prior]:
        if isinstance(name, str) and (blank := is_blank(rows[find(rows, name)])).any():
            warn(
                f"Column {name!r} has no prior in {row_listing(rows.index[blank])}, where the "
                "training rates stand in."
            )


def _either(given: dict[str, Any], option: str, parse: Any) -> Any:
    """The value of an option that can also be given as a function of the plugin."""
    name = given[f"{option}_function"]
    if name is None:
        return None if given[option] is None else parse(given[option])
    if given[option] is not None:
        raise InputError(f"Give --{option} or --{option}-function, not both.")
    if not callable(given["plugin"].get(name)):
        raise InputError(f"--{option}-function needs a --plugin file that defines {name}().")
    return given["plugin"][name]


def _read_loss(path: Path, encoding: str | None) -> pd.DataFrame:
    from cotarget.data.columns import find
    from cotarget.data.files.reading import TableFile

    costs = TableFile(path, text=["truth"], required=["truth"], encoding=encoding).rows
    return costs.set_index(find(costs, "truth"))


def _parse_prior(text: str) -> str | dict[str, float | str]:
    if "=" not in text:
        return text
    prior: dict[str, float | str] = {}
    for item in options.split(text):
        name, _, value = (part.strip() for part in item.rpartition("="))
        if not name or name in prior:
            raise InputError(f"Write --prior like tumor=0.3,normal=0.7, each class once: {text!r}.")
        try:
            prior[name] = float(value)
        except ValueError:
            prior[name] = value
    return prior
