"""The models as a PyMC user would write them, for nutpie: `handwritten.py TABLE [effect] OUT`."""

import sys
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def build(table: pd.DataFrame) -> Any:
    features = [name for name in table if name.startswith("f")]
    m = len(features)
    with pm.Model() as model:
        rho = pm.Uniform("rho", 0, 1)
        for label, rows in table.groupby("label"):
            mu = pm.Normal(f"mu_{label}", 0, 10, shape=m)
            spread = pm.HalfNormal.dist(2, shape=m)
            root, _, _ = pm.LKJCholeskyCov(f"sigma_{label}", n=m, eta=2, sd_dist=spread)
            blocks = [block[features].to_numpy() for _, block in rows.groupby("subject")]
            for n in sorted({len(block) for block in blocks}):
                psi_root = pt.linalg.cholesky(rho + (1 - rho) * np.eye(n))
                pm.MvNormal(
                    f"y_{label}_{n}",
                    mu=pt.tile(mu, n),
                    chol=pt.linalg.kron(psi_root, root),
                    observed=np.array([block.ravel() for block in blocks if len(block) == n]),
                )
    return model


def build_with_effect(table: pd.DataFrame) -> Any:
    """A shift for each subject, and independent noise."""
    features = [name for name in table if name.startswith("f")]
    m, (subjects, ids) = len(features), pd.factorize(table["subject"])

    def root(name: str) -> Any:
        return pm.LKJCholeskyCov(name, n=m, eta=2, sd_dist=pm.HalfNormal.dist(2, shape=m))[0]

    with pm.Model() as model:
        half = root("subject")
        pm.Deterministic("subject_covariance", half @ half.T)
        effects = pm.Normal("noise", shape=(len(ids), m)) @ half.T
        for label, rows in table.groupby("label").indices.items():
            mu = pm.Normal(f"mu_{label}", 0, 10, shape=m) + effects[subjects[rows]]
            observed = table[features].to_numpy()[rows]
            pm.MvNormal(f"y_{label}", mu=mu, chol=root(f"sigma_{label}"), observed=observed)
    return model


def sample(compiled: Any) -> Any:
    return nutpie.sample(compiled, draws=1000, tune=400, chains=4, seed=0, progress_bar=False)


if __name__ == "__main__":
    model = (build_with_effect if "effect" in sys.argv else build)(pd.read_csv(sys.argv[1]))
    sample(nutpie.compile_pymc_model(model)).posterior.to_netcdf(sys.argv[-1], engine="h5netcdf")
