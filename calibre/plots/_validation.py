"""Plots of calibration by segment, net benefit, risk against coverage, and stability of scores."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inputs.options import check_flag, check_integer
from .._utils.tables import label_text
from ..backends._api import Integers
from ..decisions import ThresholdChoice
from ..validation import CalibrationTable, DecisionCurve, ScoreStability
from . import _style
from ._style import BLUE, GREY, LITERAL, VERMILION

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RISKS = {
    "precision": "share of the accepted that are wrong",
    "recall": "share of the wanted rows missed",
    "false_positive_rate": "share of the unwanted rows accepted",
}
_MAX_NAME_LENGTH = 36
_MAX_TICKS = 12


def _segment_names(table: CalibrationTable, shown: Integers) -> list[str]:
    """Return the labels, with long ones cut in the middle, since either end may set them apart."""
    half = _MAX_NAME_LENGTH // 2
    texts = (label_text(table.segments[at]) for at in shown)
    return [t if len(t) <= _MAX_NAME_LENGTH else f"{t[:half]}…{t[1 - half :]}" for t in texts]


def _ratio_limits(ratio: Any, lower: Any, upper: Any, flagged: Any) -> tuple[float, float]:
    """Return limits that hold the flagged ratios and most intervals, but not a few huge ones."""
    finite = np.isfinite(ratio)
    if not finite.any():
        return 0.0, 2.0
    low = min(lower[finite].min(), 0.99)
    high = min(upper[finite].max(), 2 * np.median(upper[finite]))
    high = max(high, ratio[finite & flagged].max(initial=1.01))
    return low - 0.04 * (high - low), high + 0.06 * (high - low)


def _draw_ratios(ax: Any, table: CalibrationTable, shown: Integers, along_x: bool) -> None:
    """Draw the shown segments' ratios and intervals at 0, 1, 2 and so on, along x or along y."""
    ratio, lower, upper = np.array([table.observed_expected, table.lower, table.upper])[:, shown]
    flagged = table.flagged[shown]
    low, high = _ratio_limits(ratio, lower, upper, flagged)
    value, lower, upper = np.minimum([ratio, lower, upper], high)
    place = np.arange(shown.size)
    x, y = (place, value) if along_x else (value, place)
    is_crowded = shown.size > 150
    kinds = [
        (~flagged, GREY, "o", "within noise"),
        (flagged & (ratio < 1), VERMILION, "s", "forecasts too high"),
        (flagged & (ratio > 1), BLUE, "D", "forecasts too low"),
    ]
    for chosen, colour, marker, label in kinds:
        if not chosen.any():
            continue
        common = {"color": colour, "rasterized": shown.size > 2000}
        bars = {"linewidth": 0.5 if is_crowded else 1.2, **common}
        bars["alpha"] = 0.25 if is_crowded and colour == GREY else 0.8
        (ax.vlines if along_x else ax.hlines)(place[chosen], lower[chosen], upper[chosen], **bars)
        marks = {"markersize": 2.5 if is_crowded else 5, "clip_on": False, **common}
        within, beyond = chosen & (ratio <= high), chosen & (ratio > high)
        ax.plot(x[within], y[within], marker, label=label, **marks)
        if beyond.any():
            ax.plot(x[beyond], y[beyond], "^" if along_x else ">", **marks)
    (ax.axhline if along_x else ax.axvline)(1, color="black", linewidth=0.8, zorder=1)
    (ax.set_ylim if along_x else ax.set_xlim)(low, high)
    title = f"observed / expected, with {100 * table.level:g}% interval"
    (ax.set_ylabel if along_x else ax.set_xlabel)(title)
    spacing = {"borderaxespad": 0, "columnspacing": 0.8, "handletextpad": 0}
    _style.draw_legend(ax, ncols=3, loc="lower right", bbox_to_anchor=(1, 1), **spacing)


