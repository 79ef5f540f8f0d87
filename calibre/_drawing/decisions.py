"""Decision curves, beside those of always and of never acting."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.tables import label_text
from ..backends._api import Floats
from .style import GREY, LITERAL, axes_for, styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _last_of_interest(thresholds: Floats, net_benefit: Floats) -> float:
    """Return the threshold beyond which the curve stays next to zero."""
    matters = np.abs(net_benefit) > 0.005 * np.abs(net_benefit).max()
    return float(thresholds[matters].max() if matters.any() else thresholds.max())


def draw_decisions(named: Mapping[str, Any], ax: Any) -> "Axes":
    rates = [c.treat_all[0] * (1 - c.thresholds[0]) + c.thresholds[0] for c in named.values()]
    if np.ptp(rates) > 1e-9:
        raise ValueError(
            f"curves must be for the same outcomes, found base rates from {min(rates):g} to "
            f"{max(rates):g}. Draw them on separate axes."
        )
    ax = axes_for(ax)
    lines = []
    for curve, style in zip(named.values(), styles(), strict=False):
        order = np.argsort(curve.thresholds)
        marker = "o" if curve.thresholds.size < 10 else ""
        lines += ax.plot(curve.thresholds[order], curve.net_benefit[order], marker=marker, **style)
    t = np.unique(np.concatenate([curve.thresholds for curve in named.values()]))
    marker = "o" if t.size < 10 else ""
    lines += ax.plot(t, (rates[0] - t) / (1 - t), color=GREY, linewidth=1, marker=marker, zorder=1)
    lines.append(ax.axhline(0, color="black", linewidth=0.8, zorder=1))
    names = [*map(label_text, named), "treat all", "treat none"]
    legend = ax.legend(lines, [""] * len(lines), frameon=False, fontsize="small", loc="upper right")
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    top = max(rates[0], 0.0) or 0.01
    least = min(curve.net_benefit.min() for curve in named.values())
    last = max(_last_of_interest(c.thresholds, c.net_benefit) for c in named.values())
    ax.set(xlabel="threshold", ylabel="net benefit", xlim=(0, min(1.0, 1.2 * last) or 1.0))
    ax.set_ylim(np.clip(1.05 * least, -0.5 * top, -0.1 * top), 1.08 * top)
    return ax
