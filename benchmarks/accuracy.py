"""The sampler of configurations, forced on simulated subjects that can still be enumerated."""

from collections.abc import Iterator
from unittest.mock import patch

import cotarget as ct
from cotarget.inference import configurations

from .timing import Row, cohort

KERNELS = {
    "compound, rho 0.5": (ct.Compound(0.5), "compound"),
    "compound, rho 0.95": (ct.Compound(0.95), "compound"),
    "exponential": (ct.Exponential(150, 0.05), "exponential(nugget=0.05)"),
}
SHAPES = {"16 to 20 in 2": ((16, 20), 2), "10 in 4": ((10, 10), 4)}
SUBJECTS = 8


def measure() -> Iterator[Row]:
    for name, (truth, kernel) in KERNELS.items():
        for shape, (sizes, classes) in SHAPES.items():
            table = cohort(16, (3 * classes, 4 * classes), 2, classes, truth, gap=0.3)
            new = cohort(SUBJECTS, sizes, 2, classes, truth, seed=1, gap=0.3)
            model = ct.JointClassifier(kernel=kernel, method="quadrature", random_state=0)
            exact = model.fit(table, "label").predict_joint(new)
            with patch.object(configurations, "MOST_CONFIGURATIONS", 1):
                sampled = model.predict_joint(new)
            gaps = (sampled.probabilities - exact.probabilities).abs().max(axis=1)
            yield {
                "kernel": name,
                "targets in classes": shape,
                "largest gap": f"{gaps.max():.4f}",
                "mean gap": f"{gaps.mean():.4f}",
                "stated error": f"{sampled.error.mean():.4f}",
            }
