"""A fitted model as one netCDF file: arrays and JSON, no pickle."""

import io
import json
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.encoding import Encoding
from ..data.errors import InputError, listing, warn
from ..data.files.writing import replacing
from ..models.effects import OF_VARIABLE
from .auto import AutoClassifier
from .classifier import JointClassifier
from .estimator import Estimator
from .outliers import OutlierTest
from .packing import pack, pack_outliers, unpack, unpack_outliers
from .record import Loaded
from .rounding import rounded_draws
from .separable import Separable, Student
from .settings import from_data, to_data
from .solver import Belief
from .stacking.stack import Stack
from .trained import Predictor, Trained

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 3

# Past this many cells of Sigma, draws that the closed form can make again are not saved.
MOST_SIGMA_CELLS = 2_000_000
TERM_STEP = 0.01  # of a subject's log densities; with more digits they could be solved for its row


def save(model: Estimator, path: Path, *, log_likelihood: bool) -> None:
    import xarray as xr

    trained: Any = model.trained_
    _check(model, log_likelihood=log_likelihood)
    settings = {
        "parameters": model.get_params(deep=False),
        "columns": asdict(trained.encoding),
        "classes": trained.classes.tolist(),
        "class_counts": trained.class_counts,
        "n_subjects": trained.n_subjects,
        "seed": trained.seed,
        "tie_rate": trained.tie_rate,
        "given_away": trained.given_away,
        "lone_classes": trained.lone_classes,
        "summary": model.summary_.to_dict("split"),
    }
    if isinstance(model, JointClassifier):
        own, arrays = pack(trained.predictor)
        groups = _whole_record(model) if log_likelihood else _shareable_record(model)
        groups["prediction"] = _dataset(arrays)
    else:
        variants, packed = zip(*map(pack, trained.predictor.variants), strict=True)
        groups = {f"variant_{number}": _dataset(arrays) for number, arrays in enumerate(packed)}
        own = {"variants": variants, "weights": trained.predictor.weights, "design": model.design_}
    groups["outliers"] = _dataset(pack_outliers(trained.outliers))
    groups["/"] = xr.Dataset(
        attrs={
            "cotarget_format": FORMAT,
            "cotarget_version": version("cotarget"),
            "settings": json.dumps(settings | own, default=to_data),
        }
    )
    encoding = {
        f"/{name}": {key: _encoding(array) for key, array in group.items()}
        for name, group in groups.items()
        if len(group)
    }
    with replacing(path) as draft:
        xr.DataTree.from_dict(groups).to_netcdf(draft, engine="h5netcdf", encoding=encoding)
    if log_likelihood:
        warn(
            f"{path} holds each subject's log likelihood, from which its rows can be worked out. "
            "Guard it as you do the table."
        )
    elif trained.given_away is None:
        warn(
            f"{path} is a model of cotarget 0.1.0, which may hold the means of single subjects. "
            "Only a new fit can hide or count those."
        )
    elif trained.given_away:
        warn(
            f"From {path}, the mean features of up to {trained.given_away} of the "
            f"{trained.n_subjects} subjects can be worked out, though not whose they are: hardly "
            "any other has as many targets of a class. Bear that in mind before you share it."
        )


def _check(model: Estimator, *, log_likelihood: bool) -> None:
    trained = model.trained_
    if not all(isinstance(name, str | int | float) for name in trained.classes.tolist()):
        raise InputError("Only a model whose labels are text or numbers can be saved.")
    if log_likelihood and not isinstance(model, JointClassifier):
        raise InputError("A stack has no one log likelihood to save. A JointClassifier has.")
    if log_likelihood and "log_likelihood" not in model.idata_.children:
        raise InputError("This model was saved without its log likelihood. Fit it again.")
    if trained.lone_classes and not log_likelihood:
        raise InputError(
            f"Class {listing(trained.lone_classes)} was measured in one subject, whose mean the "
            "file would hold. Fit the stack (AutoClassifier, or no model option), which hides it; "
            "leave the class out (classes=, --classes); or accept a file that holds subjects' "
            "values (log_likelihood=True, --log-likelihood)."
        )


def _whole_record(model: JointClassifier) -> dict[str, "xr.Dataset"]:
    groups = {name: group.to_dataset() for name, group in model.idata_.children.items()}
    numbered = np.arange(model.trained_.n_subjects)
    groups["log_likelihood"] = groups["log_likelihood"].assign_coords(subject=numbered)
    return groups | {"criteria": model.record_.criteria}


