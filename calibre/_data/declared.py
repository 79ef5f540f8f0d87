"""A column together with what its caller says that it is."""

import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..backends._api import is_device_array


@dataclass(frozen=True, eq=False)
class Declared:
    """Indexing keeps the declaration, so scikit-learn's folds do too."""

    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.values, "shape", None) or (len(self.values),))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, numbers.Integral):  # or iterating would yield declarations for ever
            raise TypeError(
                "Declared columns are indexed by slices or arrays; use .values for one."
            )
        values = self.values if is_device_array(self.values) else np.asarray(self.values)
        return replace(self, values=values[key])
