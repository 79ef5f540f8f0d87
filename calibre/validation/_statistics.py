"""The statistics by which a risk model is validated, each with an interval."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from .._inputs.forecasts import Forecasts
from .._inputs.options import check_level
from .._inputs.weights import check_weights_are_clear
from .._sources.routing import ARRAYS_OR_SUMMARY, open_forecasts
from .._sources.summary.pooling import pooled_if_large
from .._sources.summary.summary import Summary
from .._statistics.results import FIGURES, FrameParts, Result
from .._statistics.scores import certain_errors
from .._types import ArrayLike, Labels, ScoreKind
from .._utils.messages import warn
from .._utils.tables import significant
from ..backends._api import tuning
from ._estimators import Interval, Sample, auc, lowess_distances, slope_and_intercept, spiegelhalter
from ._ratio import segment_figures

_IDEAL = {
    "slope": "1",
    "intercept": "0",
    "observed_expected": "1",
    "auc": "",
    "ici": "0",
    "e50": "0",
    "e90": "0",
    "spiegelhalter_z": "0",
}
"""Each statistic, with its value for calibrated forecasts."""
_FEWEST_UNITS = 15
"""With this many events and non-events, the intervals keep their level in simulation."""


@dataclass(frozen=True, repr=False)
class ValidationStatistics(Result):
    """The result of :func:`validation_statistics`. A statistic that is not defined is NaN.

    ``to_frame()`` is indexed by statistic, with the columns ``estimate``, ``lower`` and ``upper``.

    Attributes
    ----------
    slope : float
        Of a logistic regression on the forecasts' log-odds. Under 1, they are too extreme.
    intercept : float
        Of that regression with the slope fixed at 1. Under 0, the forecasts are too high.
    observed_expected : float
        The events over the sum of the forecasts. Under 1, the forecasts are too high.
    auc : float
        The chance that an event has a higher forecast than a non-event; a tie counts half.
        Logits and log-probabilities are ranked as given, however far out they lie.
    ici, e50, e90 : float
        The mean, median and 90th centile of the distance between the forecasts and their lowess
        curve. Noise makes them positive even for calibrated forecasts.
    spiegelhalter_z : float
        The Brier score's excess over what calibrated forecasts would score, in standard errors.
    intervals : dict
        ``(lower, upper)`` for each of those names.
    level : float
        The confidence level of the intervals.
    n_observations, n_events : int
        Sampling weights do not enter these two.
    cautions : tuple of str
        The warnings that the call gave about these figures.
    error_bound : float or None
        The :attr:`Summary.error_bound`, if rows were pooled.

    Examples
    --------
    >>> from calibre import validation_statistics
    >>> result = validation_statistics([1] * 20 + [0] * 80, [0.1, 0.7] * 50)
    >>> round(result.observed_expected, 2), result.intervals["observed_expected"][1] < 1
    (0.5, True)
    """

    slope: float
    intercept: float
    observed_expected: float
    auc: float
    ici: float
    e50: float
    e90: float
    spiegelhalter_z: float
    intervals: dict[str, tuple[float, float]]
    level: float
    n_observations: int
    n_events: int
    cautions: tuple[str, ...]
    error_bound: float | None = None

    def _row(self, name: str) -> dict[str, float]:
        return Interval(getattr(self, name), *self.intervals[name])._asdict()

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics as plain Python values.

        Returns
        -------
        dict
            For each statistic, a dict of ``estimate``, ``lower`` and ``upper``; and ``level``,
            ``n_observations``, ``n_events`` and ``cautions``.
        """
        others = "level", "n_observations", "n_events", "cautions"
        fields = super().to_dict()
        return {name: self._row(name) for name in _IDEAL} | {name: fields[name] for name in others}

    def _frame_parts(self) -> FrameParts:
        return ["statistic"], list(_IDEAL), [self._row(name) for name in _IDEAL]

    def _title(self) -> str:
        return f"Validation on {self.n_observations:,} observations, with {self.n_events:,} events"

    def _lines(self) -> list[list[str]]:
        lines = [["statistic", "estimate", f"{100 * self.level:g}% interval", "if calibrated"]]
        for name, ideal in _IDEAL.items():
            interval = "[{}, {}]".format(*map(significant, self.intervals[name]))
            lines.append([FIGURES[name].title, significant(getattr(self, name)), interval, ideal])
            if name == "auc":
                gini, *limits = (significant(2 * auc - 1) for auc in self._row(name).values())
                lines.append(["Gini (2 AUC - 1)", gini, "[{}, {}]".format(*limits), ideal])
        return lines

    def _widened(self, name: str) -> list[float]:
        """Widen an interval by Bonferroni's correction, since the verdict makes three tests."""
        deviate = NormalDist().inv_cdf
        tail = (1 - self.level) / 2
        estimate = getattr(self, name)
        stretch = deviate(tail / 3) / deviate(tail)
        return [estimate + stretch * (limit - estimate) for limit in self.intervals[name]]

    def _verdict(self) -> str:
        ratio = self._widened("observed_expected")
        slope = self._widened("slope")
        faults = {
            "too high on average": ratio[1] < 1,
            "too low on average": ratio[0] > 1,
            "in reverse order": slope[1] < 0,
            "too extreme": 0 <= slope[1] < 1,
            "too cautious": slope[0] > 1,
        }
        if any(faults.values()):
            return f"The forecasts are {' and '.join(filter(faults.get, faults))}."
        if self.intervals["ici"][0] > 0:
            return "The calibration curve leaves the diagonal, in no one clear direction."
        return "Allowing for three tests, the mean, the slope and the curve are within noise."

    def _closing_paragraphs(self) -> list[str]:
        noise = (
            "Noise adds to the three gaps. A lower limit of 0 means that it could be all of "
            "them, and the upper limit says how large they could be."
        )
        return [noise, *self.cautions, self._verdict()]


