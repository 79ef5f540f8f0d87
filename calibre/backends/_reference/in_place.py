"""What NumPy and CuPy can do, and the standard cannot, by writing into or viewing an array."""

import math

from .._types import Array
from .backend import Backend


class InPlace(Backend):
    writable = True

    def scatter(self, index: Array, values: Array, size: int) -> Array:
        out = self.xp.full((size, *values.shape[1:]), math.nan)
        out[index] = values
        return out

    def _narrow_bytes(self, labels: Array) -> Array | None:
        """Narrow one-byte labels by a view. A bool may hold any byte, and all but 0 are true."""
        narrow = labels.view(self.xp.uint8)
        if self.extent(narrow)[1] <= 1:
            return narrow
        return (narrow != 0).view(self.xp.uint8) if labels.dtype == self.xp.bool else None
