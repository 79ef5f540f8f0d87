"""Reports that need only running totals: for several classes, and for one score in a meter."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from .._utils.tables import significant
from ..backends._api import Floats, Tally
from ._display import Report, brier_note
from ._verdict import Evidence, confidence_verdict, forecast_verdict, noise_of

_WORST_SHOWN = 5


class BinRow(TypedDict):
    """One occupied bin of equal width."""

    lower: float
    upper: float
    n_observations: float
    mean_prediction: float
    event_rate: float


class ClassRow(TypedDict):
    """The rows for which one class was predicted."""

    label: int
    share: float
    accuracy: float
    mean_confidence: float


@dataclass(frozen=True, repr=False)
class BinnedReport(Report):
    """What a :class:`~calibre.CalibrationMeter` of one score an element found.

    Parameters
    ----------
    n_observations : int
        The elements that counted.
    base_rate, mean_prediction : float
        The share of events, and the mean forecast.
    log_loss, brier_score : float
        The proper scores.
    expected_calibration_error : float
        The L1 gap between event rate and forecast over bins of equal width.
    debiased_calibration_error : float
        The L2 gap over the same bins, less sampling noise.
    n_bins : int
        How many bins there are.
    bins : list of dict
        For each occupied one: ``lower``, ``upper``, ``n_observations``, ``mean_prediction`` and
        ``event_rate``.
    verdict : str
        In words, with the direction. It takes the elements for independent.

    Examples
    --------
    >>> from calibre import CalibrationMeter
    >>> meter = CalibrationMeter()
    >>> meter.update([[0, 1], [0, 0]], [[0.75, 0.75], [0.75, 0.75]])
    >>> meter.compute().expected_calibration_error
    0.5
    """

    n_observations: int
    base_rate: float
    mean_prediction: float
    log_loss: float
    brier_score: float
    expected_calibration_error: float
    debiased_calibration_error: float
    n_bins: int
    bins: list[BinRow]
    verdict: str

    def _lines(self) -> list[tuple[str, str, str]]:
        return [
            ("observations", f"{self.n_observations:,}", ""),
            (
                "base rate",
                significant(self.base_rate),
                f"mean forecast {significant(self.mean_prediction)}",
            ),
            *_shared_lines(self, ""),
        ]

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, repr=False)
class MulticlassReport(Report):
    """What :func:`calibration_report` or a meter found for several classes.

    A row's confidence is its greatest probability, and it is right if that is its label's.

    Parameters
    ----------
    n_observations, n_classes : int
        What was counted.
    accuracy, mean_confidence : float
        The share of rows that are right, and their mean confidence.
    overconfidence : float
        The second less the first; negative for an underconfident model.
    log_loss, brier_score : float
        The proper scores. The Brier score sums over the classes.
    expected_calibration_error : float
        The L1 gap between accuracy and confidence over bins of equal width, as papers give it.
    debiased_calibration_error : float
        The L2 gap over the same bins, less sampling noise.
    n_bins : int
        How many bins there are.
    bins : list of dict
        For each occupied one: ``lower``, ``upper``, ``n_observations``, ``mean_prediction`` (its
        confidence) and ``event_rate`` (its accuracy).
    worst_classes : list of int
        Up to five predicted classes whose confidence is furthest from their accuracy, for their
        number of rows; worst first.
    worst_class_details : list of dict
        For each of those: ``label``, ``share`` of the rows, ``accuracy`` and ``mean_confidence``.
    verdict : str
        In words, with the direction.
    intervals : dict
        ``"brier_score"`` and its interval, if that was asked for.

    References
    ----------
    Guo, Pleiss, Sun and Weinberger (2017). On calibration of modern neural networks.

    Examples
    --------
    >>> from calibre import calibration_report
    >>> report = calibration_report([0, 1], [[0.75, 0.25], [0.75, 0.25]])
    >>> report.accuracy, report.overconfidence, report.worst_classes
    (0.5, 0.25, [0])
    """

    n_observations: int
    n_classes: int
    accuracy: float
    mean_confidence: float
    overconfidence: float
    log_loss: float
    brier_score: float
    expected_calibration_error: float
    debiased_calibration_error: float
    n_bins: int
    bins: list[BinRow]
    worst_classes: list[int]
    worst_class_details: list[ClassRow]
    verdict: str
    intervals: dict[str, Any] = field(default_factory=dict)

    def _lines(self) -> list[tuple[str, str, str]]:
        worst = [
            (
                f"class {row['label']}",
                significant(row["mean_confidence"] - row["accuracy"], "+"),
                f"confidence less accuracy, on {row['share']:.1%} of the rows",
            )
            for row in self.worst_class_details
        ]
        return [
            ("observations", f"{self.n_observations:,}", f"{self.n_classes:,} classes"),
            (
                "accuracy",
                significant(self.accuracy),
                f"mean confidence {significant(self.mean_confidence)}",
            ),
            *_shared_lines(self, "top label, "),
            *worst,
        ]

    def __repr__(self) -> str:
        return str(self)


def _shared_lines(report: BinnedReport | MulticlassReport, of: str) -> list[tuple[str, str, str]]:
    return [
        ("log loss", significant(report.log_loss), "lower is better"),
        (
            "Brier score",
            significant(report.brier_score),
            brier_note(getattr(report, "intervals", {})),
        ),
        (
            "expected error",
            significant(report.expected_calibration_error),
            f"{of}L1, {report.n_bins} bins, with noise",
        ),
        (
            "debiased error",
            significant(report.debiased_calibration_error),
            f"{of}L2, noise removed",
        ),
    ]


def debiased_gap(weight: Floats, rate: Floats, mean: Floats, size: Floats) -> Floats:
    """Return the L2 gap along the last axis, less ``rate * (1 - rate) / (size - 1)`` in each bin.

    A bin of one observation shows no gap that noise could not explain, and counts as none.
    """
    noise = rate * (1 - rate) / np.maximum(size - 1, 1e-9)
    squares = np.where(size > 1 + 1e-9, (rate - mean) ** 2 - noise, 0.0)
    return np.sqrt(np.maximum((weight * squares).sum(axis=-1) / weight.sum(axis=-1), 0.0))


def _worst_classes(found: Tally, mass: float) -> list[ClassRow]:
    weight, hits, confidence = found.classes.T
    # The gap over its standard error, but for a factor that all classes share.
    evidence = np.abs(confidence - hits) / np.sqrt(np.maximum(weight, 1e-300))
    worst = [k for k in np.argsort(-evidence, kind="stable")[:_WORST_SHOWN] if evidence[k] > 0]
    return [
        ClassRow(
            label=int(k),
            share=float(weight[k] / mass),
            accuracy=float(hits[k] / weight[k]),
            mean_confidence=float(confidence[k] / weight[k]),
        )
        for k in worst
    ]


def report_of(
    found: Tally, n_observations: int, are_counts: bool, is_grouped: bool = False
) -> BinnedReport | MulticlassReport:
    """Make the report. Unless weights ``are_counts``, a bin has Kish's effective size."""
    n_bins, width = len(found.bins), len(found.classes)
    (occupied,) = np.nonzero(found.bins[:, 0] > 0)
    weight, events, forecast, squares = found.bins[occupied].T
    mass, rate, mean = float(weight.sum()), events / weight, forecast / weight
    size = (
        weight * (n_observations / mass) if are_counts else weight**2 / np.maximum(squares, 1e-300)
    )
    hit_rate, confidence = float(events.sum() / mass), float(forecast.sum() / mass)
    columns = (occupied / n_bins, (occupied + 1) / n_bins, size, mean, rate)
    evidence = Evidence(weight / mass, rate, mean, None if is_grouped else noise_of(mean, size))
    shared: dict[str, Any] = {
        "n_observations": n_observations,
        "log_loss": float(found.totals[0] / mass),
        "brier_score": max(0.0, float(found.totals[1] / mass)),
        "expected_calibration_error": float(np.abs(events - forecast).sum() / mass),
        "debiased_calibration_error": float(debiased_gap(weight, rate, mean, size)),
        "n_bins": n_bins,
        "bins": [
            dict(zip(BinRow.__annotations__, row, strict=True))
            for row in np.transpose(columns).tolist()
        ],
    }
    if width == 1:
        return BinnedReport(
            base_rate=hit_rate,
            mean_prediction=confidence,
            verdict=forecast_verdict(evidence),
            **shared,
        )
    worst = _worst_classes(found, mass)
    return MulticlassReport(
        n_classes=width,
        accuracy=hit_rate,
        mean_confidence=confidence,
        overconfidence=confidence - hit_rate,
        worst_classes=[row["label"] for row in worst],
        worst_class_details=worst,
        verdict=confidence_verdict(evidence),
        **shared,
    )
