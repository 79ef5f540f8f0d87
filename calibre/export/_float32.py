"""A formula rearranged so that float32 gives its results, on float32 scores.

Four things need more than a change of type:

- A step must fall on the same side, so comparisons are made with the score itself.
- ``1 - p`` must keep its digits where p is near 1, so it is worked out without p.
- ``log(p)`` must be finite where p underflows, so it is too.
- Log-odds that a curve reads need more digits than one float32 has.
"""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .. import _operations as op
from .._operations import Node
from .._utils.messages import once_each, warn
from ..backends._api import Floats
from ..calibrators._inverse import rounded_up
from ._conversions import Comparison, Conversion, comparison_of, conversion_of
from ._digits import ERROR, class_log_odds
from ._float32_curves import of_the_source

_SMALL = 1e-30
"""Added to a probability, this or more hides its underflow."""
_LOG_OF_LEAST_DOUBLE = math.log(5e-324)
_LARGEST_COEFFICIENT = 100.0
"""A logarithm is off by some 1e-7, and a sum this large by 4e-6, so larger ones can reach 1e-5."""


def _one_minus_exp(x: Node) -> Node:
    near = op.clip(x, -0.1, 0.1)
    series = near * (1 + near * (1 / 2 + near * (1 / 6 + near * (1 / 24 + near * (1 / 120)))))
    return op.if_less(x, -0.1, 1 - op.exp(op.clip(x, -math.inf, 0)), 0 - series)


def _log_of_exp(x: Node) -> Node:
    """Return x, but near the least double, of which the library's ``exp(x)`` is a multiple."""
    above = op.clip(x - _LOG_OF_LEAST_DOUBLE, -math.inf, 12)
    rounded = op.log(op.nearest(op.exp(above), 1.0)) + _LOG_OF_LEAST_DOUBLE
    return op.if_less(above, 12, rounded, x)


def _as_a_double_has_it(rest: Node, unit: float) -> Node:
    """Round ``1 - p`` to the spacing that p has near 1."""
    return op.if_less(rest, unit * 2**20, op.nearest(rest, unit), rest)


