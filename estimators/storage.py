"""A fitted model as one netCDF file: arrays and JSON, no pickle."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.arrays import Array
from ..data.covariates import Covariate
from ..data.encoding import Components, Encoding
from ..data.errors import InputError, listing, warn
from ..data.files.destinations import write_file
from ..data.shift import Moments
from ..extensions.effects.model import OF_VARIABLE
from ..extensions.effects.predictive import Mixed
from ..extensions.far_targets import FarTest
from ..extensions.missing import WithMissingValues
from ..extensions.stacking.per_target import PerTarget
from ..extensions.students import Students
from ..inference.posterior import Posterior
from ..inference.predictive import Student
from .packing import (
    Arrays,
    Settings,
    from_data,
    pack,
    pack_far_test,
    to_data,
    unpack,
    unpack_far_test,
)
from .packing_copula import pack_recalibration, unpack_recalibration
from .rounding import rounded_draws
from .trained import Record, Trained
from .uncertainty import HalfSamples

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 3

# From format 3, a file ends in this and the SHA-256 of all before it. HDF5 ignores both.
CHECKSUM_MARK = b"\ncotarget sha256 "

# Past this many cells of Sigma, draws that the closed form can make again are not saved.
MOST_SIGMA_CELLS = 2_000_000
# Past this many in one draw, the criteria would take minutes, and are not saved either.
MOST_CELLS_COMPARED = 100_000
TERM_STEP = 0.01  # of a subject's log densities; with more digits they could be solved for its row

SHAREABLE_GROUPS = ("posterior", "constant_data", "sample_stats")
IDATA_GROUPS = (*SHAREABLE_GROUPS, "log_likelihood", "log_prior")


def save(path: Path, trained: Trained, own: Settings, record: dict[str, xr.Dataset]) -> None:
    """With the estimator's `own` settings, and any groups of its `record`."""
    import xarray as xr

    log_likelihood, columns = "log_likelihood" in record, trained.encoding
    _check(trained, log_likelihood=log_likelihood)
    of_component, arrays = pack(trained.component)
    settings = of_component | {
        "columns": {
            "subject": columns.subject,
            "features": columns.features,
            "log": columns.log,
            "coords": columns.coords,
            "covariates": [
                [each.name, each.levels, each.marks_blanks, each.is_of_target, each.span]
                for each in columns.covariates
            ],
            "probabilities": columns.probabilities,
            "centre": columns.centre,
            "components": (c := columns.components) and [c.columns, c.means, c.loadings],
            "selection": columns.selection,
        },
        "classes": trained.classes.tolist(),
        "class_counts": trained.class_counts,
        "rates": trained.rates,
        "n_unlabelled": trained.n_unlabelled,
        "n_subjects": trained.n_subjects,
        "seed": trained.seed,
        "tie_rate": trained.tie_rate,
        "given_away": trained.given_away,
        "lone_classes": trained.lone_classes,
        "fingerprint": trained.halves.fingerprint,
        "is_ordered": trained.is_ordered,
        "moments": trained.moments,
        "recalibration": trained.recalibration and pack_recalibration(trained.recalibration),
        "lone_slopes": trained.lone_slopes,
        "sets_far_apart": trained.sets_far_apart,
    }
    if trained.far_test is not None:
        arrays["outliers"] = pack_far_test(trained.far_test)
    groups = record | {name: _dataset(group) for name, group in arrays.items()}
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
    write_file(path, with_checksum(as_netcdf(xr.DataTree.from_dict(groups), encoding)))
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


def as_netcdf(data: xr.DataTree | xr.Dataset, encoding: dict[str, Any] | None = None) -> bytes:
    """In memory: HDF5 needs locks that NFS may lack, and can crash after a write that failed."""
    file: Any = io.BytesIO()  # the memoryview that xarray would return fails in garbage collection
    data.to_netcdf(file, engine="h5netcdf", encoding=encoding)
    return bytes(file.getvalue())


def with_checksum(content: bytes) -> bytes:
    return content + CHECKSUM_MARK + hashlib.sha256(content).hexdigest().encode()


@contextmanager
def opened(path: str | Path) -> Iterator[tuple[Settings, Trained, SavedRecord]]:
    """A saved model's parts. Within this context too, what does not fit is blamed on the file."""
    import h5py  # alone, because importing xarray would take longer than predicting a subject

    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    altered = InputError(
        f"{path} has been altered or damaged since it was saved. "
        "Copy it again, or write it anew from a fit."
    )
    body, has_checksum, _ = content.rpartition(CHECKSUM_MARK)
    if has_checksum and with_checksum(body) != content:  # before HDF5 meets the damage
        raise altered
    try:
        with h5py.File(io.BytesIO(content)) as file:
            found = int(np.ravel(file.attrs["cotarget_format"])[0])
            if found > FORMAT:
                raise InputError(
                    f"{path} has format {found}, from a newer cotarget; this one reads up to "
                    f"format {FORMAT}. Upgrade cotarget."
                )
            if found != 2 and not has_checksum:
                raise altered
            settings = json.loads(file.attrs["settings"], object_hook=from_data)
            settings = _from_format_2(settings) if found == 2 else settings
            trained = _trained(settings, file, found)
        yield settings, trained, SavedRecord(content, trained)
    except InputError:
        raise
    except OSError, KeyError, TypeError, ValueError, RuntimeError:
        raise InputError(
            f"{path} is not a cotarget model, or is damaged or cut short. "
            "Copy it again, or write it anew from a fit."
        ) from None


