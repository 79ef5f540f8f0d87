"""All the headline figures, from one pass of checks and one ordering."""

import html
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .._data.checks import check_forecasts
from .._data.losses import certain_errors, mean_loss
from .._data.options import check_flag, check_option
from .._data.source import opened
from .._solvers.steps import pooled_steps
from .._types import Seed
from .._utils.tables import significant
from ..metrics import brier_score
from ..metrics._binning import Ordered, check_bins
from ..metrics._smooth import smooth_error
from ..metrics._sweep import sweep
from ._bootstrap import METHODS, interval
from ._corp import decompose
from ._resampling import check_level, check_resamples


@dataclass(frozen=True)
class CalibrationReport:
    """What :func:`calibration_report` found. Print it, or call :meth:`to_dict`.

    The plug-in, debiased and sweep errors are L2. ``n_certain_errors`` counts forecasts of exactly
    0 or 1 that were wrong, and ``intervals`` maps ``"brier_score"`` to its interval, if asked for.
    """

    n_observations: int
    base_rate: float
    mean_prediction: float
    mean_calibration_error: float
    brier_score: float
    miscalibration: float
    discrimination: float
    uncertainty: float
    smooth_calibration_error: float
    smooth_calibration_bandwidth: float
    debiased_calibration_error: float
    plugin_calibration_error: float
    sweep_calibration_error: float
    sweep_n_bins: int
    n_bins: int
    n_unique_predictions: int
    unique_prediction_ratio: float
    intervals: dict[str, dict[str, Any]]
    log_loss: float
    n_certain_errors: int

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain Python values."""
        return asdict(self)

    def _lines(self) -> list[tuple[str, str, str]]:
        spread = "lower is better"
        if found := self.intervals.get("brier_score"):
            lower, upper = significant(found["lower"]), significant(found["upper"])
            spread = f"{100 * found['level']:g}% interval {lower} to {upper}"
        figures = [
            ("base rate", self.base_rate, f"mean forecast {significant(self.mean_prediction)}"),
            ("log loss", self.log_loss, "lower is better"),
            ("Brier score", self.brier_score, spread),
            ("  = miscalibration", self.miscalibration, "in sample, so part of it is noise"),
            ("  - discrimination", self.discrimination, "higher is better"),
            ("  + uncertainty", self.uncertainty, "the score of the base rate"),
            ("mean error", self.mean_calibration_error, "mean forecast against base rate"),
            ("smooth error", self.smooth_calibration_error, "no bins to choose"),
            ("debiased error", self.debiased_calibration_error, "L2, noise removed"),
            ("plug-in error", self.plugin_calibration_error, f"L2, {self.n_bins} bins, with noise"),
            ("sweep error", self.sweep_calibration_error, f"L2, {self.sweep_n_bins:,} bins"),
        ]
        return [
            ("observations", f"{self.n_observations:,}", ""),
            *((name, significant(value), note) for name, value, note in figures),
            ("distinct forecasts", f"{self.n_unique_predictions:,}", ""),
            ("certain errors", f"{self.n_certain_errors:,}", "a 0 or 1 that was wrong"),
        ]

    def __str__(self) -> str:
        lines = (f"{name:20}{value:>11}  {note}".rstrip() for name, value, note in self._lines())
        return "\n".join(["Calibration report", *lines])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left">{}</td>'.format
        rows = ("".join(cell(html.escape(text)) for text in line) for line in self._lines())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table><caption>Calibration report</caption>{body}</table>"


def calibration_report(
    y_true: Any,
    y_pred: Any,
    *,
    n_bins: int = 15,
    include_brier_interval: bool = False,
    interval_level: float = 0.95,
    interval_n_resamples: int = 1000,
    random_state: Seed = 0,
    interval_method: str = "bca",
    groups: Any = None,
    sample_weight: Any = None,
    progress: bool = False,
) -> CalibrationReport:
    """Compute the proper scores, the Brier decomposition and the calibration errors together.

    Miscalibration is measured on the rows themselves, so on a small sample much of it is noise
    that no calibrator can recover. :func:`calibration_test` says how much.

    Parameters
    ----------
    y_true, y_pred : array-like
        0/1 labels and probabilities.
    n_bins : int
        For the plug-in and debiased errors.
    include_brier_interval : bool
        Add :func:`bootstrap_ci` of the Brier score, to which the ``interval_`` arguments,
        ``random_state``, ``groups`` and ``progress`` go.

    Examples
    --------
    >>> report = calibration_report([0, 1, 0, 1], [0.0, 0.0, 0.5, 1.0])
    >>> report.brier_score, report.n_certain_errors
    (0.3125, 1)
    """
    n_bins, level = check_bins(n_bins), check_level(interval_level, "interval_level")
    n_resamples = check_resamples(interval_n_resamples, "interval_n_resamples")
    method = check_option("interval_method", interval_method, METHODS)
    wanted = check_flag("include_brier_interval", include_brier_interval)
    with opened(y_pred) as source:
        be = source.backend
        ordered = Ordered(check_forecasts(source, y_true, y_pred, sample_weight, groups))
        rows, n_observations = ordered.rows, ordered.rows.observations()
        totals = (be.xp.reshape(sums, (1, -1)) for sums in (ordered.weight, ordered.events))
        parts = decompose(rows, pooled_steps(be, ordered.points.x, *totals)[0], "brier")
        bins, (swept, sweep_n_bins) = ordered.equal_mass(n_bins), sweep(ordered)
        base_rate, mean = (
            float(np.average(v, weights=bins.weight)) for v in (bins.rate, bins.mean)
        )
        smooth, bandwidth = smooth_error(rows)
        intervals = {}
        if wanted:
            arguments = level, n_resamples, random_state, method, progress
            intervals["brier_score"] = interval(brier_score, rows, *arguments)
        return CalibrationReport(
            n_observations=n_observations,
            base_rate=base_rate,
            mean_prediction=mean,
            mean_calibration_error=abs(mean - base_rate),
            brier_score=parts.pop("mean_score"),
            **parts,
            smooth_calibration_error=smooth,
            smooth_calibration_bandwidth=bandwidth,
            debiased_calibration_error=ordered.debiased(n_bins) if n_observations > 1 else math.nan,
            plugin_calibration_error=bins.gap(2),
            sweep_calibration_error=swept.gap(2),
            sweep_n_bins=sweep_n_bins,
            n_bins=n_bins,
            n_unique_predictions=len(ordered),
            unique_prediction_ratio=len(ordered) / n_observations,
            intervals=intervals,
            log_loss=mean_loss("log_loss", rows, rows.x) + 0.0,
            n_certain_errors=certain_errors(rows, rows.x),
        )
