"""A one-column description as an SQL expression. Names and labels only ever appear quoted.

An expression cannot name a value, short of a subquery, which generated columns, MariaDB and
Snowflake refuse and which may reorder DuckDB's rows. So formulas that would repeat a curve are
rearranged to hold it once.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _operations as op
from .._operations import Node
from .._utils.messages import warn
from ..backends._api import Floats
from ._bounds import Bounds, Tolerance, bounds_of
from ._conversions import conversion_of
from ._description import Description
from ._dialects import DIALECTS, Dialect, number
from ._sql_curve import TINY, curve_text, flushed
from ._stretches import stretches_of, thinned

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LARGEST_EXPONENT = 700.0
"""PostgreSQL raises an error where ``EXP`` overflows or underflows."""
_ON_SQLITE = "CAST(0.5 AS DECIMAL(9))=0.5"
_OVERFLOW = "ABS(-9223372036854775807-1)"


def _is(node: Node, value: float) -> bool:
    return node.name == "constant" and bool(np.array_equal(node.data, value, equal_nan=True))


def _has_curve(node: Node) -> bool:
    return any(each.name == "curve" for each in op.in_order(node))


def _odds_against(p: Node) -> Node:
    return op.constant(1.0) / p - 1.0


def _once(node: Node) -> Node:
    """Return a node's value in a form that repeats no curve."""
    match node:
        case Node("add", (a, b)) if _is(b, 0):
            return a
        case Node("clip", (Node("curve", (x,), [(knots, y)]), low, high)) if (
            0 <= y.min() <= y.max() <= 1
        ):  # which moves no value by more than the clip's own margin
            return op.curve(x, knots, np.clip(y, low.data, high.data))
        case Node("subtract", (Node("log", (p,)), Node("log", (Node("subtract", (one, q)),)))) if (
            p is q and _is(one, 1) and _has_curve(p)
        ):
            return op.log(_odds_against(p)) * -1.0
        case Node("divide", (Node("multiply", (p, ratio)) as moved, Node("add", (same, _)))) if (
            moved is same and _has_curve(p)
        ):  # r p / (r p + 1 - p)
            return op.constant(1.0) / (1.0 + _odds_against(p + 1e-200) / ratio)
    return node


def _may_be_tiny(node: Node) -> bool:
    """Say whether a value can be as near to zero as a score. No sum with a usual number is."""
    if node.name in ("add", "subtract"):
        return all(map(_may_be_tiny, node.inputs))
    if node.name in ("scores", "exp", "sigmoid", "curve"):
        return True
    return node.name != "log" and any(map(_may_be_tiny, node.inputs))


class _Writer:
    def __init__(self, sql: Dialect, description: Description, names: list[Any]) -> None:
        self.sql = sql
        self.description = description
        self.score, *self.columns = map(sql.name, names)
        self.required: dict[str, None] = {}
        """Conditions without which the result is NULL, which ``GREATEST`` might pass over."""

    def clip(self, x: str, known: Bounds, low: float, high: float) -> str:
        if low <= known.low and known.high <= high:
            return x
        return self.sql.clip.format(x, low=self.sql.exact(low), high=self.sql.exact(high))

    def curve(self, node: Node, tolerance: Tolerance | None) -> str:
        (x,) = node.inputs
        conversion = conversion_of(x)
        assert conversion is not None
        is_score = conversion.source.name == "scores"
        column = self.sql.column(self.score if is_score else self.columns[conversion.source.data])
        curve = stretches_of(*node.data[0])
        if tolerance and is_score:
            edges = np.append(conversion.least_reaching(curve.start), math.inf)
            curve = thinned(curve, tolerance.for_curves(self.description.formula, edges))

        def converted(low: float, high: float) -> str:
            return self.text(x, bounds_of(x, low, high)) if conversion.steps else column

        return curve_text(self.sql, curve.merged(), column, conversion.least_reaching, converted)

    def by_segment(self, column: int, values: Floats) -> str:
        labels = self.description.segments[column]
        known = set(labels)
        cases: dict[str, str] = {}
        for label, value in zip(labels, values, strict=True):
            operand = self.sql.as_text if isinstance(label, str) else "{0}"
            for form in (label, *sorted(self.sql.forms(label) - known, key=repr)) if value else ():
                case = f" WHEN {self.sql.label(form)} THEN {number(value)}"
                cases[operand] = cases.get(operand, "") + case
        text = "0e0"
        for operand in sorted(cases, reverse=True):  # text is tried first, as MySQL has 'a' = 0
            text = f"CASE {operand.format(self.columns[column])}{cases[operand]} ELSE {text} END"
        return self.sql.double.format(f"({text})")

    def unless_outside(self, a: Node, b: Node) -> None:
        """Require that ``a < b`` is false, where one is a limit and the other a score."""
        is_lower = b.name == "constant"
        conversion = conversion_of(a if is_lower else b)
        assert conversion is not None
        find = conversion.least_reaching if is_lower else conversion.least_passing
        (edge,) = find(np.ravel((b if is_lower else a).data))
        if math.isfinite(edge):
            sign = ">=" if is_lower else "<"
            self.required[f"{self.sql.column(self.score)}{sign}{self.sql.exact(edge)}"] = None

    def text(self, node: Node, bounds: dict[Node, Bounds], allowed: Tolerance | None = None) -> str:
        def taken(at: int) -> str:
            return self.text(node.inputs[at], bounds, allowed)

        def exponent() -> str:
            return self.clip(taken(0), known[0], -_LARGEST_EXPONENT, _LARGEST_EXPONENT)

        known = [bounds[each] for each in node.inputs]
        match node.name:
            case "scores":
                return self.sql.double.format(self.score)
            case "constant":
                return number(float(node.data))
            case "clip":
                return self.clip(taken(0), known[0], float(known[1].low), float(known[2].high))
            case "log":
                return f"LN({taken(0)})"
            case "exp" if known[0].low < -_LARGEST_EXPONENT:
                vanishes = f"{taken(0)}<{number(-_LARGEST_EXPONENT)}"
                return f"CASE WHEN {vanishes} THEN 0e0 ELSE EXP({exponent()}) END"
            case "exp":
                return f"EXP({exponent()})"
            case "sigmoid":
                return f"(1e0/(1e0+EXP(-({exponent()}))))"
            case "if_less" if _is(node.inputs[2], math.nan):
                self.unless_outside(*node.inputs[:2])
                return taken(3)
            case "curve":
                return self.curve(node, allowed)
            case "by_segment":
                return self.by_segment(*node.data)
        first = taken(0)
        is_scaled = node.name in ("multiply", "divide") and known[0].distance_from(0.0) < TINY
        if is_scaled and _may_be_tiny(node.inputs[0]):
            first = flushed(first)
        return f"({first} {_SIGNS[node.name]} {taken(1)})"


