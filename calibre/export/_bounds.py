"""Bounds on a one-column description: its values, and how far an error in its curves can carry.

This is interval arithmetic, on many intervals of scores at once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._curve import Curve
from .._operations import Node, in_order
from ..backends._api import HOST, Floats, sigmoid

_LARGEST = float(np.finfo(np.float64).max)


class Bounds(NamedTuple):
    low: Any
    high: Any
    gain: Any = 0.0
    """If no curve moves by more than e, this value moves by no more than ``gain * e``."""

    @property
    def size(self) -> Any:
        return np.maximum(-self.low, self.high)

    def distance_from(self, value: float) -> Any:
        return np.maximum(0.0, np.maximum(self.low - value, value - self.high))


def _times(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, a * b)  # nothing, infinitely often, is nothing


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = np.broadcast_arrays(*(_times(p, q) for p in a[:2] for q in b[:2]))
    gain = _times(a.gain, b.size) + _times(b.gain, a.size)
    return Bounds(np.min(corners, axis=0), np.max(corners, axis=0), gain)


def _reciprocal(x: Bounds) -> Bounds:
    """For values that cannot be negative."""
    most = 1 / np.maximum(x.low, 0.0)
    return Bounds(np.divide(1, x.high), most, _times(x.gain, most * most))


def values_at(curve: tuple[Floats, Floats], scores: Floats) -> Floats:
    return HOST.to_host(Curve(*curve).apply(HOST, np.clip(scores, -_LARGEST, _LARGEST)))


def _of_curve(curve: tuple[Floats, Floats], x: Bounds, error: Any) -> Bounds:
    knots, values = curve
    low, high = (np.ravel(end) for end in np.broadcast_arrays(x.low, x.high))
    least, most = np.sort([values_at(curve, low), values_at(curve, high)], axis=0)
    rises = np.diff(values)
    if (rises > 0).any() and (rises < 0).any():
        holds_a_knot = np.searchsorted(knots, low, "right") < np.searchsorted(knots, high)
        least = np.where(holds_a_knot, values.min(), least)
        most = np.where(holds_a_knot, values.max(), most)
    least = np.maximum(least - error, values.min())
    most = np.minimum(most + error, values.max())
    return Bounds(least.reshape(np.shape(x.low)), most.reshape(np.shape(x.low)), 1.0)


def _of(node: Node, taken: list[Bounds], error: Any) -> Bounds:
    match node.name, taken:
        case "constant", _:
            return Bounds(node.data, node.data)
        case "by_segment", _:
            return Bounds(min(0.0, node.data[1].min()), max(0.0, node.data[1].max()))
        case "curve", _ if node.inputs[0].name == "segment_value":  # which is never thinned
            ((_, values),) = node.data
            return Bounds(values.min(), values.max())
        case "curve", [x]:
            return _of_curve(node.data[0], x, error)
        case "add", [a, b]:
            return Bounds(a.low + b.low, a.high + b.high, a.gain + b.gain)
        case "subtract", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low, a.gain + b.gain)
        case "multiply", [a, b]:
            return _product(a, b)
        case "divide", [a, b]:
            return _product(a, _reciprocal(b))
        case "clip", [x, low, high]:
            least, most = np.clip([x.low, x.high], low.low, high.high)
            return Bounds(least, most, x.gain)
        case "log", [x]:
            low = np.maximum(x.low, 0.0)
            return Bounds(np.log(low), np.log(x.high), _times(x.gain, 1 / low))
        case "exp", [x]:
            return Bounds(np.exp(x.low), np.exp(x.high), _times(x.gain, np.exp(x.high)))
        case "sigmoid", [x]:
            nearest = x.distance_from(0.0)
            steepest = sigmoid(np, nearest) * sigmoid(np, -nearest)
            return Bounds(sigmoid(np, x.low), sigmoid(np, x.high), _times(x.gain, steepest))
        case "if_less", [_, _, a, b]:  # either may be NaN
            return Bounds(np.fmin(a.low, b.low), np.fmax(a.high, b.high), np.fmax(a.gain, b.gain))
    return Bounds(-math.inf, math.inf)


def bounds_of(
    formula: Node, low: Any = -math.inf, high: Any = math.inf, error: Any = 0.0
) -> dict[Node, Bounds]:
    """Bound each node for scores from ``low`` to ``high``, and curves that are off by ``error``."""
    found: dict[Node, Bounds] = {}
    with np.errstate(all="ignore"):
        for node in in_order(formula):
            taken = [found[each] for each in node.inputs]
            found[node] = Bounds(low, high) if node.name == "scores" else _of(node, taken, error)
    return found


class Tolerance(NamedTuple):
    """How far a result p may move, as an amount and as a share of ``min(p, 1 - p)``."""

    amount: float
    share: float

    def for_curves(self, formula: Node, edges: Floats) -> Floats:
        """Return how far the curves may move between each two neighbouring scores."""

        def allowed(error: Any) -> Floats:
            result = bounds_of(formula, edges[:-1], edges[1:], error)[formula]
            room = np.minimum(result.distance_from(0.0), result.distance_from(1.0))
            with np.errstate(all="ignore"):
                found = np.minimum(self.amount, self.share * room) / result.gain
            return np.nan_to_num(found, posinf=1.0)

        # The gain must hold for the moved curves too, and the first answer bounds their move.
        return allowed(allowed(0.0))
