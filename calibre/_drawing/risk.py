"""Risk against coverage, with the threshold that was chosen."""

import math
from typing import TYPE_CHECKING, Any

from .style import BLUE, GREY, VERMILION, axes_for, draw_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RISKS = {"precision": "share of the accepted that are wrong", "recall": "share of events missed"}


def draw_risk(choice: Any, ax: Any) -> "Axes":
    ax = axes_for(ax)
    curve = choice._curve
    coverage = curve["coverage"]
    risk = 1 - curve["achieved"]
    allowed = 1 - choice.target
    ax.plot(coverage, risk, color=BLUE, label="on these rows")
    ax.plot(coverage, 1 - curve["bound"], color=BLUE, linestyle=":", label="upper bound")
    ax.axhline(allowed, color=GREY, linewidth=1, zorder=1, label="target")
    if choice.threshold < math.inf:
        label = f"threshold {choice.threshold:.4g}"
        ax.plot(choice.coverage, 1 - choice.achieved, "o", color=VERMILION, label=label)
    # With rare events, all that is of interest lies at a tiny coverage.
    is_narrow = 0 < choice.coverage < 0.05
    ax.set(xscale="log" if is_narrow else "linear", xlabel="coverage: the share accepted")
    top = min(1.0, max(4 * allowed, 1.5 * risk.min()))
    ax.set(ylim=(0, top), ylabel=f"risk: the {_RISKS[choice.measure]}")
    draw_legend(ax)
    return ax
