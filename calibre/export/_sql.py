"""A one-column formula as an SQL expression. Names and labels only ever appear quoted.

An expression cannot store a value for reuse without a subquery, which a generated column refuses.
So a formula that uses a curve twice is first rearranged to use it once. The column is cast at each
use where the engine needs that for text or decimal scores, which makes most of the length
of the default dialect's text.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _operations as op
from .._operations import Node
from .._utils.messages import warn
from ..backends._api import Floats, sigmoid
from ..calibrators._applying import UNBOUNDED
from ._curves import conversion_of, interpolate, threshold_of
from ._description import Description
from ._dialects import DIALECTS, Dialect, number
from ._sql_curve import TINY, curve_text, flushed, linear_pieces, simplified

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_MIN_EXPONENT, _MAX_EXPONENT = -745.0, 700.0  # PostgreSQL's EXP raises an error beyond these


# Interval arithmetic on a formula, for many intervals of scores at once. The bounds show which
# clips are needless, and how far a curve may be simplified.


class Bounds(NamedTuple):
    low: Any
    high: Any
    gain: Any = 0.0  # if no curve moves by more than e, this value moves by at most gain * e

    def distance_from(self, value: float) -> Any:
        return np.maximum(0.0, np.maximum(self.low - value, value - self.high))


def _times(a: Any, b: Any) -> Any:
    """Multiply, with ``0 * inf = 0``."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = np.broadcast_arrays(*(_times(p, q) for p in a[:2] for q in b[:2]))
    gain = _times(a.gain, np.maximum(-b.low, b.high)) + _times(b.gain, np.maximum(-a.low, a.high))
    return Bounds(np.min(corners, axis=0), np.max(corners, axis=0), gain)


def _curve_bounds(curve: tuple[Floats, Floats], x: Bounds, error: Any) -> Bounds:
    knots, values = curve
    low, high = (np.ravel(end) for end in np.broadcast_arrays(x.low, x.high))
    least, most = np.sort([interpolate(curve, low), interpolate(curve, high)], axis=0)
    rises = np.diff(values)
    if (rises > 0).any() and (rises < 0).any():
        holds_a_knot = np.searchsorted(knots, low, "right") < np.searchsorted(knots, high)
        least = np.where(holds_a_knot, values.min(), least)
        most = np.where(holds_a_knot, values.max(), most)
    least = np.maximum(least - error, values.min())
    most = np.minimum(most + error, values.max())
    return Bounds(least.reshape(np.shape(x.low)), most.reshape(np.shape(x.low)), 1.0)


def _node_bounds(node: Node, inputs: list[Bounds], error: Any) -> Bounds:
    match node.name, inputs:
        case "constant", _:
            return Bounds(node.data, node.data)
        case "by_segment", _:
            return Bounds(min(0.0, node.data[1].min()), max(0.0, node.data[1].max()))
        case "curve", _ if node.inputs[0].name == "segment_value":  # which is never simplified
            ((_, values),) = node.data
            return Bounds(values.min(), values.max())
        case "curve", [x]:
            return _curve_bounds(node.data[0], x, error)
        case "add", [a, b]:
            return Bounds(a.low + b.low, a.high + b.high, a.gain + b.gain)
        case "subtract", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low, a.gain + b.gain)
        case "multiply", [a, b]:
            return _product(a, b)
        case "divide", [a, b]:  # no divisor is negative
            most = 1 / np.maximum(b.low, 0.0)
            return _product(a, Bounds(np.divide(1, b.high), most, _times(b.gain, most * most)))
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


@np.errstate(all="ignore")
def bounds_of(formula: Node, low: Any, high: Any, error: Any = 0.0) -> dict[Node, Bounds]:
    """Bound each node for scores from ``low`` to ``high``, and curves that are off by ``error``."""
    bounds: dict[Node, Bounds] = {}
    for node in op.in_order(formula):
        inputs = [bounds[operand] for operand in node.inputs]
        is_score = node.name == "scores"
        bounds[node] = Bounds(low, high) if is_score else _node_bounds(node, inputs, error)
    return bounds


@np.errstate(all="ignore")
def curve_tolerance(formula: Node, edges: Floats, absolute: float, relative: float) -> Floats:
    """Return how far the formula's curves may move between each two neighbouring edges.

    Its result p then moves by at most ``absolute``, and by at most ``relative * min(p, 1 - p)``.
    """
    error: Any = 0.0
    for _ in range(2):  # the second pass bounds the gain of curves that moved as the first allows
        result = bounds_of(formula, edges[:-1], edges[1:], error)[formula]
        room = np.minimum(result.distance_from(0.0), result.distance_from(1.0))
        error = np.nan_to_num(np.minimum(absolute, relative * room) / result.gain, posinf=1.0)
    return error


# The text of a formula


def _equals(node: Node, value: float) -> bool:
    return node.name == "constant" and bool(np.array_equal(node.data, value, equal_nan=True))


def _has_curve(formula: Node) -> bool:
    return any(node.name == "curve" for node in op.in_order(formula))