class SavedRecord(Record):
    """It holds the file's bytes, so the file may move or change."""

    def __init__(self, content: bytes, trained: Trained) -> None:
        super().__init__(None, trained.seed)
        self._content, self._component = content, trained.component

    @property
    def subject_ids(self) -> Array:
        return np.arange(self.criteria.sizes["subject"])

    @cached_property
    def idata(self) -> xr.DataTree:
        return self.parameters

    def with_densities(self) -> xr.DataTree:
        return self.parameters

    @cached_property
    def parameters(self) -> xr.DataTree:
        import xarray as xr

        from .idata import with_redrawn

        groups = self._groups(*IDATA_GROUPS)
        if "mu" not in groups["posterior"]:
            assert isinstance(self._component, WithMissingValues)
            rng = np.random.default_rng([self.seed, 1])
            groups["posterior"] = with_redrawn(groups["posterior"], self._component.posterior, rng)
        return xr.DataTree.from_dict(groups)

    @cached_property
    def criteria(self) -> xr.Dataset:
        from .criteria import with_psis_and_dic

        if (criteria := self._groups("criteria").get("criteria")) is None:
            raise InputError(
                "This model has too many features for its file to hold what comparing takes. "
                "Compare it as it is fitted, or cross-validate it."
            )
        if (at_mean := criteria.get("log_likelihood_at_mean")) is None:
            return criteria
        # Format 2 left these to its draws by subject.
        criteria = criteria.drop_vars("log_likelihood_at_mean")
        return with_psis_and_dic(criteria, self.idata, at_mean.to_numpy())

    def _groups(self, *names: str) -> dict[str, xr.Dataset]:
        import xarray as xr

        with xr.open_datatree(io.BytesIO(self._content), engine="h5netcdf") as tree:
            return {name: tree[name].to_dataset().load() for name in names if name in tree}


def whole_groups(record: Record) -> dict[str, xr.Dataset]:
    """All of a record but the subjects' ids and rows, and their replicates."""
    groups = {name: group.to_dataset() for name, group in record.with_densities().children.items()}
    if "log_likelihood" not in groups:
        raise InputError("This model was saved without its log likelihood. Fit it again.")
    numbered = np.arange(len(record.subject_ids))
    groups["log_likelihood"] = groups["log_likelihood"].assign_coords(subject=numbered)
    return groups | {"criteria": record.criteria}


def shareable_groups(
    record: Record, posterior: Posterior, *, with_criteria: bool
) -> dict[str, xr.Dataset]:
    """No draws by subject, and few digits: a reader could take the saved seed's noise off mu."""
    groups = {name: group.to_dataset() for name, group in record.parameters.children.items()}
    groups = {name: group for name, group in groups.items() if name in SHAREABLE_GROUPS}
    drawn, is_closed = groups["posterior"], isinstance(posterior.nodes, Student)
    n_classes, n_columns = posterior.nodes.mean.shape[2:]
    if is_closed and drawn["Sigma"].size > MOST_SIGMA_CELLS:
        drawn = drawn.drop_vars(["mu", "Sigma", "slopes"], errors="ignore")
    groups["posterior"] = drawn.assign(
        {
            name: array.copy(data=rounded_draws(array.to_numpy(), is_mean=name in ("mu", "slopes")))
            for name, array in drawn.items()
            if name in OF_VARIABLE
        }
    )
    if with_criteria and n_classes * n_columns**2 <= MOST_CELLS_COMPARED:
        criteria = record.criteria
        terms = criteria.drop_vars(["rank", "high_k", "pareto_k"])
        coarse = (terms / TERM_STEP).round() * TERM_STEP
        coarse += (terms - coarse).mean()  # which keeps the totals exact
        groups["criteria"] = criteria.assign(coarse).assign(pareto_k=criteria["pareto_k"].round(2))
    return groups


def _check(trained: Trained, *, log_likelihood: bool) -> None:
    if not all(isinstance(name, str | int | float) for name in trained.classes.tolist()):
        raise InputError("Only a model whose labels are text or numbers can be saved.")
    if trained.lone_classes and not log_likelihood:
        raise InputError(
            f"Class {listing(trained.lone_classes)} was measured in one subject, whose mean the "
            "file would hold. Fit the stack (AutoClassifier, or no model option), which hides it; "
            "leave the class out (classes=, --classes); or accept a file that holds subjects' "
            "values (log_likelihood=True, --log-likelihood)."
        )
    if trained.lone_slopes and not log_likelihood:
        raise InputError(
            f"The slope of {listing(trained.lone_slopes)} rests on one subject, whose mean the "
            "file would hold. Group rare levels, or take the logarithm of a skewed covariate; "
            "fit the stack (AutoClassifier, or no model option); or accept a file that holds "
            "subjects' values (log_likelihood=True, --log-likelihood)."
        )


