"""Compare two samples of scores over bins: the stability index, a test and a lower bound."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr, stdtr, stdtrit

from .._statistics.bins import TAIL_LEVELS, quantile_edges
from ..backends._api import Floats, Integers

_CONTINUITY = 2 / 3
"""With this correction, in observations, a 2 x 2 likelihood ratio test is as strict as Fisher's."""
_ANSCOMBE = 3 / 8
"""With so many observations added, the root of a small count varies no more than a large one's."""
_FEWEST_GROUPS = 10
_INDEPENDENT = 1e8
"""The degrees of freedom of rows without groups."""


class Sample(NamedTuple):
    """The entries of a summary, or of one segment of it."""

    low: Floats
    """The least score in each entry's cell, whatever its label and segment."""
    high: Floats
    mean: Floats
    weight: Floats
    size: Floats  # Kish's effective number of observations
    observations: Floats
    group: Integers
    """-1 where the rows have no groups."""
    heaviest: float
    """The most that one observation may weigh."""

    def beside(self, other: "Sample") -> "Sample":
        """Allow for the heavy rows of other segments only as far as the ``other`` side has such."""
        own, theirs = (side.weight / side.size for side in (self, other))
        likely = own.min() * (theirs.max() / theirs.min())
        return self._replace(heaviest=np.clip(likely, own.max(), self.heaviest))

    def shares(self, edges: Floats) -> tuple[Floats, Floats, float]:
        """Return the shares of the bins and of the ranges up to each edge, with their precision.

        A share p, with the sandwich variance v, has the effective size ``(p (1 - p) + h) /
        (v + h**2)``. Here h is the share of the heaviest independent unit, one of which is added
        so that a range with few rows cannot look precise. For plain rows, that size is their
        number. The last result is the degrees of freedom.
        """
        n_bins = edges.size + 1
        bins = np.searchsorted(edges, self.low, side="right")
        ranges = np.hstack([np.eye(n_bins), np.tri(n_bins).T[:, 1:-2]])
        w = self.weight / self.weight.sum()
        p = np.minimum(np.bincount(bins, w, n_bins) @ ranges, 1)
        squares = np.bincount(bins, w * w / self.size, n_bins)
        variance = squares @ (ranges - p) ** 2
        heaviest = self.heaviest / self.weight.sum()
        freedom = _INDEPENDENT
        if self.group[0] >= 0:
            length = (self.group.max() + 1) * n_bins
            table = np.bincount(self.group * n_bins + bins, w, length).reshape(-1, n_bins)
            totals = table.sum(axis=1)
            freedom = max(1 / (totals @ totals) - 1, 1e-3)
            clustered = ((table @ (ranges - p)) ** 2).sum(axis=0) * (1 + 1 / freedom)
            variance = np.maximum(variance, clustered)
            heaviest = np.clip((variance / (p * (1 - p) + heaviest)).max(), heaviest, 1)
            # An empty or full range shows nothing of how far its scores would go by group.
            heaviest = np.where(_vary(p), heaviest, totals.max())
        return p, (p * (1 - p) + heaviest) / (variance + heaviest**2), freedom


def _vary(shares: Floats) -> np.ndarray:
    return shares * (1 - shares) > 1e-12


def _edges(scores: Floats, weights: Floats, levels: Floats, both: tuple[Sample, Sample]) -> Floats:
    """Return edges near some scores' quantiles, in gaps that no cell of either side crosses."""
    low, high = (np.sort(np.concatenate(ends)) for ends in zip(*(s[:2] for s in both), strict=True))
    (last,) = np.nonzero(high[:-1] < low[1:])
    wanted = quantile_edges(scores, weights, levels)
    if scores.min() == scores.max():  # one score, which gets a bin of its own
        wanted = np.append(wanted, np.nextafter(wanted, np.inf))
    gaps = np.searchsorted(low[last + 1], wanted[wanted > low[0]])
    last = last[np.unique(gaps[gaps < last.size])]
    return (high[last] + low[last + 1]) / 2


