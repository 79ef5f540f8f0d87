"""Weighted ranks, and Spearman's correlation."""

from .._types import Array
from ..backends._api import Backend
from .points import Points


def mid_ranks(backend: Backend, values: Array, w: Array | None) -> Array:
    """Return each value's rank by weight, with ties sharing the middle of their ranks."""
    points = Points(backend, values, values, w)
    weight = points.totals().weight[0, :]
    ranks = points.spread(backend.xp.cumulative_sum(weight) - weight / 2)
    return backend.scatter(points.order, ranks, values.shape[0])


def rank_correlation(backend: Backend, a: Array, b: Array, w: Array | None) -> float:
    """Return Spearman's correlation, which is NaN if either side is constant."""
    total = float(a.shape[0] if w is None else backend.xp.sum(w))
    shares = None if w is None else w / total
    u, v = (mid_ranks(backend, values, w) / total - 0.5 for values in (a, b))
    spread = backend.weighted_sum(u * u, shares) * backend.weighted_sum(v * v, shares)
    if spread < 1e-60:
        return float("nan")
    return min(1.0, max(-1.0, backend.weighted_sum(u * v, shares) / spread**0.5))
