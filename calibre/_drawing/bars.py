"""The binned reliability diagram, as papers draw it."""

from typing import Any

import numpy as np

from .style import CURVE, VERMILION


def draw_bars(ax: Any, report: Any, colour: str, label: str, band: bool) -> float:
    """Draw each bin's event rate, and its gap to the mean forecast; return the highest value."""
    lower, upper, size, mean, rate = np.array([list(row.values()) for row in report.bins], float).T
    place = {"width": upper - lower, "align": "edge"}
    ax.bar(lower, rate, color=(colour, 0.7), edgecolor="white", label=label, gid=CURVE, **place)
    gap = {"facecolor": (VERMILION, 0.15), "edgecolor": VERMILION, "hatch": "///", "linewidth": 0.5}
    ax.bar(lower, mean - rate, bottom=rate, label="gap to the mean forecast", **gap, **place)
    if band:
        from scipy.stats import binom

        count = np.maximum(size.round(), 1)
        low, high = (binom.ppf(share, count, np.clip(mean, 0, 1)) / count for share in (0.05, 0.95))
        ax.vlines((lower + upper) / 2, low, high, color="black", label="90% consistency interval")
    return float(max(upper.max(), rate.max()))
