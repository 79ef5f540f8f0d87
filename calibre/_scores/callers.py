"""The caller's own function, as a score."""

from collections.abc import Callable
from typing import Any

from .._data.columns import check_column
from .._data.source import InMemory
from .._types import Array
from ..backends._api import Backend
from .base import Score


class CallersScore(Score):
    """A per-row loss ``f(y, p)`` of one column. It sees copies of the rows that have weight."""

    name = "score"
    is_proper = False  # as far as is known

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def total(self, be: Backend, y: Array, p: Array, w: Array | None) -> float:
        if w is not None:
            index = be.xp.nonzero(w)[0]
            p, y, w = (be.take(column, index) for column in (p, y, w))
        if not p.shape[0]:
            return 0.0
        copies = (be.lend(be.xp.asarray(be.widen(column), copy=True)) for column in (y, p))
        losses = check_column(InMemory(be), "score(y, p)", self._function(*copies), "y", p.shape[0])
        return be.weighted_sum(be.widen(losses), w)
