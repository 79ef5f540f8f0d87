"""Bounds on a one-column description: its values, and how far an error in its curves can carry."""

import math
from typing import NamedTuple

import numpy as np

from .._operations import Node, in_order
from ..backends._api import Floats


class Bounds(NamedTuple):
    low: float
    high: float
    gain: float = 0.0
    """If no curve moves by more than e, this value moves by no more than ``gain * e``."""

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0  # nothing, infinitely often, is nothing


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = [_times(p, q) for p in a[:2] for q in b[:2]]
    return Bounds(min(corners), max(corners), _times(a.gain, b.size) + _times(b.gain, a.size))


def _of(node: Node, taken: list[Bounds]) -> Bounds:
    from scipy.special import expit

    match node.name, taken:
        case "constant", _:
            return Bounds(float(node.data), float(node.data))
        case "by_segment", _:
            return Bounds(min(0.0, node.data[1].min()), max(0.0, node.data[1].max()))
        case "curve", [x]:
            ((_, y),) = node.data
            return Bounds(float(y.min()), float(y.max()), math.inf if x.gain else 1.0)
        case "add", [a, b]:
            return Bounds(a.low + b.low, a.high + b.high, a.gain + b.gain)
        case "subtract", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low, a.gain + b.gain)
        case "multiply", [a, b]:
            return _product(a, b)
        case "divide", [a, b] if b.low > 0:
            return _product(a, Bounds(1 / b.high, 1 / b.low, b.gain / b.low / b.low))
        case "clip", [x, low, high]:
            ends = np.clip([x.low, x.high], low.low, high.high).tolist()
            return Bounds(ends[0], ends[1], x.gain)
        case "log", [x] if x.low > 0:
            return Bounds(math.log(x.low), math.log(x.high), x.gain / x.low)
        case "sigmoid", [x]:
            return Bounds(float(expit(x.low)), float(expit(x.high)), x.gain / 4)
        case "if_less", [a, b, then, otherwise] if not a.gain + b.gain:
            return Bounds(-math.inf, math.inf, max(then.gain, otherwise.gain))
    return Bounds(-math.inf, math.inf, math.inf if any(x.gain for x in taken) else 0.0)


def bounds_of(formula: Node) -> dict[Node, Bounds]:
    found: dict[Node, Bounds] = {}
    for node in in_order(formula):
        found[node] = _of(node, [found[taken] for taken in node.inputs])
    return found


def thinned(x: Floats, y: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Keep the knots that a chord misses by more than the tolerance (Douglas and Peucker 1973).

    The two curves are linear between the original knots, so they differ most at one of those.
    """
    kept = np.zeros(x.size, np.bool_)
    kept[[0, -1]] = True
    stretches = [(0, x.size - 1)]
    while stretches:
        first, last = stretches.pop()
        if last - first < 2:
            continue
        share = (x[first:last] - x[first]) / (x[last] - x[first])
        errors = np.abs(y[first] + share * (y[last] - y[first]) - y[first:last])
        if errors.max() > tolerance:
            kept[worst := first + int(errors.argmax())] = True
            stretches += [(first, worst), (worst, last)]
    return x[kept], y[kept]