def plot_calibration_table(
    table: CalibrationTable,
    *,
    ax: "Axes | None" = None,
    ordered: bool | None = None,
    max_segments: int = 40,
) -> "Axes":
    """Draw each segment's ratio of observed to expected events, with the flagged ones in colour.

    Ordered segments run from left to right, evenly spaced, which for periods is a drift chart.
    Others are listed by their ratio. A ratio beyond the axis is an arrow at its edge.

    Parameters
    ----------
    table : CalibrationTable
        From :func:`~calibre.calibration_table`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure, which needs Matplotlib to be installed.
    ordered : bool, optional
        Whether to draw a drift chart. By default, one column of numbers, times or ordered
        categories gives one; pass ``False`` for numbers that are only identifiers.
    max_segments : int, default=40
        The most segments to list; the most clearly miscalibrated are kept. A drift chart has all.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If ``table`` is of another kind, or an option is out of range.

    Examples
    --------
    >>> from calibre import calibration_table
    >>> years = {"year": [2023, 2023, 2024, 2024]}
    >>> table = calibration_table([0, 1, 1, 1], [0.5] * 4, segments=years)
    >>> plot_calibration_table(table).get_xlabel()
    'year'
    """
    if not isinstance(table, CalibrationTable):
        raise ValueError(f"table must come from calibration_table, found {type(table).__name__}.")
    max_segments = check_integer("max_segments", max_segments, 1)
    keep_order = table.ordered if ordered is None else check_flag("ordered", ordered)
    if ordered or (keep_order and len(table.names) == 1):
        ax = _style.axes_for(ax, (7.0, 4.2))
        _draw_ratios(ax, table, np.arange(len(table)), along_x=True)
        ticks = np.arange(0, len(table), math.ceil(len(table) / _MAX_TICKS))
        names = _segment_names(table, ticks)
        slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(ticks, names, **LITERAL, **(slant if max(map(len, names)) > 5 else {}))
        ax.set_xlabel(table._heading(), **LITERAL)
        return ax
    shown = table._most_notable(max_segments)
    if not keep_order:
        shown = shown[np.argsort(table.observed_expected[shown], kind="stable")]
    ax = _style.axes_for(ax, (7.0, 1.6 + 0.2 * shown.size))
    _draw_ratios(ax, table, shown, along_x=False)
    ax.set_yticks(np.arange(shown.size), _segment_names(table, shown), **LITERAL)
    ax.set_ylim(shown.size - 0.4, -0.6)
    note = f"\n({shown.size:,} most clearly off, of {len(table):,})" * (shown.size < len(table))
    ax.set_ylabel(table._heading() + note, **LITERAL)
    return ax


def plot_decision_curve(
    curves: DecisionCurve | Mapping[str, DecisionCurve], *, ax: "Axes | None" = None
) -> "Axes":
    """Draw net benefit against the threshold, beside that of always and of never acting.

    Forecasts are worth using at the thresholds where their curve is the highest. The axis ends
    soon after the curves settle at zero.

    Parameters
    ----------
    curves : DecisionCurve, or dict of them by name
        From :func:`~calibre.decision_curve`, for the same outcomes.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure, which needs Matplotlib to be installed.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If a curve is of another kind, or their base rates differ.

    Examples
    --------
    >>> from calibre import decision_curve
    >>> y = [0, 0, 1, 1]
    >>> old, new = decision_curve(y, [0.4, 0.6, 0.5, 0.7]), decision_curve(y, [0.1, 0.3, 0.6, 0.9])
    >>> ax = plot_decision_curve({"old": old, "new": new})
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['old', 'new', 'treat all', 'treat none']
    """
    is_dict = isinstance(curves, Mapping)
    named = _style.check_named("curves", curves if is_dict else {"forecasts": curves})
    for curve in named.values():
        if not isinstance(curve, DecisionCurve):
            raise ValueError(f"curves must come from decision_curve, found {type(curve).__name__}.")
    # Treating all has the net benefit (rate - t) / (1 - t), which gives back the base rate.
    rates = [c.treat_all[0] * (1 - c.thresholds[0]) + c.thresholds[0] for c in named.values()]
    if np.ptp(rates) > 1e-9:
        raise ValueError(
            f"curves must be for the same outcomes, found base rates from {min(rates):g} to "
            f"{max(rates):g}. Draw them on separate axes."
        )
    ax = _style.axes_for(ax)
    last = 0.0  # the threshold beyond which every curve stays next to zero
    for (name, curve), line in zip(named.items(), _style.line_styles(), strict=False):
        order = np.argsort(curve.thresholds)
        t, benefit = curve.thresholds[order], curve.net_benefit[order]
        label = _style.as_label(label_text(name))
        ax.plot(t, benefit, marker="o" if t.size < 10 else "", label=label, **line)
        last = max(last, t[np.abs(benefit) >= 0.005 * np.abs(benefit).max()][-1])
    t = np.unique(np.concatenate([curve.thresholds for curve in named.values()]))
    thin = {"linewidth": 1, "marker": "o" if t.size < 10 else "", "zorder": 1}
    ax.plot(t, (rates[0] - t) / (1 - t), color=GREY, label="treat all", **thin)
    ax.axhline(0, color="black", linewidth=0.8, zorder=1, label="treat none")
    _style.draw_legend(ax, loc="upper right")
    top = max(rates[0], 0.0) or 0.01
    least = min(curve.net_benefit.min() for curve in named.values())
    ax.set(xlabel="threshold", ylabel="net benefit", xlim=(0, min(1.0, 1.2 * last) or 1.0))
    ax.set_ylim(np.clip(1.05 * least, -0.5 * top, -0.1 * top), 1.08 * top)
    return ax


