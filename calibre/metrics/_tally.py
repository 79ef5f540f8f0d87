"""Totals of a classifier's outputs from one fused pass, which builds no matrix of probabilities."""

import math
from typing import Any

import numpy as np

from .._data.losses import EPS
from .._data.rows import Rows
from .._types import Array
from ..backends._api import (
    Backend,
    Floats,
    Tally,
    TallyRules,
    add_all,
    significand_bits,
    tally_size,
    with_three_axes,
)
from ._binning import bin_edges

_SUM_SLACK = 2e-2
"""Rounding to bfloat16 moves a row's sum by up to 2**-8."""


def tally_rules(
    logits: bool, width: int, eps: float = EPS, ignored: int | None = None
) -> TallyRules:
    """Return the rules. Finite logits need no clip, so they get none at the default ``eps``."""
    clip = -math.log(eps) if eps else math.inf
    most = math.inf if logits and eps <= EPS else clip
    slack = _SUM_SLACK if width > 1 else 1.001e-4
    return TallyRules(logits, math.nan if ignored is None else float(ignored), slack, most, clip)


def tally_edges(n_bins: int, logits: bool, scores: Any) -> Floats:
    """Return each bin's upper edge. Probabilities meet edges in their own precision."""
    return np.append(bin_edges(n_bins, 53 if logits else significand_bits(scores)), np.inf)


def tallied(rows: Rows, logits: bool, edges: Floats, eps: float = EPS) -> Tally:
    """Total checked rows, with their weights as shares of the heaviest."""
    width = max(1, rows.n_classes)
    rules, heaviest = tally_rules(logits, width, eps), rows.weight_range[1]

    def part(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
        table = be.full(tally_size(edges.size, width), 0.0)
        scores = with_three_axes(be.xp, x)
        shares = None if w is None else w / heaviest
        return be.to_host(be.tally(table, rules, be.from_host(edges), scores, y, shares))

    return Tally.of(
        rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=True), edges.size
    )


def mean_losses(rows: Rows, logits: bool, eps: float = EPS) -> tuple[float, float]:
    """Return the log loss and the Brier score."""
    found = tallied(rows, logits, np.array([np.inf]), eps)
    log_loss, brier = found.totals[:2] / found.bins[0, 0]
    return float(log_loss), max(0.0, float(brier))
