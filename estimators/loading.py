"""From a saved file to the estimator that wrote it."""

from pathlib import Path

import pandas as pd

from . import storage
from .conditional import AutoClassifier, CopulaClassifier
from .joint import JointClassifier

CONDITIONAL: dict[str, type[AutoClassifier | CopulaClassifier]] = {
    kind.tag: kind for kind in (AutoClassifier, CopulaClassifier)
}


def load(path: str | Path) -> JointClassifier | AutoClassifier | CopulaClassifier:
    """A model that `save` or `cotarget fit` wrote.

    Parameters
    ----------
    path
        The netCDF file, of this release or of any earlier one.
    """
    with storage.opened(path) as (settings, trained, record):
        parameters, tag = settings["parameters"], settings["estimator"]
        summary = pd.DataFrame(**settings["summary"])
        summary = summary.rename_axis("variant" if tag == "auto" else "parameter")
        if tag == "joint":
            joint = JointClassifier(**parameters)._with_columns(settings.get("columns_in"))
            return joint._restore(trained, summary, record)
        model = CONDITIONAL[tag](**parameters)._with_columns(settings.get("columns_in"))
        sources = pd.DataFrame(**settings["sources_table"]).rename_axis("source")
        return model._restore(trained, summary, settings["design"], sources)
