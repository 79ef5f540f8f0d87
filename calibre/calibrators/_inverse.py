"""The least score that reaches a probability, by bisection over all floats."""

import math
from typing import Any

import numpy as np

from .._crossfit.models import Model
from .._curve import Curve
from .._data.columns import check_query
from .._data.source import opened
from ..backends._api import HOST, Floats
from ._blocks import Bounded

_LARGEST = float(np.finfo(np.float64).max)


def _rank(value: float) -> int:
    """Return a float's position among all floats, counted from zero."""
    return int(math.copysign(1, value)) * int(np.float64(abs(value)).view(np.int64))


def _floats(ranks: np.ndarray) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)


def _domain(calibrator: Any, model: Model) -> tuple[float, float]:
    """Return the least and greatest score that the calibrator takes."""
    if isinstance(model, Bounded):
        return float(model.curve.x[0]), float(model.curve.x[-1])
    kind, seen = calibrator.calibrator_tags().score_kind, calibrator.training_range_
    if seen is None and isinstance(model, Curve):
        seen = model.x[0], model.x[-1]
    within = kind is None and seen is not None and seen[0] >= 0 and seen[1] <= 1
    return (0.0, 1.0) if kind == "probability" or within else (-_LARGEST, _LARGEST)


def _check_rises(calibrator: Any, model: Model, low: float, high: float) -> None:
    first, last = calibrator.training_range_ or (low, high)
    shares = np.linspace(0, 1, 4001)
    probes = [np.clip(first * (1 - shares) + last * shares, low, high), [low, high]]
    if hasattr(model, "x") or isinstance(model, Bounded):
        probes.append(getattr(model, "curve", model).x)
    if (np.diff(model.apply(HOST, np.unique(np.concatenate(probes)))) < -1e-12).any():
        raise ValueError(
            f"inverse_transform needs a fit that never falls, found that this "
            f"{type(calibrator).__name__} does."
        )


def least_scores_reaching(calibrator: Any, probabilities: Any, model: Model, shared: Model) -> Any:
    """Invert ``model``, which rises wherever ``shared`` does."""
    low, high = _domain(calibrator, shared)
    _check_rises(calibrator, shared, low, high)
    with opened(probabilities) as source:
        be, (given, _, scalar) = source.backend, check_query(source, "probabilities", probabilities)
        targets = be.to_host(be.widen(given))

        def reaches(ranks: np.ndarray) -> np.ndarray:
            values = np.asarray(model.apply(HOST, _floats(ranks)))
            return np.asarray(values.astype(be.result_type, copy=False) >= targets)

        below, above = (np.full(targets.size, _rank(end)) for end in (low, high))
        is_reached = reaches(above)
        while (below < above).any():
            middle = (below >> 1) + (above >> 1) + (below & above & 1)
            enough = reaches(middle) | (middle == above)
            below, above = np.where(enough, below, middle + 1), np.where(enough, middle, above)
        scores = np.where(is_reached, _floats(above), np.inf)
        scores[scores == -_LARGEST] = -np.inf
        with np.errstate(over="ignore"):
            rounded = scores.astype(be.result_type)
            scores = np.where(rounded < scores, np.nextafter(rounded, np.inf), rounded)
        return float(scores[0]) if scalar else source.export(be.from_host(scores))
