"""A copula, or a recalibration, as tagged plain data and named arrays; and back. See `packing`."""

from typing import Any

import numpy as np

from ..data.arrays import Array
from ..data.errors import InputError
from ..extensions.copula.dependence import Dependence
from ..extensions.copula.inputs import Transform
from ..extensions.copula.latent import Link
from ..extensions.copula.learners import Linear
from ..extensions.copula.model import Copula
from ..extensions.copula.scores import Learned, Pool, Scores, Source, Stated
from ..extensions.copula.ties import Ties
from ..extensions.recalibration import Recalibration

TRANSFORM = ("centre", "unit", "power", "mean", "spread", "covariance", "varying")
LINEAR = ("slopes", "intercepts", "frequencies")
NODES = ("roots", "column", "threshold", "right")
LEAVES = ("values", "first_class", "start")


def pack_copula(copula: Copula) -> tuple[dict[str, Any], dict[str, Array]]:
    scores = copula.scores
    assert isinstance(scores, Scores)
    arrays = {f"transform_{name}": getattr(copula.transform, name) for name in TRANSFORM}
    sources = []
    for number, source in enumerate(scores.sources):
        own, parts = _of_source(source)
        sources.append(own)
        arrays |= {f"source_{number}_{name}": part for name, part in parts.items()}
    settings = {
        "sources": sources,
        "label_rates": scores.rates,
        "pools": [[*scores.together], [*scores.alone]],
        "score_unit": copula.score_unit,
    }
    return settings | _of_ties(copula.ties), arrays


def unpack_copula(settings: dict[str, Any], arrays: dict[str, Array], rates: Array) -> Copula:
    def under(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    numbered = enumerate(settings["sources"])
    sources = tuple(_source(own, under(f"source_{number}_")) for number, own in numbered)
    together, alone = (Pool(*map(np.array, pool)) for pool in settings["pools"])
    return Copula(
        Transform(**under("transform_")),
        Scores(sources, np.array(settings["label_rates"]), together, alone),
        settings["score_unit"],
        _ties(settings, rates),
    )


def pack_recalibration(own: Recalibration) -> dict[str, Any]:
    return _of_ties(own.ties) | {
        "pools": [[*pool] for pool in (own.pool, *own.halves)],
        "rates": own.ties.rates,
        "score_unit": own.score_unit,
        "n_subjects": own.n_subjects,
        "fingerprint": own.fingerprint,
    }


def unpack_recalibration(settings: dict[str, Any]) -> Recalibration:
    pool, *halves = (Pool(*map(np.array, each)) for each in settings["pools"])
    others = (settings[name] for name in ("score_unit", "n_subjects", "fingerprint"))
    return Recalibration(pool, tuple(halves), _ties(settings, np.array(settings["rates"])), *others)


def _of_ties(ties: Ties) -> dict[str, Any]:
    kernel, values = ties.dependence.kernel, dict(ties.dependence.values)
    return {"intervals": ties.link.intervals, "kernel": kernel, "dependence": values}


def _ties(settings: dict[str, Any], rates: Array) -> Ties:
    values = {name: np.array(value) for name, value in settings["dependence"].items()}
    return Ties(
        Link(np.array(settings["intervals"])), Dependence(settings["kernel"], values), rates
    )


def _of_source(source: Source) -> tuple[dict[str, Any], dict[str, Array]]:
    if isinstance(source, Stated):
        arrays = {"classes": source.classes, "offsets": np.asarray(source.offsets)}
        return {"source": "stated", "floor": source.floor}, arrays
    if not isinstance(source, Learned):
        raise InputError(
            f"A model with your own {source.title} could be saved only by pickling, and a pickle "
            "can run code and hold patients' rows. Put its held-out probabilities in a column, and "
            "fit with probabilities={class: column} (--probabilities) in place of estimator=."
        )
    learner: Any = source.learner
    settings = {"name": source.name, "in_context": source.in_context}
    if isinstance(learner, Linear):
        return {"source": "linear", **settings}, {name: getattr(learner, name) for name in LINEAR}
    arrays = {name: getattr(learner.nodes, name) for name in NODES}
    arrays |= {name: getattr(learner, name) for name in LEAVES}
    return {"source": "boosted" if learner.is_boosted else "forest", **settings}, arrays


def _source(settings: dict[str, Any], arrays: dict[str, Array]) -> Source:
    match tag := settings["source"]:
        case "stated":
            return Stated(arrays["classes"], settings["floor"], arrays["offsets"])
        case "linear":
            linear = Linear(*(arrays[name] for name in LINEAR))
            return Learned(settings["name"], settings["in_context"], linear)
        case "forest" | "boosted":
            from ..extensions.copula.trees import Nodes, Trees  # numba is slow to import

            nodes = Nodes(*(arrays[name] for name in NODES))
            values, first_class, start = (arrays[name] for name in LEAVES)
            trees = Trees(nodes, values, first_class, start, is_boosted=tag == "boosted")
            return Learned(settings["name"], settings["in_context"], trees)
    raise KeyError(tag)