def plot_risk_coverage(choice: ThresholdChoice, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the risk against the share accepted, with its bound, the target and the threshold.

    The risk is ``1 - precision``, ``1 - recall`` or the false positive rate, as the target was.

    Parameters
    ----------
    choice : ThresholdChoice
        From :func:`~calibre.choose_threshold`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure, which needs Matplotlib to be installed.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If ``choice`` is of another kind.

    Examples
    --------
    >>> from calibre import choose_threshold
    >>> choice = choose_threshold([1] * 200 + [0] * 50, [0.9] * 200 + [0.2] * 50, precision=0.95)
    >>> plot_risk_coverage(choice).get_xlabel()
    'coverage: the share accepted'
    """
    if not isinstance(choice, ThresholdChoice):
        raise ValueError(f"choice must come from choose_threshold, found {type(choice).__name__}.")
    ax = _style.axes_for(ax)
    curve = choice._curve
    rates = curve["achieved"], curve["bound"], choice.target, choice.achieved
    is_a_risk = choice.measure == "false_positive_rate"
    risk, bound, target, chosen = (np.asarray(rate if is_a_risk else 1 - rate) for rate in rates)
    ax.plot(curve["coverage"], risk, color=BLUE, label="on these rows")
    ax.plot(curve["coverage"], bound, color=BLUE, linestyle=":", label="upper bound")
    ax.axhline(float(target), color=GREY, linewidth=1, zorder=1, label="target")
    if not math.isnan(choice.bound):
        label = f"threshold {choice.threshold:.4g}"
        ax.plot(choice.coverage, chosen, "o", color=VERMILION, label=label)
    is_narrow = 0 < choice.coverage < 0.05  # as with rare events
    ax.set(xscale="log" if is_narrow else "linear", xlabel="coverage: the share accepted")
    top = min(1.0, max(4 * float(target), 1.5 * risk.min()))
    ax.set(ylim=(0, top), ylabel=f"risk: the {_RISKS[choice.measure]}")
    _style.draw_legend(ax)
    return ax


def plot_score_stability(stability: ScoreStability, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the shares of the old and the new scores in each bin.

    Parameters
    ----------
    stability : ScoreStability
        From :func:`~calibre.score_stability`, or one of its ``segments``.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure, which needs Matplotlib to be installed.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If ``stability`` is of another kind.

    Examples
    --------
    >>> from calibre import score_stability
    >>> plot_score_stability(score_stability([0.1, 0.2], [0.2, 0.2])).get_ylabel()
    'share of the rows'
    """
    if not isinstance(stability, ScoreStability):
        found = type(stability).__name__
        raise ValueError(f"stability must come from score_stability, found {found}.")
    ax = _style.axes_for(ax, (7.0, 4.2))
    place = np.arange(stability.old_share.size)
    ax.bar(place - 0.2, stability.old_share, 0.4, color=GREY, label="old")
    ax.bar(place + 0.2, stability.new_share, 0.4, color=BLUE, label="new")
    step = math.ceil(place.size / _MAX_TICKS)
    ax.set_xticks(place[1::step] - 0.5, stability._edge_texts()[::step], rotation=35)
    ax.set(xlabel="score, at the edges between bins", ylabel="share of the rows")
    ax.set_title(f"PSI {stability.psi:.3g}, p-value {stability.p_value:.2g}", loc="left")
    _style.draw_legend(ax, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return ax
