"""Scorers for scikit-learn's searches that give a model its `groups`, as the named ones do not."""

from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from ..data.columns import PerRow
from ..data.frames import Table


def scorer(scoring: Any) -> Scorer:
    """A scorer that predicts with the held-out rows' `groups`, under metadata routing.

    Parameters
    ----------
    scoring
        The name of one of scikit-learn's, such as "neg_log_loss", or the result of `make_scorer`.
    """
    return Scorer(get_scorer(scoring))


@dataclass(frozen=True)
class Scorer:
    plain: Any

    def __call__(
        self, estimator: Any, X: Table, y: PerRow, *, groups: PerRow | None = None, **others: Any
    ) -> float:
        bound = estimator if groups is None else _WithGroups(estimator, groups)
        return float(self.plain(bound, X, y, **others))

    def get_metadata_routing(self) -> MetadataRequest:
        request = get_routing_for_object(self.plain)  # a copy, with any request for weights
        request.score.add_request(param="groups", alias=True)
        return request


@dataclass(frozen=True)
class _WithGroups:
    """A fitted estimator or Pipeline, whose predictions need only X."""

    estimator: Any
    groups: PerRow

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.estimator, name)
        if name not in ("predict", "predict_proba"):
            return found
        return update_wrapper(partial(found, groups=self.groups), found)  # scorers read its name
