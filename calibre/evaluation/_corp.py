"""The CORP reliability diagram and score decomposition (Dimitriadis, Gneiting and Jordan 2021)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast, overload

import numpy as np

from .._curve import Curve
from .._data.checks import check_forecasts
from .._data.columns import check_column
from .._data.losses import EPS, check_eps, mean_loss
from .._data.rows import Rows
from .._data.source import InMemory, opened
from .._solvers.isotonic import isotonic_steps
from .._solvers.steps import Steps, download, step_curve
from .._solvers.training_sets import TrainingSets
from .._types import Array, ArrayLike, Decomposition
from ..backends._api import Backend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Score: TypeAlias = str | Callable[[Any, Any], Any]
ScoreOption: TypeAlias = Literal["brier", "log", "log_loss"] | Callable[[Any, Any], ArrayLike]


@dataclass(frozen=True, eq=False, repr=False)
class ReliabilityDiagram:
    """The isotonic estimate of how often events happen at each forecast.

    Call it on forecasts to read the curve, which is linear between the distinct forecasts and
    constant beyond them.

    Attributes
    ----------
    prediction_values : array
        The distinct forecasts, rising, on the device of the forecasts.
    event_probabilities : array
        The estimate at each.
    prediction_weights : array
        The total weight at each.

    See Also
    --------
    corp_reliability : Makes one.

    Examples
    --------
    >>> diagram = corp_reliability([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4])
    >>> diagram
    ReliabilityDiagram(n_points=4, n_bins=3)
    >>> diagram([0.25, 0.9])
    array([0.5, 1. ])
    """

    prediction_values: Array
    event_probabilities: Array
    prediction_weights: Array
    _curve: Curve = field(kw_only=True)

    @overload
    def __call__(self, predictions: float) -> float: ...
    @overload
    def __call__(self, predictions: ArrayLike) -> Array: ...
    def __call__(self, predictions: ArrayLike | float) -> Array | float:
        """Read the curve.

        Parameters
        ----------
        predictions : array-like or float
            Forecasts, on any device.

        Returns
        -------
        array of float64, or float
            The estimated event rate at each, on their device.
        """
        return self._curve(predictions)

    def __repr__(self) -> str:
        n_points, n_bins = self.prediction_values.shape[0], np.unique(self._curve.y).size
        return f"ReliabilityDiagram(n_points={n_points}, n_bins={n_bins})"

    def as_function(self) -> Curve:
        """Return the curve alone.

        Returns
        -------
        Curve
            A callable with knots ``.x`` and ``.y``.
        """
        return self._curve

    def plot(self, **options: Any) -> "Axes":
        """Draw the diagram.

        Parameters
        ----------
        **options : dict
            Passed on to :func:`~calibre.plot_reliability_diagram`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        from ..plots import plot_reliability_diagram

        return plot_reliability_diagram(self, **options)


def diagram_of(rows: Rows) -> ReliabilityDiagram:
    be = rows.backend
    points = TrainingSets(rows.weighted_only()).points
    weight, total, _ = points.totals()
    blocks = be.pool(weight, total)
    (steps,) = download(be, points.x, blocks.first, blocks.last, [*blocks[2:]], 1)
    fitted = be.xp.repeat(blocks.total / blocks.weight, blocks.last - blocks.first + 1)
    with np.errstate(over="ignore"):
        columns = points.x + 0.0, be.clamp(fitted, 0.0, 1.0), weight[0, :] * rows.weight_unit
    return ReliabilityDiagram(*map(be.export, columns), _curve=step_curve(steps, 0.0, 1.0))


