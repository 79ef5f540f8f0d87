"""Ratios of observed to expected events, by segment."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.options import check_flag, check_integer
from .._utils.tables import label_text
from ..backends._api import Integers
from .style import BLUE, GREY, LITERAL, VERMILION, axes_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_NAME = 36
_MOST_TICKS = 12
_MOST_BARS = 150
_MOST_VECTOR_MARKS = 2000


def _names(table: Any, shown: Integers) -> list[str]:
    """Return the labels, cutting long ones in the middle, since either end may tell them apart."""
    half = _LONGEST_NAME // 2
    texts = (label_text(table.segments[at]) for at in shown)
    return [t if len(t) <= _LONGEST_NAME else f"{t[:half]}…{t[1 - half :]}" for t in texts]


def _ratio_limits(table: Any, shown: Integers) -> tuple[float, float]:
    """Return limits that hold the flagged ratios and most intervals, but not the few vast ones."""
    ratio = table.observed_expected[shown]
    finite = np.isfinite(ratio)
    if not finite.any():
        return 0.0, 2.0
    upper = table.upper[shown][finite]
    flagged = ratio[finite & table.flagged[shown]]
    low = min(table.lower[shown][finite].min(), 0.99)
    high = max(min(upper.max(), 2 * np.median(upper)), flagged.max(initial=1.01))
    return low - 0.04 * (high - low), high + 0.06 * (high - low)


def _draw_ratios(ax: Any, table: Any, shown: Integers, across: bool) -> None:
    """Mark the segments at 0, 1, 2 and so on, along the x axis if ``across``."""
    limits = _ratio_limits(table, shown)
    flagged = table.flagged[shown]
    ratio = table.observed_expected[shown]
    columns = ratio, table.lower[shown], table.upper[shown]
    value, lower, upper = (np.minimum(column, limits[1]) for column in columns)
    place = np.arange(shown.size)
    crowded = shown.size > _MOST_BARS
    raster = {"rasterized": shown.size > _MOST_VECTOR_MARKS}

    def mark(chosen: Any, marker: str, **style: Any) -> None:
        point = (place[chosen], value[chosen])[:: 1 if across else -1]
        ax.plot(*point, marker, markersize=2.5 if crowded else 5, clip_on=False, **raster, **style)

    kinds = [
        (~flagged, GREY, "o", "within noise"),
        (flagged & (ratio < 1), VERMILION, "s", "forecasts too high"),
        (flagged & (ratio > 1), BLUE, "D", "forecasts too low"),
    ]
    for chosen, colour, marker, label in kinds:
        if not chosen.any():
            continue
        bars = {"color": colour, "linewidth": 0.5 if crowded else 1.2, **raster}
        bars["alpha"] = 0.25 if crowded and colour == GREY else 0.8
        (ax.vlines if across else ax.hlines)(place[chosen], lower[chosen], upper[chosen], **bars)
        mark(chosen & (ratio <= limits[1]), marker, color=colour, label=label)
        if (beyond := chosen & (ratio > limits[1])).any():
            mark(beyond, "^" if across else ">", color=colour)
    (ax.axhline if across else ax.axvline)(1, color="black", linewidth=0.8, zorder=1)
    (ax.set_ylim if across else ax.set_xlim)(*limits)
    title = f"observed / expected, with {100 * table.level:g}% interval"
    (ax.set_ylabel if across else ax.set_xlabel)(title)
    spacing = {"borderaxespad": 0, "columnspacing": 0.8, "handletextpad": 0}
    place_above = {"loc": "lower right", "bbox_to_anchor": (1, 1)}
    ax.legend(ncols=3, frameon=False, fontsize="small", **place_above, **spacing)


def draw_table(table: Any, ax: Any, ordered: bool | None, max_segments: int) -> "Axes":
    most = check_integer("max_segments", max_segments, 1)
    keep_order = table.ordered if ordered is None else check_flag("ordered", ordered)
    shown: Integers
    if ordered or (keep_order and len(table.names) == 1):
        ax = axes_for(ax, (7.0, 4.2))
        shown = np.arange(len(table))
        _draw_ratios(ax, table, shown, across=True)
        ticks = shown[:: -(-len(table) // _MOST_TICKS)]
        names = _names(table, ticks)
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(ticks, names, **LITERAL, **(slant if max(map(len, names)) > 5 else {}))
        ax.set_xlabel(table._heading(), **LITERAL)
        return ax
    shown = table._most_notable(most)
    if not keep_order:
        shown = shown[np.argsort(table.observed_expected[shown], kind="stable")]
    ax = axes_for(ax, (7.0, 1.6 + 0.2 * shown.size))
    _draw_ratios(ax, table, shown, across=False)
    ax.set_yticks(np.arange(shown.size), _names(table, shown), **LITERAL)
    ax.set_ylim(shown.size - 0.4, -0.6)
    some = f"\n({shown.size:,} most clearly off, of {len(table):,})" * (shown.size < len(table))
    ax.set_ylabel(table._heading() + some, **LITERAL)
    return ax