def _encoding(array: xr.DataArray) -> dict[str, Any]:
    """With a checksum, as a damaged number must not pass as a result."""
    compression = {"zlib": True, "shuffle": True, "complevel": 1} if array.size > 500 else {}
    return {"fletcher32": True, **compression} if array.ndim and array.size else {}


def _dataset(arrays: dict[str, Array]) -> xr.Dataset:
    import xarray as xr

    # Arrays of one group share a dimension where they agree on its place and length.
    return xr.Dataset(
        {
            name: ([f"axis{axis}_{length}" for axis, length in enumerate(array.shape)], array)
            for name, array in arrays.items()
        }
    )


def _trained(settings: Settings, file: Any, version: int) -> Trained:
    def arrays(group: str) -> Arrays:
        return {name: variable[()] for name, variable in file[group].items()}

    columns, rates = settings["columns"], np.array(settings["rates"])
    encoding = Encoding(
        columns["subject"],
        features=tuple(columns["features"]),
        log=tuple(columns["log"]),
        coords=tuple(columns["coords"]),
        covariates=tuple(
            Covariate(name, _tuple(levels), marks_blanks, is_of_target, _tuple(span))
            for name, levels, marks_blanks, is_of_target, span in columns["covariates"]
        ),
        probabilities=_tuple(columns["probabilities"]),
        centre=tuple(columns["centre"]),
        components=columns["components"] and Components(*_tuple(columns["components"])),
        selection=_tuple(columns["selection"]),
    )
    component = unpack(settings, arrays, rates)
    if version == 2:
        far_test: FarTest | None = _far_test_of_format_2(component, rates)
    else:
        far_test = unpack_far_test(arrays("outliers")) if encoding.features else None
    return Trained(
        encoding=encoding,
        classes=pd.Index(settings["classes"]),
        class_counts=np.array(settings["class_counts"]),
        n_subjects=settings["n_subjects"],
        component=component,
        seed=settings["seed"],
        far_test=far_test,
        rates=rates,
        n_unlabelled=settings["n_unlabelled"],
        tie_rate=settings["tie_rate"],
        given_away=settings["given_away"],
        lone_classes=tuple(settings["lone_classes"]),
        halves=HalfSamples(saved_fingerprint=settings["fingerprint"]),
        lone_slopes=tuple(settings["lone_slopes"]),
        sets_far_apart=settings["sets_far_apart"],
        is_ordered=settings["is_ordered"],
        moments=settings["moments"] and Moments(*np.array(settings["moments"])),
        recalibration=settings["recalibration"] and unpack_recalibration(settings["recalibration"]),
    )


def _tuple(value: Any) -> Any:
    """With tuples in place of JSON's lists."""
    return tuple(map(_tuple, value)) if isinstance(value, list) else value


def _from_format_2(settings: Settings) -> Settings:
    """It had no tags, and knew nothing of ties, designs, covariates or blank labels."""
    counts = np.array(settings["class_counts"])
    settings["columns"] |= {"covariates": [], "probabilities": [], "centre": []}
    settings["columns"] |= {"components": None, "selection": []}
    settings |= {"is_ordered": False, "moments": None, "recalibration": None}
    settings |= {
        "rates": counts / counts.sum(),
        "n_unlabelled": 0,
        "slopes": 0,
        "lone_slopes": [],
        "fingerprint": "",
    }
    settings |= {"tie_rate": None, "given_away": None, "lone_classes": [], "design": ""}
    if "variants" not in settings:
        return settings | {"estimator": "joint", "component": "posterior", "sets_far_apart": False}
    for own in settings["variants"]:
        own["component"] = "per_target" if "power" in own else "posterior"
        own["slopes"] = 0
    settings["sources_table"] = {"columns": ["weight", "log_loss"]}
    return settings | {"estimator": "auto", "component": "stack", "sets_far_apart": True}


def _far_test_of_format_2(component: Any, rates: Array) -> FarTest:
    """With nothing held out to set a limit, only a target that is very far on its own is."""
    variants = [getattr(v, "component", v) for v in getattr(component, "variants", [component])]
    first = next(
        v for v in variants if not isinstance(v, PerTarget) or len(v.students.dof) == len(rates)
    )
    if isinstance(first, PerTarget):
        classes = first.students
    else:
        nodes = first.posterior.nodes
        nodes = nodes.take(nodes=nodes.log_weights[0].argmax(keepdims=True))
        classes = (
            nodes.per_target() if isinstance(nodes, Mixed) else Students.of(nodes.as_student())
        )
    return FarTest(classes, np.log(rates), None, np.ones(len(rates)), 6.0)
