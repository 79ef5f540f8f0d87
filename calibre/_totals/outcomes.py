"""Totals of a classifier's outputs from one fused pass, which builds no matrix of probabilities."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._data.forecasts import Forecasts
from .._types import Array, ScoreKind
from .._utils.cached import cached_property
from ..backends._api import (
    EPS,
    HOST,
    Backend,
    Floats,
    Tally,
    TallyRules,
    add_all,
    tally_size,
    with_three_axes,
)
from .bins import Bins, bin_edges
from .ordered import Ordered

MOST_KEPT = 1 << 16
"""Up to this many elements are kept as they are, so that bins of equal mass are exact."""
_SUM_SLACK = 2e-2
"""Rounding to bfloat16 moves a row's sum by up to 2**-8."""


def tally_rules(
    kind: ScoreKind, width: int, eps: float = EPS, ignored: int | None = None, cells: bool = True
) -> TallyRules:
    """Return the rules. Finite logits need no clip, so they get none at the default ``eps``."""
    logits = kind in ("logit", "log_probability")
    clip = -math.log(eps) if eps else math.inf
    most = math.inf if logits and eps <= EPS else clip
    slack = _SUM_SLACK if width > 1 else 1.001e-4
    skipped = math.nan if ignored is None else float(ignored)
    return TallyRules(logits, skipped, math.inf if kind == "logit" else slack, most, clip, cells)


def tally_edges(n_bins: int, bits: int) -> Floats:
    """Return each bin's upper edge."""
    return np.append(bin_edges(n_bins, bits), np.inf)


class Kept(NamedTuple):
    """Elements as they are. Confidences are negated for a miss, and NaN where they do not count."""

    confidence: Floats
    weight: Floats

    def counting(self) -> "Kept":
        counts = ~np.isnan(self.confidence)
        return Kept(self.confidence[counts], self.weight[counts])

    def by_confidence(self) -> Floats:
        """Return the sums at each distinct confidence, laid out as a tally's bins."""
        distinct, point = np.unique(np.abs(self.confidence), return_inverse=True)
        hits = self.weight * ~np.signbit(self.confidence)
        columns = np.stack([self.weight, hits, self.weight**2])
        weight, events, squares = HOST.bin_sum(point, columns, distinct.size)
        return np.column_stack([weight, events, weight * distinct, squares])


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A tally on the host, with its elements while they are few. These add with ``+``."""

    table: Floats
    n_bins: int
    width: int
    kept: Kept | None
    count_unit: float | None = 1.0
    """How many observations a weight of 1 stands for, or ``None`` if weights are not counts."""

    def __add__(self, other: "Outcomes") -> "Outcomes":
        kept = None
        if self.kept and other.kept and self.kept.weight.size + other.kept.weight.size <= MOST_KEPT:
            kept = Kept(*map(np.concatenate, zip(self.kept, other.kept, strict=True)))
        return replace(self, table=self.table + other.table, kept=kept)

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.table, self.n_bins, self.width)

    def _as_bins(self, sums: Floats) -> Bins:
        weight, events, forecast, squares = sums.T
        if self.count_unit is not None:
            return Bins(weight, events, forecast, weight * self.count_unit)
        bins = Bins(weight, events, forecast, weight, squares)
        return bins._replace(observations=bins.size)

    @cached_property
    def bins(self) -> Bins:
        """Every bin of equal width, empty or not."""
        return self._as_bins(self.tally.bins)

    @cached_property
    def ordered(self) -> Ordered:
        """The distinct confidences if the elements were kept, and otherwise the cells."""
        points = self._as_bins(self.kept.by_confidence() if self.kept else self.tally.cells)
        if self.kept and self.count_unit is None:
            _, n_rows = np.unique(np.abs(self.kept.confidence), return_counts=True)
            points = points._replace(observations=n_rows.astype(np.float64))
        points = points.occupied()
        if self.count_unit is None:
            return Ordered(HOST, points, None)
        # As whole counts, so that the rounding of a share cannot move a bin's edge.
        counts, events = np.round(np.stack([points.weight, points.events]) * self.count_unit)
        return Ordered(HOST, Bins(counts, events, counts * points.mean, counts), 1.0)

    @property
    def mean_losses(self) -> dict[str, float]:
        """The scores that the pass totals, by name."""
        log_loss, brier, _, _ = self.tally.totals / self.bins.weight.sum()
        return {"log_loss": float(log_loss), "brier": max(0.0, float(brier))}


def tallied(rows: Forecasts, n_bins: int | None = None, eps: float = EPS) -> Outcomes:
    """Total checked rows, with their weights as shares of the heaviest.

    Without ``n_bins`` only the mean losses are wanted.
    """
    width = max(1, rows.n_classes)
    rules = tally_rules("logit" if rows.logits else "probability", width, eps, cells=bool(n_bins))
    edges = tally_edges(n_bins or 1, rows.bits)
    heaviest = rows.weight_range[1]
    unit = None if rows.count_unit is None else rows.count_unit * heaviest

    def part(be: Backend, x: Array, y: Array, w: Array | None) -> Outcomes:
        empty = be.full(tally_size(edges.size, width, rules.has_cells), 0.0)
        shares = None if w is None else w / heaviest
        keep = rules.has_cells and y.shape[0] <= MOST_KEPT
        scores = with_three_axes(be.xp, x)
        table, signed = be.tally(empty, rules, be.from_host(edges), scores, y, shares, keep)
        kept = None
        if signed is not None:
            weight = np.ones(y.shape[0]) if shares is None else be.to_host(shares)
            kept = Kept(be.to_host(signed), weight).counting()
        return Outcomes(be.to_host(table), edges.size, width, kept, unit)

    return rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=True)
