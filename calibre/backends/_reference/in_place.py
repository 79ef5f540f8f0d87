"""What NumPy and CuPy can do, and the standard cannot, by writing into or viewing an array."""

import math

from .._types import Array
from .backend import Backend


class InPlace(Backend):
    writable = True
    keeps_halves = True

    def half_from_bits(self, bits: Array, is_bfloat: bool) -> Array:
        """Keep the bits, for want of a bfloat16 type: that as int16, and float16 as uint16."""
        return bits if is_bfloat else bits.view(self.xp.uint16)

    def decoded(self, scores: Array) -> Array:
        xp = self.xp
        if scores.dtype == xp.uint16:
            return scores.view(xp.float16).astype(xp.float32)
        if scores.dtype == xp.int16:
            bits = scores.astype(xp.int32)
            bits <<= 16
            return bits.view(xp.float32)
        return scores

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
