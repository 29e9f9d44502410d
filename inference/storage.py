"""A fitted model as one netCDF file: arrays and JSON, no pickle."""

import io
import json
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd

from ..data.columns import Columns
from ..data.errors import InputError
from ..data.writing import replacing
from .classifier import JointClassifier
from .posterior import Posterior
from .predictive import Normal, Student
from .record import Loaded
from .settings import from_data, to_data
from .solver import Belief
from .trained import Trained

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1

_PREDICTIVES: dict[str, Any] = {"student": Student, "normal": Normal}
_NODE_DIMS = ("node", "class", "feature", "other_feature")


def save(model: JointClassifier, path: Path) -> None:
    import xarray as xr

    trained, posterior = model.trained_, model.trained_.predictor.posterior
    settings = {
        "parameters": model.get_params(deep=False),
        "columns": asdict(trained.columns),
        "classes": trained.classes.tolist(),
        "class_counts": trained.class_counts,
        "n_subjects": trained.n_subjects,
        "seed": trained.seed,
        "kernel": posterior.nodes.kernel,
        "predictive": type(posterior.nodes).__name__.lower(),
        "ladder": [posterior.first_wide, posterior.sampled, posterior.tolerance],
        "summary": model.summary_.to_dict("split"),
    }
    if not all(isinstance(name, str | int | float) for name in trained.classes.tolist()):
        raise InputError("Only a model whose labels are text or numbers can be saved.")
    groups = {name: group.to_dataset() for name, group in model.idata_.children.items()}
    numbered = np.arange(trained.n_subjects)  # so that the file can be shared
    groups["log_likelihood"] = groups["log_likelihood"].assign_coords(subject=numbered)
    groups["criteria"] = model.record_.criteria
    groups["prediction"] = _nodes_dataset(posterior)
    groups["/"] = xr.Dataset(
        attrs={
            "cotarget_format": FORMAT,
            "cotarget_version": version("cotarget"),
            "settings": json.dumps(settings, default=to_data),
        }
    )
    with replacing(path) as draft:
        xr.DataTree.from_dict(groups).to_netcdf(draft, engine="h5netcdf")


def load(path: str | Path) -> JointClassifier:
    """A model that `JointClassifier.save` or `cotarget fit` wrote."""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    try:
        # h5py alone, because importing xarray would take longer than predicting a subject.
        with h5py.File(io.BytesIO(content)) as file:
            found = int(np.ravel(file.attrs["cotarget_format"])[0])
            if found > FORMAT:
                raise InputError(
                    f"{path} has format {found}, from a newer cotarget; this one reads up to "
                    f"format {FORMAT}. Upgrade cotarget."
                )
            settings = json.loads(file.attrs["settings"], object_hook=from_data)
            arrays = {name: variable[()] for name, variable in file["prediction"].items()}
        return _restore(settings, arrays, Loaded(content))
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{path} is not a cotarget model, or is damaged or cut short. "
            "Copy it again, or write it anew with `cotarget fit` or `save`."
        ) from None


def _nodes_dataset(posterior: Posterior) -> "xr.Dataset":
    import xarray as xr

    nodes = posterior.nodes
    variables: dict[str, Any] = {"rung": (_NODE_DIMS[:1], posterior.rung_of_node)}
    for name in _array_fields(type(nodes)):
        array = getattr(nodes, name)[0]
        variables[name] = (_NODE_DIMS[: array.ndim], array)
    for name, value in nodes.values.items():
        variables[f"kernel_{name}"] = (("node", *nodes.kernel.dims(name)), value)
    dataset = xr.Dataset(variables)
    for variable in dataset.variables.values():
        variable.encoding["fletcher32"] = True  # a damaged number must not pass as a result
    return dataset


def _restore(settings: dict[str, Any], arrays: dict[str, Any], record: Loaded) -> JointClassifier:
    kernel, kind = settings["kernel"], _PREDICTIVES[settings["predictive"]]
    nodes = kind(
        kernel=kernel,
        values={name: arrays[f"kernel_{name}"] for name in kernel.free},
        **{name: arrays[name][None] for name in _array_fields(kind)},
    )
    columns = settings["columns"]
    trained = Trained(
        Columns(columns["subject"], *(tuple(columns[k]) for k in ("features", "log", "coords"))),
        pd.Index(settings["classes"]),
        np.array(settings["class_counts"]),
        settings["n_subjects"],
        Belief(Posterior(nodes, arrays["rung"], *settings["ladder"])),
        settings["seed"],
    )
    summary = pd.DataFrame(**settings["summary"]).rename_axis("parameter")
    return JointClassifier(**settings["parameters"]).restore(trained, summary, record)


def _array_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in ("kernel", "values")]
