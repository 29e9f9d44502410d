"""Every other command as a whole process, on a small and a large simulated table."""

from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from .timing import Row, cohort, python, seconds, timed

QUESTIONS = "--positive b --alpha 0.8 --miss-all 2 --verify --subjects s.csv --configurations c.csv"
FIT = "fit train.csv --out other.nc"
RICHER = "--kernel independent --effects both --tails heavy --method empirical"
COMMANDS = {
    "`fit`, NUTS": "fit train.csv --out model.nc --method nuts",
    "`fit`, quadrature": f"{FIT} --method quadrature",
    "`fit`, exponential, quadrature": f"{FIT} --method quadrature --kernel exponential",
    "`fit`, exponential, NUTS": f"{FIT} --kernel exponential",
    "`predict`": "predict model.nc new.csv --out out.csv",
    "`predict`, exponential": "predict other.nc new.csv --out out.csv",
    "`predict`, every question": f"predict model.nc new.csv --out out.csv {QUESTIONS}",
    "`predict`, intervals": "predict model.nc new.csv --out out.csv --intervals",
    "`predict` to xlsx": "predict model.nc new.csv --out out.xlsx",
    "`compare` two saved models": "compare model.nc other.nc",
    "`cv`, compound, with baselines": "cv train.csv --positive b --kernel compound",
    "`fit`, covariates, quadrature": f"{FIT} --method quadrature --covariates x,y,z",
    "`cv`, covariates": "cv train.csv --positive b --kernel compound --covariates x,y,z",
    "`score`": "score model.nc new.csv --positive b",
    "`predict --explain`": "predict model.nc new.csv --out out.csv --positive b --explain e.csv",
    "`recalibrate`": "recalibrate model.nc new.csv --out local.nc",
    "`check`": "check train.csv",
    "`report`, compound": "report train.csv --out page.html --kernel compound",
    "`predict`, 5% of values missing": "predict model.nc holed.csv --out out.csv",
    "`fit`, 5% missing, empirical": "fit holed.csv --out other.nc --method empirical",
    "`fit`, both effects, heavy tails, empirical": f"{FIT} {RICHER}",
    "`fit`, the stack (default)": FIT,
    "`predict`, the stack": "predict other.nc new.csv --out out.csv",
    "`predict`, the stack, half known": "predict other.nc half.csv --out out.csv --known label",
    "`fit`, the copula, half labelled": "fit half.csv --out copula.nc --copula",
    "`cv`, the stack (default)": "cv train.csv --positive b",
    "`report`, the stack (default)": "report train.csv --out page.html",
}
SUBJECTS = (30, 5000)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as small, TemporaryDirectory() as large:
        folders = dict(zip(SUBJECTS, (small, large), strict=True))
        for subjects, folder in folders.items():
            for seed, name in enumerate(("train", "new")):
                table = cohort(subjects, (1, 7), features=7, seed=10 + seed)
                table.to_csv(f"{folder}/{name}.csv", index=False)
            half = table.assign(label=table["label"].where(np.arange(len(table)) % 2 == 0))
            half.to_csv(f"{folder}/half.csv", index=False)
            features = table.filter(regex=r"^f\d")
            gone = np.random.default_rng(0).random(features.shape) < 0.05
            table[features.columns] = features.mask(gone)
            table.to_csv(f"{folder}/holed.csv", index=False)
        for name, command in COMMANDS.items():
            row = {"command": name}
            for subjects, folder in folders.items():
                with chdir(folder):
                    elapsed = timed(partial(python, "-m", "cotarget", *command.split()))[0]
                row[f"{subjects:,} subjects"] = seconds(elapsed)
            yield row