def _p_value(old: Sample, new: Sample) -> float:
    """Test each range of the pooled scores in a 2 x 2 table, and adjust by Bonferroni's method."""
    weights = [side.weight / side.weight.sum() * side.size.sum() for side in (old, new)]
    edges = _edges(np.append(old.low, new.low), np.concatenate(weights), TAIL_LEVELS, (old, new))
    (a, n, old_freedom), (b, m, new_freedom) = old.shares(edges), new.shares(edges)
    excess = np.abs(b - a) / (1 / n + 1 / m)
    correction = np.sign(b - a) * np.minimum(excess, _CONTINUITY)
    a, b = np.clip([a + correction / n, b - correction / m], 0, 1)
    pooled = np.clip((n * a + m * b) / (n + m), 1e-300, 1 - 1e-16)
    first, second = (rel_entr(p, pooled) + rel_entr(1 - p, 1 - pooled) for p in (a, b))
    root = math.sqrt(2 * (n * first + m * second).max(initial=0))
    n_tests = max(2 * edges.size - 1, 1)
    return min(2 * n_tests * float(stdtr(min(old_freedom, new_freedom), -root)), 1.0)


def _terms(a: Floats, b: Floats, n: float, m: float) -> Floats:
    """Return each bin's term of the index. An empty bin holds half an observation, at most."""
    a, b = np.where(a, a, np.minimum(0.5 / n, b)), np.where(b, b, np.minimum(0.5 / m, a))
    return (b - a) * np.log(b / a)


def _least_psi(a: Floats, b: Floats, n: float, m: float, z: float) -> float:
    """Return a lower bound on the index, ``z`` standard errors down.

    The root of a share has a known variance, so ``4 sum((sqrt(b) - sqrt(a))**2)`` is ``1/n + 1/m``
    times a noncentral chi-square, whose root has a variance under 1. That distance is never above
    the index, and falls short only where two shares are far apart. Each bin bounds that excess.
    """
    variance = 1 / n + 1 / m
    low, high = np.sqrt(np.sort([a, b], axis=0) + _ANSCOMBE * variance)
    root = 2 * math.dist(low, high) - z * variance**0.5
    distance = max(root, 0) ** 2 - (a.size - 1) * variance
    low = np.minimum(low + z * variance**0.5 / 2, high)
    excess = 2 * (high**2 - low**2) * np.log(high / low) - 4 * (high - low) ** 2
    return max(float(distance + excess.sum()), 0.0)


def compare(old: Sample, new: Sample, n_bins: int, risk: float) -> dict[str, Any]:
    """Return the figures of two samples. ``least_psi`` is too high with at most this ``risk``."""
    old, new = old.beside(new), new.beside(old)
    edges = _edges(old.low, old.weight, np.arange(1, n_bins) / n_bins, (old, new))
    (a, n, old_freedom), (b, m, new_freedom) = old.shares(edges), new.shares(edges)
    sizes = [size.min(where=_vary(p), initial=size.max()) for p, size in ((a, n), (b, m))]
    a, b = a[: edges.size + 1], b[: edges.size + 1]
    terms = _terms(a, b, old.observations.sum(), new.observations.sum())
    p_value = _p_value(old, new)
    freedom = min(old_freedom, new_freedom)
    least = 0.0 if round(freedom + 1) >= _FEWEST_GROUPS else math.nan
    if least == 0 and edges.size and p_value <= risk:
        least = _least_psi(a, b, sizes[0], sizes[1], -stdtrit(freedom, risk))
    scores = np.clip(new.mean, new.low, new.high)
    is_outside = (scores < old.low.min()) | (scores > old.high.max())
    return {
        "psi": float(terms.sum()),
        "p_value": p_value,
        "least_psi": least,
        "outside_share": float(np.average(is_outside, weights=new.weight)),
        "bin_edges": edges,
        "old_share": a,
        "new_share": b,
        "bin_psi": terms,
    }
