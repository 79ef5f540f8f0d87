"""Calibration by segment, decision curves, and risk against coverage."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._drawing.decisions import draw_decisions
from .._drawing.style import check_named
from .._drawing.table import draw_table
from ..decisions import ThresholdChoice
from ..validation import CalibrationTable, DecisionCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        Where to draw; by default, on a new figure.
    ordered : bool, optional
        Whether to draw a drift chart. By default, one column of numbers, times or ordered
        categories gives one; pass ``False`` for numbers that only name things.
    max_segments : int, default=40
        The most to list, choosing those most clearly off. A drift chart has all.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If ``table`` is of another kind, or an option is out of range.
    ImportError
        Without Matplotlib.

    Examples
    --------
    >>> from calibre import calibration_table
    >>> table = calibration_table([0, 1, 1, 1], [0.5] * 4, by={"year": [2023, 2023, 2024, 2024]})
    >>> plot_calibration_table(table).get_xlabel()
    'year'
    """
    if not isinstance(table, CalibrationTable):
        raise ValueError(f"table must come from calibration_table, found {type(table).__name__}.")
    return draw_table(table, ax, ordered, max_segments)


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
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If a curve is of another kind, or their base rates differ.
    ImportError
        Without Matplotlib.

    Examples
    --------
    >>> from calibre import decision_curve
    >>> y = [0, 0, 1, 1]
    >>> old, new = decision_curve(y, [0.4, 0.6, 0.5, 0.7]), decision_curve(y, [0.1, 0.3, 0.6, 0.9])
    >>> ax = plot_decision_curve({"old": old, "new": new})
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['old', 'new', 'treat all', 'treat none']
    """
    named = check_named("curves", curves) if isinstance(curves, Mapping) else {"forecasts": curves}
    for curve in named.values():
        if not isinstance(curve, DecisionCurve):
            raise ValueError(f"curves must come from decision_curve, found {type(curve).__name__}.")
    return draw_decisions(named, ax)


def plot_risk_coverage(choice: ThresholdChoice, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the risk against the share accepted, with its bound, the target and the threshold.

    The risk is 1 less the precision, or 1 less the recall.

    Parameters
    ----------
    choice : ThresholdChoice
        From :func:`~calibre.choose_threshold`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    ValueError
        If ``choice`` is of another kind.
    ImportError
        Without Matplotlib.

    Examples
    --------
    >>> from calibre import choose_threshold
    >>> choice = choose_threshold([1] * 200 + [0] * 50, [0.9] * 200 + [0.2] * 50, precision=0.95)
    >>> plot_risk_coverage(choice).get_xlabel()
    'coverage: the share accepted'
    """
    if not isinstance(choice, ThresholdChoice):
        raise ValueError(f"choice must come from choose_threshold, found {type(choice).__name__}.")
    return choice.plot(ax=ax)