def _is_range_check(node: Node) -> bool:
    """Return whether a node gives NaN beyond a limit, as ``out_of_bounds="nan"`` does."""
    return node.name == "if_less" and _equals(node.inputs[2], math.nan)


def _odds_against(p: Node) -> Node:
    """Return ``1 / p - 1``. The quotient is scaled to below 1, where floats are as dense as p."""
    nearly_one = 1 - 2.0**-26
    return (op.constant(nearly_one) / p - nearly_one) / nearly_one


@np.errstate(all="ignore")
def _clipped(x: Floats, y: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return a curve clipped to two levels, with knots on both sides of where it crosses them."""
    knots = [x]
    for level in (low, high):
        shares = (level - y[:-1]) / np.diff(y)
        crossings = (x[:-1] + shares * np.diff(x))[(shares > 0) & (shares < 1)]
        knots += [crossings, np.nextafter(crossings, x[0]), np.nextafter(crossings, x[-1])]
    joined = np.unique(np.concatenate(knots))
    return joined, np.clip(interpolate((x, y), joined), low, high)


def _without_repeats(node: Node) -> Node:
    """Return an equivalent node whose text repeats no curve."""
    match node:
        case Node("if_less", (*_, inside)) if _is_range_check(node):
            return inside  # _Writer.conditions makes the check
        case Node("add", (a, b)) if _equals(b, 0):
            return a
        case Node("clip", (Node("curve", (x,), [(knots, y)]), low, high)):
            return op.curve(x, *_clipped(knots, y, low.data, high.data))
        case Node("subtract", (Node("log", (p,)), Node("log", (Node("subtract", (one, q)),)))) if (
            p is q and _equals(one, 1) and _has_curve(p)
        ):  # log(p) - log(1 - p)
            return op.log(_odds_against(p)) * -1.0
        case Node("divide", (Node("multiply", (p, ratio)) as moved, Node("add", (same, _)))) if (
            moved is same and _has_curve(p)
        ):  # a prior shift, r p / (r p + 1 - p)
            # Adding 1e-200 avoids a division by zero, and the last line rounds its effect away.
            shifted = op.constant(1.0) / (1.0 + _odds_against(p + 1e-200) / ratio)
            return shifted + 1e-150 - 1e-150
    return node


def _may_be_tiny(node: Node) -> bool:
    """Return whether a value can be nonzero and under ``TINY``, which no logarithm can."""
    if node.name in ("add", "subtract"):
        return all(map(_may_be_tiny, node.inputs))
    if node.name in ("scores", "exp", "sigmoid", "curve"):
        return True
    return node.name != "log" and any(map(_may_be_tiny, node.inputs))


class _Writer:
    """Writes the nodes of a description. The tolerances are those of ``curve_tolerance``."""

    def __init__(
        self, sql: Dialect, description: Description, names: list[Any], *tolerances: float
    ) -> None:
        self.sql = sql
        self.description = description
        self.score, *self.segment_columns = map(sql.name, names)
        self.tolerances = tolerances

    def clip(self, x: Node, bounds: dict[Node, Bounds], low: float, high: float) -> str:
        text = self.text(x, bounds)
        if low <= bounds[x].low and bounds[x].high <= high:
            return text
        return self.sql.clip.format(text, low=self.sql.exact(low), high=self.sql.exact(high))

    def curve(self, x: Node, knots: tuple[Floats, Floats]) -> str:
        conversion = conversion_of(x)
        assert conversion is not None
        is_score = conversion.source.name == "scores"
        name = self.score if is_score else self.segment_columns[conversion.source.data]
        pieces = linear_pieces(*knots)
        if is_score and any(self.tolerances):
            edges = np.append(conversion.least_reaching(pieces.start), math.inf)
            tolerance = curve_tolerance(self.description.formula, edges, *self.tolerances)
            pieces = simplified(pieces, tolerance)

        def converted(low: float, high: float) -> str:
            return self.text(x, bounds_of(x, low, high))

        return curve_text(self.sql, pieces, self.sql.column(name), conversion, converted)

    def by_segment(self, column: int, values: Floats) -> str:
        labels = self.description.segments[column]
        known = set(labels)
        cases: dict[str, str] = defaultdict(str)
        for label, value in zip(labels, values, strict=True):
            if value == 0:  # which the ELSE gives
                continue
            for operand, literal in self.sql.matches(self.segment_columns[column], label, known):
                cases[operand] += f" WHEN {literal} THEN {number(value)}"
        text = "0e0"
        for operand, branches in cases.items():
            text = f"CASE {operand}{branches} ELSE {text} END"
        return self.sql.double.format(f"({text})")

    def conditions(self) -> Iterator[str]:
        """Yield what must hold for a result other than NULL. ``GREATEST`` would hide a NULL."""
        bin_edges = zip(self.segment_columns, self.description.bin_edges, strict=True)
        for name in (self.score, *(name for name, edges in bin_edges if edges)):
            yield f"({self.sql.is_number.format(name, x=self.sql.column(name))})"
        for name in self.segment_columns:
            yield f"{name} IS NOT NULL"
        checks = filter(_is_range_check, op.in_order(self.description.formula))
        for _, limit, is_nan_below in filter(None, map(threshold_of, checks)):
            if np.isfinite(limit):
                sign = ">=" if is_nan_below else "<"
                yield f"{self.sql.column(self.score)}{sign}{self.sql.exact(float(limit))}"

    def text(self, node: Node, bounds: dict[Node, Bounds]) -> str:
        match node.name, node.inputs:
            case "scores", _:
                return self.sql.double.format(self.score)
            case "constant", _:
                return number(float(node.data))
            case "clip", [x, low, high]:
                return self.clip(x, bounds, float(bounds[low].low), float(bounds[high].high))
            case "log", [x]:
                return f"LN({self.text(x, bounds)})"
            case "exp", [x]:
                power = f"EXP({self.clip(x, bounds, _MIN_EXPONENT, _MAX_EXPONENT)})"
                if bounds[x].low < _MIN_EXPONENT:
                    underflows = f"{self.text(x, bounds)}<{number(_MIN_EXPONENT)}"
                    return f"CASE WHEN {underflows} THEN 0e0 ELSE {power} END"
                return power
            case "sigmoid", [x]:
                return f"(1e0/(1e0+EXP(-({self.clip(x, bounds, -_MAX_EXPONENT, _MAX_EXPONENT)}))))"
            case "curve", [x]:
                return self.curve(x, node.data[0])
            case "by_segment", _:
                return self.by_segment(*node.data)
        a, b = node.inputs
        first = self.text(a, bounds)
        is_product = node.name in ("multiply", "divide")
        if is_product and bounds[a].distance_from(0.0) < TINY and _may_be_tiny(a):
            first = flushed(first)
        return f"({first} {_SIGNS[node.name]} {self.text(b, bounds)})"


def _error_for_an_absent_column(sql: Dialect, names: list[Any], labels: list[list[Any]]) -> str:
    """SQLite reads an unknown "name" as text, so raise an error where a value equals its name."""
    is_sqlite = "CAST(0.5 AS DECIMAL(9))=0.5"  # which every other engine rounds
    overflow = "ABS(-9223372036854775807-1)"  # the one error that any engine would parse
    equals_its_name = " OR ".join(
        f"CAST({sql.name(name)} AS VARCHAR(999))={sql.text(name)}"
        for name, known in zip(names, [[], *labels], strict=True)
        if name not in known
    )
    return f"WHEN {sql.guard} AND {is_sqlite} AND ({equals_its_name}) THEN {overflow}"


def expression(
    description: Description,
    column: str,
    segments: str | Sequence[str] | None,
    dialect: str,
    tolerance: float,
    relative: bool,
) -> str:
    """Return the SQL for a description. The other arguments are those of ``to_sql``."""
    if description.n_classes:
        raise ValueError(
            f"to_sql takes a calibrator of one column, found {description.name} with "
            f"{description.n_classes}. Use to_onnx or to_torch."
        )
    if relative and not 0 < tolerance < 1:
        raise ValueError(
            f"relative needs a tolerance between 0 and 1, such as 1e-3; found {tolerance}."
        )
    chosen = description.segment_names if segments is None else segments
    names = [column, chosen] if isinstance(chosen, str) else [column, *chosen]
    if len(names) != 1 + len(description.segments) or None in names[1:]:
        raise ValueError(
            f"segments must name the {len(description.segments)} column(s) of segments that this "
            f"{description.name} was fitted with, found {segments!r}."
        )
    sql = DIALECTS[dialect]
    absolute = tolerance * (1 - 1e-6)  # a little is held back for the engine's rounding
    share = absolute if relative else min(math.sqrt(absolute), 0.5)
    writer = _Writer(sql, description, names, absolute, share)
    formula = op.rewritten(description.formula, _without_repeats)
    value = writer.text(formula, bounds_of(formula, -math.inf, math.inf))
    if description.bounds != UNBOUNDED:  # last, so that no rounding or tolerance can pass them
        low, high = map(sql.exact, np.clip(description.bounds, -1e300, 1e300).tolist())
        value = sql.clip.format(value, low=low, high=high)

    guard = f"WHEN {sql.guard} AND"
    if dialect == "ansi":
        guard = f"{_error_for_an_absent_column(sql, names, description.segments)} WHEN"
    text = sql.finished(f"CASE {guard} {' AND '.join(writer.conditions())} THEN {value} END")
    if (size := len(text.encode())) > sql.most_bytes:
        remedy = "Pass a tolerance, such as 1e-4, to shorten its curves."
        if not _has_curve(formula):
            remedy = "Fit fewer segments."
        elif tolerance:
            remedy = "Pass a larger tolerance, or fit fewer segments."
        warn(f"This SQL is {size / 1e3:,.0f} kB, but {sql.limit}. {remedy}")
    return text
