"""The CORP reliability diagram and score decomposition (Dimitriadis, Gneiting and Jordan 2021)."""

from .._data.forecasts import opened_forecasts
from .._results.diagram import ReliabilityDiagram, diagram_of
from .._scores.registry import check_score
from .._statistics.decomposition import decompose
from .._summary.door import Data, opened_or_summarised
from .._summary.summary import Summary
from .._types import ArrayLike, Decomposition, ScoreKind, ScoreOption
from ..backends._api import EPS


def corp_reliability(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> ReliabilityDiagram:
    """Estimate the reliability curve by isotonic regression, with no bins to choose.

    Parameters
    ----------
    y_true : array-like of shape (n,), or Summary
        0/1 labels. A summary is the only data argument.
    y_pred : array-like of shape (n,), optional
        Probabilities of a 1, on any device.
    sample_weight : array-like of shape (n,), optional
        Non-negative weights; a zero weight is an absent row. They may be declared, as
        :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.

    Returns
    -------
    ReliabilityDiagram
        The estimate at each distinct forecast, to call or to plot.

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
    >>> diagram = corp_reliability([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4])
    >>> diagram.event_probabilities, diagram(0.25)
    (array([0. , 0.5, 0.5, 1. ]), 0.5)
    """
    with opened_or_summarised(Data(y_pred, y_true, sample_weight), input) as rows:
        return diagram_of(rows)


def score_decomposition(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    score: ScoreOption = "brier",
    sample_weight: ArrayLike | None = None,
    eps: float = EPS,
    input: ScoreKind = "probability",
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
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.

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
    checked = check_score(score, eps)
    with opened_forecasts(
        y_true, y_pred, sample_weight, input=input, in_parts=True, keep_logits=True
    ) as rows:
        return decompose(rows, checked)
