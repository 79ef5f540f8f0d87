"""Folds, as they are held beside the rows."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._types import Array
from ..backends._api import Backend, Integers

Pairs: TypeAlias = list[tuple[Integers, Integers]]


class TooFewRowsError(ValueError):
    """The data cannot be split at all."""


@dataclass(frozen=True, eq=False)
class Partition:
    """Folds that hold each row out once and train on all the others."""

    numbers: Array
    """Int8 or int32, on the device."""
    count: int

    def pairs(self, backend: Backend) -> Pairs:
        numbers = backend.to_host(self.numbers)
        held = (numbers == fold for fold in range(self.count))
        return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in held if mask.any()]


@dataclass(frozen=True, eq=False)
class Splits:
    """Any other folds, such as forward or repeated ones, as index pairs on the host."""

    indices: Pairs

    @property
    def count(self) -> int:
        return len(self.indices)

    def pairs(self, backend: Backend) -> Pairs:
        return self.indices


Folds: TypeAlias = Partition | Splits


def moved(folds: Folds | None, source: Backend, target: Backend) -> Any:
    """Return the folds for rows that have gone to another backend."""
    if not isinstance(folds, Partition) or source is target:
        return folds
    return Partition(target.receive(source, folds.numbers), folds.count)


def small_integers(xp: Any, count: int) -> Any:
    return xp.int8 if count <= 127 else xp.int32