def _segment_columns(description: Description, given: str | Sequence[str] | None) -> list[Any]:
    chosen = description.segment_names if given is None else given
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    if len(names) != len(description.segments) or None in names:
        raise ValueError(
            f"segments must name the {len(description.segments)} column(s) of segments that this "
            f"{description.name} was fitted with, found {given!r}."
        )
    return names


def _error_for_an_absent_column(sql: Dialect, names: list[str], labels: list[list[Any]]) -> str:
    """SQLite takes an unknown name in double quotes for text. Raise where a value is its name."""
    is_own_name = " OR ".join(
        f"CAST({sql.name(name)} AS VARCHAR(999))={sql.text(name)}"
        for name, known in zip(names, [[], *labels], strict=True)
        if name not in known
    )
    return f"WHEN {sql.password} AND {_ON_SQLITE} AND ({is_own_name}) THEN {_OVERFLOW} WHEN"


def expression(
    description: Description,
    column: str,
    segments: str | Sequence[str] | None,
    dialect: str,
    tolerance: float,
    relative: bool,
) -> str:
    if description.n_classes:
        raise ValueError(
            f"to_sql takes a calibrator of one column, found {description.name} with "
            f"{description.n_classes}. Use to_onnx or to_torch."
        )
    if relative and not 0 < tolerance < 1:
        raise ValueError(f"A relative tolerance must lie between 0 and 1, found {tolerance}.")
    sql = DIALECTS[dialect]
    names = [column, *_segment_columns(description, segments)]
    writer = _Writer(sql, description, names)
    amount = tolerance * (1 - 1e-6)  # a little is held back for the engine's rounding
    allowed = Tolerance(amount, amount if relative else min(math.sqrt(amount), 0.5))
    formula = op.rewritten(description.formula, _once)
    value = writer.text(formula, bounds_of(formula), allowed if tolerance else None)

    amounts = (name for name, own in zip(writer.columns, description.bin_edges, strict=True) if own)
    required = [
        *(
            f"({sql.is_number.format(name, x=sql.column(name))})"
            for name in (writer.score, *amounts)
        ),
        *(f"{name} IS NOT NULL" for name in writer.columns),
        *writer.required,
    ]
    opening = f"WHEN {sql.password} AND"
    if dialect == "ansi":
        opening = _error_for_an_absent_column(sql, names, description.segments)
    text = f"CASE {opening} {' AND '.join(required)} THEN {value} END"
    if (size := len(text.encode())) > sql.most_bytes:
        engine = "some engines take" if dialect == "ansi" else f"{dialect} takes"
        warn(
            f"This SQL is {size / 1e6:.1f} MB, and {engine} a query of at most "
            f"{sql.most_bytes / 1e6:g} MB. Pass a {'larger ' * bool(tolerance)}tolerance, such as "
            f"{10 * tolerance or 1e-4:g}, to shorten its curves."
        )
    return text
