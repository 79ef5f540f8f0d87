"""Ties, which are exact equality."""

from .._types import Array
from ..backends._api import Backend


def tie_starts(be: Backend, values: Array) -> Array:
    return be.run_starts(be.xp.sort(values, stable=False))


def count_distinct(be: Backend, values: Array) -> int:
    return int(tie_starts(be, values).shape[0])