def _shareable_record(model: JointClassifier) -> dict[str, "xr.Dataset"]:
    """No draws by subject, and few digits: a reader could take the saved seed's noise off mu."""
    groups = {name: group.to_dataset() for name, group in model.idata_.children.items()}
    groups.pop("log_likelihood", None)
    predictor: Any = model.trained_.predictor
    drawn, is_closed = groups["posterior"], isinstance(predictor.posterior.nodes, Student)
    if is_closed and drawn["Sigma"].size > MOST_SIGMA_CELLS:
        drawn = drawn.drop_vars(["mu", "Sigma"])
    groups["posterior"] = drawn.assign(
        {
            name: array.copy(data=rounded_draws(array.to_numpy(), is_mean=name == "mu"))
            for name, array in drawn.items()
            if name in OF_VARIABLE
        }
    )
    if model.method == "nuts" or model.specification().is_separable:  # else `compare` refuses it
        criteria = model.record_.criteria
        terms = criteria.drop_vars(["rank", "high_k", "pareto_k"])
        coarse = (terms / TERM_STEP).round() * TERM_STEP
        coarse += (terms - coarse).mean()  # which keeps the totals exact
        groups["criteria"] = criteria.assign(coarse).assign(pareto_k=criteria["pareto_k"].round(2))
    return groups


def _encoding(array: "xr.DataArray") -> dict[str, Any]:
    """With a checksum, as a damaged number must not pass as a result."""
    compression = {"zlib": True, "shuffle": True, "complevel": 1} if array.size > 500 else {}
    return {"fletcher32": True, **compression} if array.ndim else {}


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
            trained: Any = _trained(settings, file)
        summary = pd.DataFrame(**settings["summary"])
        if "variants" in settings:
            auto = AutoClassifier(**settings["parameters"])
            return auto.restore(trained, summary.rename_axis("variant"), settings.get("design", ""))
        model = JointClassifier(**settings["parameters"])
        record = Loaded(content, trained.predictor.posterior, trained.seed)
        return model.restore(trained, summary.rename_axis("parameter"), record)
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
    return xr.Dataset(
        {
            name: ([f"axis{axis}_{length}" for axis, length in enumerate(array.shape)], array)
            for name, array in arrays.items()
        }
    )


def _predictor(settings: dict[str, Any], file: Any) -> Predictor:
    rates = np.array(settings["class_counts"]) / sum(settings["class_counts"])

    def read(own: dict[str, Any], group: str) -> Any:
        return unpack(own, _arrays(file[group]), rates)

    if "variants" not in settings:
        return read(settings, "prediction")  # type: ignore[no-any-return]
    variants = (read(own, f"variant_{number}") for number, own in enumerate(settings["variants"]))
    return Stack(tuple(variants), np.array(settings["weights"]), rates)


def _arrays(group: Any) -> dict[str, Array]:
    return {name: variable[()] for name, variable in group.items()}


def _trained(settings: dict[str, Any], file: Any) -> Trained:
    columns, predictor = settings["columns"], _predictor(settings, file)
    classes, counts = pd.Index(settings["classes"]), np.array(settings["class_counts"])
    trained = partial(
        Trained,
        Encoding(columns["subject"], *(tuple(columns[k]) for k in ("features", "log", "coords"))),
        classes,
        counts,
        settings["n_subjects"],
        predictor,
        settings["seed"],
    )
    if "tie_rate" in settings:
        outliers = unpack_outliers(_arrays(file["outliers"]))
        return trained(
            outliers, settings["tie_rate"], settings["given_away"], tuple(settings["lone_classes"])
        )
    return trained(_outliers_of_format_2(predictor, counts), None, None)


def _outliers_of_format_2(predictor: Any, counts: Array) -> OutlierTest:
    """With nothing held out to set a limit, only a target that is very far on its own is."""
    variants = getattr(predictor, "variants", [predictor])
    first = next(v for v in variants if isinstance(v, Belief) or len(v.students.dof) == len(counts))
    if not isinstance(first, Belief):
        classes = first.students
    else:
        nodes: Any = first.posterior.nodes
        nodes = nodes.take(nodes=nodes.log_weights[0].argmax(keepdims=True))
        classes = (nodes.as_student() if isinstance(nodes, Separable) else nodes).alone()
    return OutlierTest(classes, np.log(counts / counts.sum()), None, np.ones(len(counts)), 6.0)