class _Narrowing:
    """Each method takes a node of the given formula, and returns nodes of the new one."""

    def __init__(self) -> None:
        self.value = cache(self._value)
        self.parts = cache(self._parts)
        self.log = cache(self._log)

    def _parts(self, source: Node) -> tuple[Node, ...]:
        if source.name == "class_log_odds":
            return class_log_odds(self.value(source.inputs[0]))
        return (source,)

    def source(self, conversion: Conversion) -> tuple[Node, ...]:
        """Return the one or two numbers that add up to what is converted."""
        parts = self.parts(conversion.source)
        for step in conversion.steps:
            if step.name == "column":
                parts = tuple(replace(step, inputs=(part,)) for part in parts)
        return parts

    def curve(self, x: Node, curves: list[tuple[Floats, Floats]]) -> Node:
        conversion = conversion_of(x)
        assert conversion is not None
        parts = self.source(conversion)
        curves = [of_the_source(conversion, curve) for curve in curves]
        # A piece starts from its left end, which keeps small values' digits only if it rises.
        signs = [1 if y[0] <= y[-1] else -1 for _, y in curves]
        if -1 in signs:
            parts = tuple(part * np.squeeze(signs) for part in parts)
            curves = [(s * x[::s], y[::s]) for s, (x, y) in zip(signs, curves, strict=True)]
        return Node("curve", parts, curves)

    def compared(self, comparison: Comparison, then: Node, otherwise: Node) -> Node:
        conversion, edge, holds_under = comparison
        under, over = map(self.value, (then, otherwise) if holds_under else (otherwise, then))
        high, *low = self.source(conversion)
        if not low:
            return op.if_less(high, rounded_up(edge, np.float32), under, over)
        edge = edge - ERROR if holds_under else edge + ERROR
        near = rounded_up(edge, np.float32)
        return op.if_less(high - near, (edge - near) - low[0], under, over)

    def shortfall(self, node: Node) -> tuple[Any, Node]:
        """Return a top that a probability or a share of one can reach, and how far below it is."""
        match node:
            case Node("constant"):
                return node.data, op.constant(0.0)
            case Node("curve", (x,), curves):
                return 1.0, self.curve(x, [(knots, 1 - y) for knots, y in curves])
            case Node("sigmoid", (z,)):
                return 1.0, _as_a_double_has_it(op.sigmoid(0 - self.value(z)), 2.0**-52)
            case Node("exp", (x,)):
                return 1.0, _as_a_double_has_it(_one_minus_exp(self.value(x)), 2.0**-53)
            case Node("rounded", (p,)):  # a class's softmax, whose spacing below 1 is measured
                under_one = node.data(1 - 2.0 ** -np.arange(1, 54))
                spacing = 1 - under_one[under_one < 1].max()
                return 1.0, _as_a_double_has_it(self.one_minus(p), spacing)
            case Node("column", (p,)):
                return 1.0, replace(node, inputs=(self.one_minus(p),))
            case Node("if_less", (a, b, then, otherwise)):
                return 1.0, self.value(op.if_less(a, b, 1 - then, 1 - otherwise))
            case Node("clip", (x, low, high)):
                top, below = self.shortfall(x)
                return high.data, op.clip(below + (high.data - top), 0, high.data - low.data)
            case Node("add", (a, b)):  # an ensemble's weighted members
                (top, below), (other_top, other_below) = map(self.shortfall, (a, b))
                return top + other_top, below + other_below
            case Node("multiply", (x, Node("constant", data=weight))):
                top, below = self.shortfall(x)
                return top * weight, below * weight
            case Node("divide", (x, Node("constant", data=whole))):  # per cent
                return 1.0, (op.constant(whole) - self.value(x)) / whole
            case Node("divide", (part, Node("add", (same, other)) as whole)) if part is same:
                # a shift of the prior
                return 1.0, self.value(other) / self.value(whole)
        return 1.0, 1 - self.value(node)

    def one_minus(self, p: Node) -> Node:
        top, below = self.shortfall(p)
        return below + (1 - top)

    def _log(self, p: Node) -> Node:
        match p:
            case Node("add", (x, Node("constant", data=added))) if not added.any():
                return self.log(x)
            case Node("add", (x, Node("constant", data=added))) if 0 <= added.min() < _SMALL:
                own, other = self.log(x), op.constant(np.log(added))
                top = op.if_less(own, other, other, own)
                return top + op.log(op.exp(own - top) + op.exp(other - top))
            case Node("clip", (x, low, high)):
                return op.clip(self.log(x), np.log(low.data), np.log(high.data))
            case Node("exp", (x,)):
                return _log_of_exp(self.value(x))
            case Node("sigmoid", (z,)):
                return op.if_less(self.value(z), -50, self.value(z), op.log(self.value(p)))
            case Node("rounded", (x,)):
                return self.log(x)
            case Node("column", (x,)):
                return replace(p, inputs=(self.log(x),))
            case Node("if_less", (a, b, then, otherwise)):
                return self.value(op.if_less(a, b, op.log(then), op.log(otherwise)))
        return op.log(op.clip(self.value(p), 0, math.inf))

    def _value(self, node: Node) -> Node:
        match node:
            case Node("class_log_odds"):
                high, low = self.parts(node)
                return high + low
            case Node("rounded", (x,)):
                return self.value(x)
            case Node("curve", (x,), curves):
                return self.curve(x, curves)
            case Node("log", (p,)):
                return self.log(p)
            case Node("subtract", (Node("constant", data=one), p)) if (one == 1).all():
                return self.one_minus(p)
            case Node("if_less", (_, _, then, otherwise)) if comparison := comparison_of(node):
                return self.compared(comparison, then, otherwise)
            case Node("add", (Node("multiply", (Node("scores") as x, a)), b)) if (
                a.name == b.name == "constant" and a.data.all()
            ):  # a x + b, from its root, which may be far from zero
                root = np.array(np.clip(-b.data / a.data, -1e30, 1e30), np.float32)
                return (x - root) * a + (b.data + root * a.data)
            case Node("multiply" | "divide", (x, Node("constant", data=number))):
                if _is_a_logarithm(x):
                    _warn_if_large(number if node.name == "multiply" else 1 / number)
            case Node("add", (_, Node("constant", data=intercept))):
                _warn_if_large(intercept)
        return replace(node, inputs=tuple(map(self.value, node.inputs)))


def _is_a_logarithm(x: Node) -> bool:
    """Say whether a value is on the scale of a logarithm that was computed."""
    keeps_the_scale = x.name in ("subtract", "multiply", "clip", "if_less")
    return x.name == "log" or (keeps_the_scale and any(map(_is_a_logarithm, x.inputs)))


def _warn_if_large(coefficients: Floats) -> None:
    if np.abs(coefficients).max() > _LARGEST_COEFFICIENT:
        warn(
            "This fit has such large coefficients that float32 may be off by more than 1e-5, as "
            "happens where scores hardly vary. A curve, such as IsotonicCalibrator, has none."
        )


@once_each()
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def in_float32(formula: Node) -> Node:
    plain = op.rewritten(formula, lambda node: node.in_float32 or node)
    return _Narrowing().value(plain)
