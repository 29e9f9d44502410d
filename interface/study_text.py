"""A study's result as a long table for a file, and as a wide one for a terminal."""

import pandas as pd
import xarray as xr

from .text import paragraph


def long_table(result: xr.Dataset) -> pd.DataFrame:
    """One row for each estimate."""
    order = result["estimate"].dims
    table = result.drop_dims("replicate").to_dataframe(order)
    return table[table["count"] > 0].reset_index()


def describe_study(result: xr.Dataset) -> str:
    order = result["estimate"].dims
    estimates = result[["estimate", "mc_error"]].to_dataframe(order)
    cells = estimates["estimate"].map("{:z.3f}".format)
    cells += estimates["mc_error"].map(" ({:.3f})".format)
    measures = result["measure"].to_numpy()
    table = pd.DataFrame(
        cells.where(estimates["estimate"].notna()).to_numpy().reshape(-1, len(measures)),
        estimates.droplevel("measure").index[:: len(measures)],
        measures,
    )
    if "p_uniform" in result:
        table["p uniform"] = result["p_uniform"].to_numpy().ravel().round(3)
    counts = result["count"].where(result["count"] > 0)
    span = " to ".join(dict.fromkeys(f"{float(end):.0f}" for end in (counts.min(), counts.max())))
    caption = f"Means of {span} replicates (Monte Carlo standard error), seed {result.seed}."
    body = table.dropna(how="all").fillna("").to_string()
    return f"{paragraph(result.title)}\n{caption}\n\n{body}"
