"""Find the score at which a model reaches a probability, by bisection over all floats."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._crossfit.contract import Model
from .._curve import Curve
from .._inputs.columns import Range, check_query
from .._sources.memory import opened
from ..backends._api import HOST, Floats
from ._applying import Converted, unclamped

_LARGEST = float(np.finfo(np.float64).max)
_ALL_FLOATS = (-_LARGEST, _LARGEST)


def _rank(value: float) -> int:
    """Return a float's position among all floats, counted from zero."""
    return int(math.copysign(1, value)) * int(np.float64(abs(value)).view(np.int64))


def _floats(ranks: np.ndarray) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)


def _domain(model: Model, kind: str | None, trained: Range | None) -> Range:
    """Return the least and greatest score that a model takes."""
    if hasattr(model, "limits"):
        return model.limits
    if trained is None and isinstance(model, Curve):
        trained = model.x[0], model.x[-1]
    within = kind is None and trained is not None and trained[0] >= 0 and trained[1] <= 1
    return (0.0, 1.0) if kind == "probability" or within else _ALL_FLOATS


def _direction(calibrator: Any, model: Model, domain: Range, trained: Range | None) -> int:
    """Return 1 if the model never falls on a grid of scores, and -1 if it never rises."""
    first, last = trained or domain
    shares = np.linspace(0, 1, 4001)
    grid = np.append(np.clip(first * (1 - shares) + last * shares, *domain), domain)
    curve = getattr(model, "curve", model)
    if isinstance(curve, Curve):
        grid = np.append(grid, curve.x)
    changes = np.diff(model.apply(HOST, np.unique(grid)))
    rises = (changes > 1e-12).any()
    falls = (changes < -1e-12).any()
    if rises and falls:
        raise ValueError(
            "inverse_transform needs a fit that never falls, or one that never rises; found that "
            f"this {type(calibrator).__name__} does both."
        )
    return 1 if rises or (not falls and getattr(calibrator, "increasing_", True)) else -1


def least_reaching(
    rising: Callable[[Floats], Any], targets: Floats, domain: Range, dtype: Any = np.float64
) -> Floats:
    """Return the least score in the domain that reaches each target, or else infinity.

    The function's values are first rounded to ``dtype``, as a device's results would be.
    """

    def reaches(ranks: np.ndarray) -> np.ndarray:
        values = np.asarray(rising(_floats(ranks)))
        return np.asarray(values.astype(dtype, copy=False) >= targets)

    below = np.full(targets.size, _rank(domain[0]))
    above = np.full(targets.size, _rank(domain[1]))
    is_reached = reaches(above)
    while (below < above).any():
        middle = (below >> 1) + (above >> 1) + (below & above & 1)  # their sum could overflow
        enough = reaches(middle) | (middle == above)
        below = np.where(enough, below, middle + 1)
        above = np.where(enough, middle, above)
    return np.where(is_reached, _floats(above), np.inf)


@np.errstate(over="ignore", under="ignore")
def rounded_up(values: Floats, dtype: Any) -> Floats:
    """Return the least number of a type that is not below each value."""
    near = values.astype(dtype)
    return np.where(near < values, np.nextafter(near, np.inf), near)


def cut_offs(calibrator: Any, probabilities: Any, model: Model, shared: Model) -> Any:
    """Invert ``model``, which rises and falls as ``shared`` does.

    A falling model rises with minus the score, so all the work is on ``sign * score``.
    """
    kind = calibrator.calibrator_tags().score_kind
    trained = calibrator.training_range_
    conversion = None
    model, (floor, cap) = unclamped(model)
    shared, _ = unclamped(shared)
    if isinstance(model, Converted) and isinstance(shared, Converted):
        conversion, model = model
        shared, _ = unclamped(shared.model)
        kind = "probability"
        trained = None
    domain = _domain(shared, kind, trained)
    sign = _direction(calibrator, shared, domain, trained)
    low, high = sorted(sign * end for end in domain)
    with opened(probabilities) as source:
        be = source.backend
        given, _, scalar = check_query(source, "probabilities", probabilities)
        targets = be.to_host(be.widen(given))
        targets = np.select([targets <= floor, targets > cap], [-np.inf, np.inf], targets)
        scores = least_reaching(
            lambda s: model.apply(HOST, sign * s), targets, (low, high), be.result_type
        )
        if conversion is not None:
            with np.errstate(over="ignore"):
                scores = least_reaching(
                    lambda s: sign * conversion.apply(HOST, sign * s), scores, _ALL_FLOATS
                )
        scores[scores == -_LARGEST] = -np.inf
        scores = sign * rounded_up(scores, be.result_type) + 0.0
        return float(scores[0]) if scalar else source.export(be.from_host(scores))
