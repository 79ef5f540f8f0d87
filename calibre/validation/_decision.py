"""The net benefit of acting on forecasts."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.checks import check_forecasts
from .._data.rows import Rows
from .._data.source import opened
from .._types import Array, ArrayLike
from .._utils.tables import pandas
from ..backends._api import Backend, Floats, add_all, on_host, significand_bits
from ._display import Tabular, figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame  # type: ignore[import-untyped]

_PERCENTS = np.arange(1, 100) / 100
_RARE = 0.02
_MOST_DECADES = 8
_MOST_PRINTED = 21
_MOST_WALKED_EDGES = 256
"""The fused pass walks from an even grid's guess, which is slow among many uneven edges."""


@dataclass(frozen=True, eq=False, repr=False)
class DecisionCurve(Tabular):
    """What :func:`decision_curve` found. Print it, plot it, or call :meth:`to_frame`.

    Each attribute is a NumPy array with an entry a threshold, wherever the rows were.

    Attributes
    ----------
    thresholds : ndarray
        The probabilities at or above which one would act.
    net_benefit : ndarray
        Of acting on the forecasts, in true positives an observation. Never acting has 0.
    treat_all : ndarray
        The net benefit of always acting.

    Examples
    --------
    >>> decision_curve([1, 0, 0, 0], [0.9, 0.6, 0.1, 0.1], thresholds=[0.5]).to_dict()
    {'thresholds': [0.5], 'net_benefit': [0.0], 'treat_all': [-0.5]}
    """

    thresholds: Floats
    net_benefit: Floats
    treat_all: Floats

    def to_dict(self) -> dict[str, list[float]]:
        """Return the curve as plain Python values.

        Returns
        -------
        dict
            A list for each attribute.
        """
        return {name: values.tolist() for name, values in vars(self).items()}

    def to_frame(self) -> "DataFrame":
        """Return the curve. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            ``net_benefit`` and ``treat_all``, indexed by threshold.
        """
        pd = pandas()
        columns = {"net_benefit": self.net_benefit, "treat_all": self.treat_all}
        return pd.DataFrame(columns, index=pd.Index(self.thresholds, name="threshold"))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve beside those of always and never acting.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        from ..plots import plot_decision_curve

        return plot_decision_curve(self, ax=ax)

    @property
    def _gain(self) -> Floats:
        """The net benefit beyond the better of always and never acting, without rounding error."""
        gain = self.net_benefit - np.maximum(self.treat_all, 0.0)
        return np.where(np.abs(gain) > 1e-12 * np.abs(self.net_benefit), gain, 0.0)

    def _title(self) -> str:
        return "Net benefit of acting at or above each threshold"

    def _lines(self) -> list[list[str]]:
        size, gain = self.thresholds.size, self._gain
        step = math.ceil(size / _MOST_PRINTED)
        lines = [["threshold", "forecasts", "treat all", "gain over all or none"]]
        for at in sorted({0, *range(step - 1, size, step)}):
            cells = figure(self.net_benefit[at]), figure(self.treat_all[at]), figure(gain[at], "+")
            lines.append([f"{self.thresholds[at]:g}", *cells])
        return lines

    def _notes(self) -> list[str]:
        size, gain = self.thresholds.size, self._gain
        notes = [f"to_frame() has all {size:,} thresholds."] if size > _MOST_PRINTED else []
        return [
            *notes,
            "On these rows, the forecasts do better than both treating all and treating none at "
            f"{np.count_nonzero(gain > 0):,} of {size:,} thresholds, and worse than one of those "
            f"at {np.count_nonzero(gain < 0):,}.",
        ]


def _check_thresholds(thresholds: Any) -> Floats:
    values = np.atleast_1d(on_host("thresholds", thresholds)).astype(np.float64)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"thresholds must have shape (m,) for m >= 1, found {values.shape}.")
    if (bad := ~((values >= 0) & (values < 1))).any():
        raise ValueError(
            f"thresholds must be at least 0 and below 1, found {values[bad][0]:g}. Each is a "
            "probability; at 1, a false positive would cost without limit."
        )
    return values


def _default_thresholds(base_rate: float) -> Floats:
    """Return each percent; for rare events, also nine steps a decade down to a tenth of those."""
    if not 0 < base_rate < _RARE:
        return _PERCENTS.copy()
    last = min(math.ceil(1 - math.log10(base_rate)), _MOST_DECADES)
    finer = np.arange(1, 10) / 10.0 ** np.arange(last, 2, -1)[:, None]
    return np.concatenate([finer.ravel(), _PERCENTS])


def _at_precision(values: Floats, bits: int) -> Floats:
    """Round as the forecasts were rounded, so that a float32 0.7 reaches a threshold of 0.7."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(mantissa, bits)), exponent - bits)


def _totals_from(rows: Rows, edges: Floats) -> Floats:
    """Return the weight and the events of all rows, and then of those at or above each edge."""

    def part(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
        kind = type(be) if edges.size <= _MOST_WALKED_EDGES else Backend
        return kind.binned_sums(be, edges, x, y, w)[:2]

    sums = rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=True)
    return np.cumsum(sums[:, ::-1], axis=1)[:, ::-1]


def decision_curve(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    thresholds: ArrayLike | float | None = None,
    sample_weight: ArrayLike | None = None,
) -> DecisionCurve:
    """Compute the net benefit of acting wherever the forecast is at or above a threshold.

    Someone who acts at probability t values a false positive at ``t / (1 - t)`` true positives, so
    the net benefit is ``(true positives - false positives * t / (1 - t)) / n``. Calibrated
    forecasts are expected to do no worse than always or never acting, at any threshold.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels and probabilities. They may be Dask arrays.
    thresholds : array-like of shape (m,) or float, optional
        In [0, 1), and kept in their order. By default 0.01 to 0.99, with smaller ones too if under
        2% of the outcomes are events. Each is compared at the precision of the forecasts.
    sample_weight : array-like of shape (n,), optional
        Of either kind. Net benefit depends on the base rate, so down-sampled rows need theirs.

    Returns
    -------
    DecisionCurve
        With ``thresholds``, ``net_benefit`` and ``treat_all``.

    Raises
    ------
    ValueError
        If a threshold, an outcome or a forecast is out of range, or the lengths differ.

    References
    ----------
    Vickers and Elkin (2006), "Decision curve analysis: a novel method for evaluating prediction
    models".

    Examples
    --------
    At 0.2, acting finds both events, and one false positive costs a quarter of one.

    >>> curve = decision_curve([1, 1, 0, 0, 0], [0.9, 0.4, 0.2, 0.1, 0.1], thresholds=[0.2, 0.5])
    >>> curve.net_benefit.round(2).tolist(), curve.treat_all.round(2).tolist()
    ([0.35, 0.2], [0.25, -0.2])
    """
    values = None if thresholds is None else _check_thresholds(thresholds)
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight)
        if values is None:
            total, n_events = _totals_from(rows, np.empty(0))[:, 0]
            values = _default_thresholds(n_events / total)
        edges, at = np.unique(_at_precision(values, significand_bits(y_pred)), return_inverse=True)
        weight, events = _totals_from(rows, edges)
    true, false = events / weight[0], (weight - events) / weight[0]
    odds = values / (1 - values)
    return DecisionCurve(values, true[1 + at] - false[1 + at] * odds, true[0] - false[0] * odds)