def _cautions(sample: Sample, statistics: dict[str, Interval], are_logits: bool) -> list[str]:
    cautions = []
    n_events = sample.units.effective(sample.y)
    n_non_events = sample.units.effective(1 - sample.y)
    n_rarer = math.floor(min(n_events, n_non_events) + 1e-9)
    if n_rarer < _FEWEST_UNITS:
        units = "events" if n_events <= n_non_events else "non-events"
        units = units if sample.units.index is None else f"groups with {units}"
        effective = "" if sample.are_counts and sample.units.index is None else "in effect "
        cautions.append(
            f"The data are too few for the intervals to be trusted: there are {effective}"
            f"{n_rarer} {units}, where they need {_FEWEST_UNITS}."
        )
    if n_wrong := 0 if are_logits else certain_errors(sample.rows, sample.rows.x):
        cautions.append(
            f"{n_wrong:,} forecast(s) of exactly 0 or 1 were wrong. Such forecasts have no "
            "log-odds, so the slope and intercept leave them out, and flatter the model."
        )
    undefined = [FIGURES[name].title for name in _IDEAL if math.isnan(statistics[name].estimate)]
    if undefined:
        cautions.append(
            f"These data do not define the {', '.join(undefined)}: the outcomes or the forecasts "
            "do not vary enough, or the forecasts separate the outcomes."
        )
    return cautions


def compute_statistics(given: Forecasts, level: float) -> ValidationStatistics:
    """Compute the statistics of checked forecasts, and warn of what makes them unreliable."""
    least = tuning.POOLED_UNGROUPED_ROWS if given.groups is None else tuning.POOLED_ORDER_ROWS
    given = pooled_if_large(given.for_ranking(), least).weighted_only()
    rows = given.as_probabilities()
    check_weights_are_clear(rows)
    sample = Sample(rows)
    ranked = Sample(given) if given.logits else sample  # extreme logits tie as probabilities
    be = rows.backend
    overall = segment_figures(rows, be.xp.zeros_like(rows.y, dtype=be.xp.int32), 1, level)
    intervals = [
        *slope_and_intercept(ranked, given.logits, level),
        Interval(*(float(overall[name][0]) for name in ("observed_expected", "lower", "upper"))),
        auc(ranked, level),
        *lowess_distances(sample, level),
        spiegelhalter(sample, level),
    ]
    statistics = dict(zip(_IDEAL, intervals, strict=True))
    cautions = _cautions(sample, statistics, given.logits)
    for caution in cautions:
        warn(caution)
    return ValidationStatistics(
        **{name: value.estimate for name, value in statistics.items()},
        intervals={name: (value.lower, value.upper) for name, value in statistics.items()},
        level=level,
        n_observations=rows.observations(),
        n_events=rows.observations(rows.y != 0),
        cautions=tuple(cautions),
        error_bound=rows.error_bound,
    )


def validation_statistics(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    level: float = 0.95,
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
) -> ValidationStatistics:
    """Compute the calibration slope and intercept, the AUC and related figures, with intervals.

    No rows are resampled, so the same data always give the same answer.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels and probabilities, or a :class:`Summary` alone.
        The slope and intercept leave out forecasts of 0 and 1.
    level : float, default=0.95
        The confidence level of each interval on its own.
    groups : array-like of shape (n,), optional
        Labels of related rows, such as a patient's visits. They change only the intervals, which
        are far too narrow without them.
    sample_weight, input : optional
        As in :func:`expected_calibration_error`.

    Returns
    -------
    ValidationStatistics
        With ``slope``, ``intercept``, ``observed_expected``, ``auc``, ``ici``, ``e50``, ``e90``
        and ``spiegelhalter_z``.

    Raises
    ------
    ValueError
        If an outcome or forecast is out of range, the lengths differ, or there is only one group.

    Warns
    -----
    CalibrationWarning
        If the data are too few for the intervals, or leave a statistic undefined, or if a forecast
        of exactly 0 or 1 was wrong.

    See Also
    --------
    calibration_table : Observed over expected in each segment.

    Notes
    -----
    ``ici``, ``e50`` and ``e90`` measure the lowess curve of span 2/3, without robustness steps.
    Their intervals are for the curve that unlimited data would give. For calibrated forecasts that
    distance is 0, while the estimate is positive and all noise; the lower limit is then 0, and the
    upper limit is the distance that cannot be ruled out. So wide a span smooths away narrow faults.

    References
    ----------
    Cox (1958), "Two further applications of a model for binary regression". Spiegelhalter (1986),
    "Probabilistic prediction in patient management and clinical trials". DeLong, DeLong and
    Clarke-Pearson (1988), "Comparing the areas under two or more correlated receiver operating
    characteristic curves". Austin and Steyerberg (2019), "The Integrated Calibration Index (ICI)
    and related metrics for quantifying the calibration of logistic regression models".

    Examples
    --------
    Forecasts of 10% and 90% that come true 25% and 75% of the time have twice the right log-odds.

    >>> y = [1] * 25 + [0] * 75 + [1] * 75 + [0] * 25
    >>> result = validation_statistics(y, [0.1] * 100 + [0.9] * 100)
    >>> round(result.slope, 3), [round(limit, 2) for limit in result.intervals["slope"]]
    (0.5, [0.35, 0.65])
    >>> print(str(result).splitlines()[-1])
    The forecasts are too extreme.
    """
    level = check_level(level)
    data = y_true, y_pred, sample_weight, groups
    with open_forecasts(*data, input=input, routes=ARRAYS_OR_SUMMARY, keep_logits=True) as rows:
        return compute_statistics(rows, level)
