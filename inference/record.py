"""What a model keeps for inspection, apart from what it predicts with. Each part is made on use."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..data.cohort import Cohort

if TYPE_CHECKING:
    import xarray as xr

    from .fitted import Fit

IDATA_GROUPS = ("posterior", "sample_stats", "log_likelihood")


@dataclass(frozen=True)
class Fresh:
    """Of a model fitted in this process, which still has its cohort."""

    cohort: Cohort
    fit: "Fit"
    seed: int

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

    @cached_property
    def idata(self) -> "xr.DataTree":
        import xarray as xr

        return xr.DataTree.from_dict(self._groups(*IDATA_GROUPS))

    @cached_property
    def criteria(self) -> "xr.Dataset":
        return self._groups("criteria")["criteria"]

    def _groups(self, *names: str) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        with xr.open_datatree(io.BytesIO(self.content), engine="h5netcdf") as tree:
            return {name: tree[name].to_dataset().load() for name in names if name in tree}


Record: TypeAlias = Fresh | Loaded