def corp_reliability(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> ReliabilityDiagram:
    """Estimate the reliability curve by isotonic regression, with no bins to choose.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels.
    y_pred : array-like of shape (n,)
        Probabilities of a 1, on any device.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.

    Returns
    -------
    ReliabilityDiagram
        The estimate at each distinct forecast, to call or to plot.

    Raises
    ------
    ValueError
        If a label is not 0 or 1, a forecast is not a probability, the lengths differ, or a weight
        or an option is out of range.
    NotDistributedError
        If the rows come in parts, as in a Dask array.

    References
    ----------
    Dimitriadis, Gneiting and Jordan (2021). Stable reliability diagrams for probabilistic
    classifiers. PNAS 118(8).

    Examples
    --------
    >>> diagram = corp_reliability([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4])
    >>> diagram.event_probabilities, diagram(0.25)
    (array([0. , 0.5, 0.5, 1. ]), 0.5)
    """
    with opened(y_pred) as source:
        return diagram_of(check_forecasts(source, y_true, y_pred, sample_weight))


def check_score(score: Any) -> Score:
    if callable(score):
        return score
    if not isinstance(score, str) or score not in ("brier", "log", "log_loss"):
        raise ValueError(
            f"score must be 'brier', 'log', 'log_loss' or a per-row loss f(y, p), found {score!r}."
        )
    return "brier" if score == "brier" else "log_loss"


def _mean_score(score: Score, rows: Rows, eps: float) -> float:
    if isinstance(score, str):
        return mean_loss(score, rows, rows.x, eps)

    def total(be: Backend, p: Array, y: Array, w: Array | None) -> float:
        if w is not None:
            index = be.xp.nonzero(w)[0]
            p, y, w = (be.take(column, index) for column in (p, y, w))
        if not p.shape[0]:
            return 0.0
        copies = (be.export(be.xp.asarray(be.widen(column), copy=True)) for column in (y, p))
        losses = check_column(InMemory(be), "score(y, p)", score(*copies), "y", p.shape[0])
        return be.weighted_sum(be.widen(losses), w)

    return rows.source.reduce(sum, total, rows.x, rows.y, rows.w, whole=True) / rows.total_weight


def _blocks_as_rows(rows: Rows, weight: Array, total: Array) -> Rows:
    """Return two rows a block, its events and its other outcomes, both forecast at its mean."""
    be, total = rows.backend, np.minimum(total, weight)
    return replace(
        rows,
        source=InMemory(be),
        x=be.from_host(np.tile(total / weight, 2)),
        y=be.from_host(np.repeat(np.array([1, 0], np.uint8), weight.size)),
        w=be.from_host(np.concatenate([total, weight - total])),
        has_weightless=True,
        groups=None,
    )


def decompose(rows: Rows, steps: Steps, score: Score, eps: float = EPS) -> dict[str, float]:
    """Split the rows' mean score, given the blocks of their isotonic refit."""
    mean = _mean_score(score, rows, eps)
    refit = _mean_score(score, _blocks_as_rows(rows, steps.weight, steps.total), eps)
    whole = steps.weight.sum(keepdims=True), steps.total.sum(keepdims=True)
    base = _mean_score(score, _blocks_as_rows(rows, *whole), eps) + 0.0
    # Under a proper score the refit is never the worse, so a negative gain is rounding.
    floor = 0.0 if isinstance(score, str) else -np.inf
    return {
        "mean_score": mean + 0.0,
        "miscalibration": max(mean - refit, floor),
        "discrimination": max(base - refit, floor),
        "uncertainty": base,
    }


def score_decomposition(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    score: ScoreOption = "brier",
    sample_weight: ArrayLike | None = None,
    eps: float = EPS,
) -> Decomposition:
    """Split a mean score into miscalibration, discrimination and uncertainty.

    With S the mean score of the forecasts, of their isotonic refit and of the base rate,
    ``mean_score`` = S(p), ``miscalibration`` = S(p) - S(refit), ``discrimination`` =
    S(base) - S(refit) and ``uncertainty`` = S(base).

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 labels.
    y_pred : array-like of shape (n,)
        Probabilities of a 1, on any device.
    score : {"brier", "log", "log_loss"} or callable, default="brier"
        A callable ``f(y, p)`` takes float64 arrays of the forecasts' library, and returns a loss
        for each row that depends on that row alone.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    eps : float, default=2**-52
        Where the log score clips; 0 is exact.

    Returns
    -------
    dict
        The four floats above, so that ``mean_score`` is
        ``miscalibration - discrimination + uncertainty``.

    Raises
    ------
    ValueError
        If a label is not 0 or 1, a forecast is not a probability, the lengths differ, or a weight
        or an option is out of range.

    References
    ----------
    Dimitriadis, Gneiting and Jordan (2021). Stable reliability diagrams for probabilistic
    classifiers. PNAS 118(8).

    Examples
    --------
    >>> parts = score_decomposition([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4])
    >>> {name: round(value, 3) for name, value in parts.items()}
    {'mean_score': 0.275, 'miscalibration': 0.15, 'discrimination': 0.125, 'uncertainty': 0.25}
    """
    checked, eps = check_score(score), check_eps(eps)
    with opened(y_pred, in_parts=True) as source:
        rows = check_forecasts(source, y_true, y_pred, sample_weight)
        steps = isotonic_steps(TrainingSets(rows))[0]
        return cast(Decomposition, decompose(rows, steps, checked, eps))
