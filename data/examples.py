"""The tables that come with the package. `tables/README.md` has their origin and credit."""

from pathlib import Path

import pandas as pd

from .errors import InputError, listing
from .files.reading import read_table

EXAMPLES = ("lidc_nodules", "liver_simulated")


def example_table(name: str) -> pd.DataFrame:
    """`lidc_nodules`: real lung nodules from LIDC-IDRI, labelled by its radiologists' opinions.

    `liver_simulated`: a simulated liver perfusion cohort of the paper's shape.
    """
    if name not in EXAMPLES:
        raise InputError(f"There is no example {name!r}. The examples are {listing(EXAMPLES)}.")
    return read_table(Path(__file__).with_name("tables") / f"{name}.csv")
