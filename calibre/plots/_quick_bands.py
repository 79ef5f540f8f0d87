"""A band for a diagram, in bounded time."""

from collections.abc import Mapping
from typing import Any

from .._data.rows import Rows
from .._data.weights import DeclaredWeights, warn_if_undeclared
from .._types import Seed
from ..evaluation import confidence_bands, consistency_bands
from ..metrics._binning import Ordered

_MOST_ROWS, _LEVELS = 20_000, 1000
_RESAMPLES, _RESAMPLES_ON_MANY_ROWS = 1000, 200


def band_for(rows: Rows, random_state: Seed = 0, counted: bool = False) -> Mapping[str, Any]:
    """Return the consistency band, or the confidence band where outcomes cannot be drawn afresh.

    That is for groups and for sampling weights. Otherwise many rows are first pooled into 1,000
    levels of equal mass, each far narrower than a block of the isotonic fit. ``counted`` rows
    are the points of a diagram, whose weights are known to be counts or else say nothing.
    """
    be, unit = rows.backend, rows.count_unit
    count = _RESAMPLES if len(rows) <= _MOST_ROWS else _RESAMPLES_ON_MANY_ROWS
    options: dict[str, Any] = {
        "n_resamples": count,
        "random_state": random_state,
        "max_points": 500,
    }
    if counted and unit is None:
        raise ValueError("bands=True needs labels and y_pred where weights are not counts.")
    if rows.groups is not None or unit is None:
        w = None if rows.w is None else DeclaredWeights(rows.w, rows.weight_kind or "sampling")
        return confidence_bands(rows.y, rows.x, sample_weight=w, groups=rows.groups, **options)
    if not counted:
        warn_if_undeclared(rows)
    if len(rows) > _MOST_ROWS:
        bins = Ordered(rows).equal_mass(_LEVELS)
        return consistency_bands(
            bins.mean, sample_weight=DeclaredWeights(bins.count.round(), "frequency"), **options
        )
    counts = (be.full(len(rows), 1.0) if rows.w is None else rows.w) * unit
    return consistency_bands(rows.x, sample_weight=DeclaredWeights(counts, "frequency"), **options)
