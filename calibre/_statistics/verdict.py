"""Say in words whether forecasts are off beyond noise, and in which direction.

Three things are tested on the gaps in the bins: their mean, their trend along the log-odds, and the
sum of their squares. Each is at the 1% level, so calibrated forecasts are faulted 3% of the time or
less.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._totals.bins import Bins
from .._totals.ordered import OrderedRows
from .._utils.tables import significant
from ..backends._api import Floats

VERDICT_BINS = 15
_LEVEL = 0.01
_UNTESTED = " Related rows make the noise unknown here; calibration_test with groups weighs it."


class Evidence(NamedTuple):
    """One value for each occupied bin."""

    share: Floats
    rate: Floats
    mean: Floats
    variance: Floats | None
    """Of the rate, if the forecasts are calibrated; ``None`` if that cannot be known."""


def noise_of(mean: Floats, size: Floats) -> Floats:
    """Return the binomial variance of each rate, with one event more, lest a rare one decide."""
    return mean * (1 - mean) / size + 1 / size**2


def evidence_of(bins: Bins, is_grouped: bool = False) -> Evidence:
    """Weigh occupied bins, taking each outcome for independent unless the rows are in groups."""
    variance = None if is_grouped else noise_of(bins.mean, bins.size)
    return Evidence(bins.weight / bins.weight.sum(), bins.rate, bins.mean, variance)


def evidence_in(ordered: OrderedRows) -> Evidence:
    """Weigh rows in bins of equal mass."""
    rows = ordered.rows
    bins = ordered.equal_mass(VERDICT_BINS)
    evidence = evidence_of(bins, rows.groups is not None)
    if rows.groups is not None or rows.count_unit is not None:
        return evidence
    # Weights may depend on the outcome, so the residuals themselves must show the noise.
    be = rows.backend
    points = ordered.points
    heaviest = rows.weight_range[1]
    squares = ordered.squared_weights * (points.y - points.spread(points.x)) ** 2
    found = be.to_host(be.segment_sum(points.pooled(squares), ordered.starts(VERDICT_BINS)))
    expected = bins.mean * (1 - bins.mean) * bins.weight * rows.observation_weight
    least = (expected + rows.observation_weight**2) / heaviest**2
    return evidence._replace(variance=np.maximum(found, least) / (bins.weight / heaviest) ** 2)


class _Findings(NamedTuple):
    """Each of the first two is 1, -1 or, within noise, 0."""

    too_high: int
    too_extreme: int
    is_off: bool


def _findings(evidence: Evidence) -> _Findings:
    from scipy.special import chdtri, logit, ndtri

    share, rate, mean, variance = evidence
    gap = mean - rate
    log_odds = logit(np.clip(mean, 1e-6, 1 - 1e-6))
    # Centred by information, so that a shift of all the log-odds shows no trend.
    spread = log_odds - np.average(log_odds, weights=share * (mean * (1 - mean) + 1e-12))

    def direction(contrast: Floats) -> int:
        noise = 0.0 if variance is None else math.sqrt(contrast**2 @ variance)
        found = float(contrast @ gap)
        return int(np.sign(found)) if abs(found) > -ndtri(_LEVEL / 2) * noise + 1e-12 else 0

    is_off = variance is not None and (gap**2 / variance).sum() > chdtri(gap.size, _LEVEL)
    return _Findings(direction(share), direction(share * spread), bool(is_off))


def _means(evidence: Evidence) -> tuple[str, str]:
    share, rate, mean, _ = evidence
    return significant(float(share @ mean)), significant(float(share @ rate))


def forecast_verdict(evidence: Evidence) -> str:
    found = _findings(evidence)
    mean, rate = _means(evidence)
    faults = []
    if found.too_high:
        side = "high" if found.too_high > 0 else "low"
        faults.append(f"too {side} on average ({mean}, against a rate of {rate})")
    if found.too_extreme:
        faults.append(
            "too extreme (overconfident)"
            if found.too_extreme > 0
            else "too cautious (underconfident)"
        )
    if evidence.variance is None and faults:
        return f"On these rows the forecasts are {', and '.join(faults)}.{_UNTESTED}"
    if faults:
        return f"The forecasts are {', and '.join(faults)}."
    if found.is_off:
        return (
            "The forecasts are right on average, but off in some ranges; the diagram shows where."
        )
    return "No miscalibration shows beyond noise."


def confidence_verdict(evidence: Evidence) -> str:
    found = _findings(evidence)
    confidence, accuracy = _means(evidence)
    if found.too_high:
        side = "overconfident" if found.too_high > 0 else "underconfident"
        figures = f"{side}: its confidence averages {confidence}, and its accuracy is {accuracy}."
        if evidence.variance is None:
            return f"On these rows the model is {figures}{_UNTESTED}"
        return f"The model is {figures}"
    if found.too_extreme or found.is_off:
        return "Confidence is right on average, but off in some ranges; the diagram shows where."
    return "No miscalibration of the top label shows beyond noise."


def labels_verdict(labels: Sequence[Bins], is_grouped: bool) -> str:
    """Test each of several labels for a mean that is too high or too low."""
    from scipy.special import ndtri

    if is_grouped:
        return "Related rows make the noise unknown here; test each label with calibration_test."

    def z_score(bins: Bins) -> float:
        variance = noise_of(bins.mean, np.maximum(bins.size, 1.0))
        return float((bins.forecast - bins.events).sum() / np.sqrt(bins.weight**2 @ variance))

    z = np.array(list(map(z_score, labels)))
    limit = -ndtri(0.025 / z.size)  # by Bonferroni, for 5% over all the labels
    high = np.count_nonzero(z > limit)
    low = np.count_nonzero(z < -limit)
    if high or low:
        return (
            f"Of {z.size:,} labels, {high:,} are too high on average and {low:,} too low, "
            f"beyond noise."
        )
    return "No label is too high or too low on average beyond noise."
