"""A fitted model as one netCDF file: arrays and JSON, no pickle."""

import io
import json
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.columns import Columns
from ..data.errors import InputError
from ..data.writing import replacing
from .auto import AutoClassifier
from .classifier import JointClassifier
from .estimator import Estimator
from .packing import pack, unpack
from .record import Loaded
from .settings import from_data, to_data
from .stacking.stack import Stack
from .trained import Predictor, Trained

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 2


def save(model: Estimator, path: Path) -> None:
    import xarray as xr

    trained: Any = model.trained_
    if not all(isinstance(name, str | int | float) for name in trained.classes.tolist()):
        raise InputError("Only a model whose labels are text or numbers can be saved.")
    settings = {
        "parameters": model.get_params(deep=False),
        "columns": asdict(trained.columns),
        "classes": trained.classes.tolist(),
        "class_counts": trained.class_counts,
        "n_subjects": trained.n_subjects,
        "seed": trained.seed,
        "summary": model.summary_.to_dict("split"),
    }
    if isinstance(model, JointClassifier):
        groups = {name: group.to_dataset() for name, group in model.idata_.children.items()}
        numbered = np.arange(trained.n_subjects)  # so that the file can be shared
        groups["log_likelihood"] = groups["log_likelihood"].assign_coords(subject=numbered)
        own, arrays = pack(trained.predictor)
        groups |= {"criteria": model.record_.criteria, "prediction": _dataset(arrays)}
    else:
        variants, packed = zip(*map(pack, trained.predictor.variants), strict=True)
        groups = {f"variant_{number}": _dataset(arrays) for number, arrays in enumerate(packed)}
        own = {"variants": variants, "weights": trained.predictor.weights}
    groups["/"] = xr.Dataset(
        attrs={
            "cotarget_format": FORMAT,
            "cotarget_version": version("cotarget"),
            "settings": json.dumps(settings | own, default=to_data),
        }
    )
    with replacing(path) as draft:
        xr.DataTree.from_dict(groups).to_netcdf(draft, engine="h5netcdf")


def load(path: str | Path) -> JointClassifier | AutoClassifier:
    """A model that `save` or `cotarget fit` wrote."""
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
            trained = _trained(settings, _predictor(settings, file))
        summary = pd.DataFrame(**settings["summary"])
        if "variants" in settings:
            auto = AutoClassifier(**settings["parameters"])
            return auto.restore(trained, summary.rename_axis("variant"))
        model = JointClassifier(**settings["parameters"])
        return model.restore(trained, summary.rename_axis("parameter"), Loaded(content))
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{path} is not a cotarget model, or is damaged or cut short. "
            "Copy it again, or write it anew with `cotarget fit` or `save`."
        ) from None


def _dataset(arrays: dict[str, Array]) -> "xr.Dataset":
    import xarray as xr

    # Arrays of one group share a dimension where they agree on its place and length.
    dataset = xr.Dataset(
        {
            name: ([f"axis{axis}_{length}" for axis, length in enumerate(array.shape)], array)
            for name, array in arrays.items()
        }
    )
    for variable in dataset.variables.values():
        variable.encoding["fletcher32"] = True  # a damaged number must not pass as a result
    return dataset


def _predictor(settings: dict[str, Any], file: Any) -> Predictor:
    rates = np.array(settings["class_counts"]) / sum(settings["class_counts"])

    def read(own: dict[str, Any], group: str) -> Any:
        return unpack(own, {name: variable[()] for name, variable in file[group].items()}, rates)

    if "variants" not in settings:
        return read(settings, "prediction")  # type: ignore[no-any-return]
    variants = (read(own, f"variant_{number}") for number, own in enumerate(settings["variants"]))
    return Stack(tuple(variants), np.array(settings["weights"]), rates)


def _trained(settings: dict[str, Any], predictor: Predictor) -> Trained:
    columns = settings["columns"]
    return Trained(
        Columns(columns["subject"], *(tuple(columns[k]) for k in ("features", "log", "coords"))),
        pd.Index(settings["classes"]),
        np.array(settings["class_counts"]),
        settings["n_subjects"],
        predictor,
        settings["seed"],
    )
