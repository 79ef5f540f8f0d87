"""The calls that are timed, their inputs, and how their answers are compared."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import calibre

from .._inputs.forecasts import binary_rows, check_forecasts
from .._sources.memory import ON_HOST
from ..backends._api import EPS
from .basics import GRID, forecasts

_MOST_COMPARED = 100_000


@dataclass
class Inputs:
    """Rows on the host: one column of probabilities, or a matrix of logits."""

    x: Any
    y: Any
    w: Any = None
    groups: np.ndarray | None = None

    @cached_property
    def folds(self) -> Any:
        return calibre.assign_folds(self.x, self.y, groups=self.groups)

    @cached_property
    def model(self) -> Any:
        return calibre.IsotonicCalibrator().fit(self.x, self.y, self.w)


def generated(n_rows: int, n_classes: int) -> Inputs:
    """Return overconfident float64 probabilities, or float32 logits for several classes."""
    if n_classes == 1:
        x, y = forecasts(n_rows)
        return Inputs(x, y.astype(np.uint8))
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    logits = rng.standard_normal((n_rows, n_classes), np.float32)
    logits[np.arange(n_rows), y] += 2  # twice these are calibrated, by Bayes' rule
    logits *= 2 * 1.8
    return Inputs(logits, y)


def drawn_from(
    scores: np.ndarray, labels: np.ndarray, weights: Any, groups: Any, kind: Any
) -> Callable[[int, int], Inputs]:
    """Return a function like ``generated`` that draws from the user's rows.

    A matrix gives its top label to the calls on one column, and one column is two classes to
    temperature scaling.
    """
    checked = check_forecasts(ON_HOST, labels, scores, weights, groups, input=kind, matrix=None)

    def drawn(n_rows: int, n_classes: int) -> Inputs:
        rows = checked.weighted_only()
        if n_rows != len(rows):
            rows = rows.take(np.random.default_rng(0).choice(len(rows), n_rows, n_rows > len(rows)))
        rows = rows if n_classes > 1 and rows.n_classes else binary_rows(rows)
        x = rows.x
        if n_classes > 1 and not rows.logits:
            x = np.log(np.maximum(x if rows.n_classes else np.column_stack([1 - x, x]), EPS))
        return Inputs(x, rows.y, rows.given_weights(), rows.groups)

    return drawn


class Call(NamedTuple):
    name: str
    inputs: str
    """The attributes of ``Inputs`` that the function takes. They go to the device untimed."""
    function: Callable[..., Any]
    tolerance: float = 1e-9
    """How far two backends' answers may differ."""
    classes: int = 1


def fit(kind: Any, **parameters: Any) -> Callable[..., Any]:
    return lambda *rows: kind(**parameters).fit(*rows)


def out_of_fold(kind: Any, **parameters: Any) -> Callable[..., Any]:
    return lambda x, y, w, groups, cv=5: calibre.cross_val_calibrate(
        kind(**parameters), x, y, sample_weight=w, groups=groups, cv=cv
    )


def _report(x: Any, y: Any, w: Any, groups: Any) -> Any:
    return calibre.calibration_report(y, x, sample_weight=w, groups=groups)


CALLS = [
    Call("fit", "x y w", fit(calibre.IsotonicCalibrator)),
    Call("transform", "model x", calibre.IsotonicCalibrator.transform),
    Call("cv=5", "x y w groups", out_of_fold(calibre.IsotonicCalibrator)),
    Call("host folds", "x y groups", lambda x, y, g: calibre.assign_folds(x, y, groups=g), 0),
    Call("ready folds", "x y w groups folds", out_of_fold(calibre.IsotonicCalibrator)),
    Call("ensemble", "x y w groups", fit(calibre.EnsembleCalibrator), 1e-6),
    Call("report", "x y w groups", _report, 1e-7),
    Call("temperature", "x y w", fit(calibre.TemperatureScaler, input="logit"), 1e-5, classes=10),
]


def answer(result: Any) -> np.ndarray:
    """Reduce any call's result to a vector on the host."""
    if isinstance(result, calibre.CalibrationReport):
        return answer(result.to_dict())
    if isinstance(result, dict):
        parts = [answer(value) for value in result.values() if not isinstance(value, str | None)]
        return np.concatenate([np.empty(0), *parts])
    if hasattr(result, "temperature_"):
        return answer(math.log(result.temperature_))
    if hasattr(result, "transform"):
        return result.transform(GRID)
    if np.isscalar(result):
        return np.array([result], float)
    return calibre.to_device(result[:: 1 + len(result) // _MOST_COMPARED], "cpu").astype(float)


def compared(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> dict[str, Any]:
    """Return the fields of a record. The difference is infinite for a NaN or another shape."""
    gap = math.inf
    if actual.shape == expected.shape:
        gap = float(np.nan_to_num(np.abs(actual - expected), nan=math.inf, posinf=math.inf).max())
    return {"difference": gap, "agrees": gap <= tolerance}
