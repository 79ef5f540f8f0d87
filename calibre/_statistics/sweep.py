"""The most equal-mass bins up to which event rates never fall (Roelofs et al. 2022).

Many bin counts are tried at once, from running sums. Rates can fall between two bins only if they
fall between two neighbouring forecasts inside them, so where such descents are few, only their
bins are looked at. That keeps nearly separable data, which allows very many bins, linear.
"""

import math
from typing import Any

from .._totals.bins import Bins
from .._totals.ordered import Ordered
from .._types import Array

_TRIALS_AT_ONCE = 1 << 18


class _Sweep:
    def __init__(self, ordered: Ordered) -> None:
        self.ordered = ordered
        self.be = ordered.backend
        self.xp = ordered.backend.xp
        self.scale = math.ldexp(1.0, -math.frexp(ordered.mass)[1])  # so products cannot overflow
        self.events_before = self.xp.cumulative_sum(ordered.events, include_initial=True)

    def _bin(self, point: Array, n_bins: Array) -> tuple[Array, Array]:
        """Return the first point of the bin that holds ``point``, and one past its last."""
        xp = self.xp
        ordered = self.ordered
        point = self.be.clamp(point, 0, len(ordered) - 1)
        k = xp.floor(xp.take(ordered.before, point) * n_bins / ordered.mass / (1 - ordered.slack))
        return xp.minimum(ordered.edge(k, n_bins), point), xp.maximum(
            ordered.edge(k + 1, n_bins), point + 1
        )

    def _falls(self, first: tuple[Array, Array], second: tuple[Array, Array]) -> Any:
        def between(sums: Array, ends: tuple[Array, Array]) -> Array:
            return (self.xp.take(sums, ends[1]) - self.xp.take(sums, ends[0])) * self.scale

        w1, w2 = (between(self.ordered.before, ends) for ends in (first, second))
        s1, s2 = (between(self.events_before, ends) for ends in (first, second))
        return s1 * w2 - s2 * w1 > self.ordered.slack / 10 * (w1 + w2)

    def first_failure(self, counts: range, descents: Array) -> int | None:
        be = self.be
        xp = self.xp
        width = min(counts[-1], descents.shape[0])
        trial = be.arange(len(counts) * width)
        n_bins = be.widen(trial // width + counts.start)
        if width == descents.shape[0]:
            probe = xp.take(descents, trial % width)
        else:
            probe = self.ordered.edge(be.widen(trial % width), n_bins)
        middle = self._bin(probe, n_bins)
        fails = self._falls(self._bin(middle[0] - 1, n_bins), middle)
        fails = fails | self._falls(middle, self._bin(middle[1], n_bins))
        failed = xp.nonzero(fails)[0]
        return counts.start + int(failed[0]) // width if failed.shape[0] else None


def sweep(ordered: Ordered) -> tuple[Bins, int]:
    """Return the bins, and how many were asked for: at most one for each distinct forecast."""
    be = ordered.backend
    size = len(ordered)
    rate = ordered.events / ordered.weight
    descents = be.xp.nonzero(rate[1:] < rate[:-1] - ordered.slack)[0]
    if descents.shape[0] == 0:
        return ordered.between(be.arange(size)), size
    search = _Sweep(ordered)
    start = 2
    while start <= size:
        step = max(1, min(max(start, 32), _TRIALS_AT_ONCE // min(2 * start, descents.shape[0])))
        failure = search.first_failure(range(start, min(start + step, size + 1)), descents)
        if failure is not None:
            return ordered.equal_mass(failure - 1), failure - 1
        start += step
    return ordered.equal_mass(size), size
