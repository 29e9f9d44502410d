"""What a model keeps for inspection, apart from what it predicts with. Each part is made on use."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..data.arrays import Array
from ..data.cohort import Cohort
from .posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

    from .fitted import Fit

IDATA_GROUPS = ("posterior", "constant_data", "sample_stats", "log_likelihood")


@dataclass(frozen=True)
class Fresh:
    """Of a model fitted in this process, which still has its cohort."""

    cohort: Cohort
    fit: "Fit"
    seed: int

    @property
    def subject_ids(self) -> Array:
        return self.cohort.subject_ids.to_numpy()

    @cached_property
    def idata(self) -> "xr.DataTree":
        from .idata import build_idata

        return build_idata(self.cohort, self.fit, np.random.default_rng([self.seed, 1]))

    @cached_property
    def criteria(self) -> "xr.Dataset":
        from .criteria import build_criteria

        return build_criteria(self.cohort, self.fit, self.idata)


@dataclass(frozen=True)
class Loaded:
    """Of a saved model. It holds the file's bytes, so the file may move or change."""

    content: bytes
    posterior: Posterior
    seed: int

    @property
    def subject_ids(self) -> Array:
        return np.arange(self.criteria.sizes["subject"])

    @cached_property
    def idata(self) -> "xr.DataTree":
        import xarray as xr

        from .idata import with_redrawn

        groups = self._groups(*IDATA_GROUPS)
        if "mu" not in groups["posterior"]:
            rng = np.random.default_rng([self.seed, 1])
            groups["posterior"] = with_redrawn(groups["posterior"], self.posterior, rng)
        return xr.DataTree.from_dict(groups)

    @cached_property
    def criteria(self) -> "xr.Dataset":
        criteria = self._groups("criteria")["criteria"]
        if (at_mean := criteria.get("log_likelihood_at_mean")) is None:
            return criteria
        from .criteria import with_psis_and_dic  # format 2 left these to its draws by subject

        criteria = criteria.drop_vars("log_likelihood_at_mean")
        return with_psis_and_dic(criteria, self.idata, at_mean.to_numpy())

    def _groups(self, *names: str) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        with xr.open_datatree(io.BytesIO(self.content), engine="h5netcdf") as tree:
            return {name: tree[name].to_dataset().load() for name in names if name in tree}


Record: TypeAlias = Fresh | Loaded
