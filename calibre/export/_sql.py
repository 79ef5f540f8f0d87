"""A one-column description as an SQL expression. Names and labels only ever appear quoted."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from .._data.matching import other_forms
from .._operations import Node, in_order
from ..backends._api import Floats
from ._bounds import Bounds, bounds_of, thinned
from ._description import Description

Dialect: TypeAlias = Literal["ansi", "sqlite", "duckdb", "postgres"]
DIALECTS = ("ansi", "sqlite", "duckdb", "postgres")

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LARGEST_EXPONENT = 700.0
"""PostgreSQL raises an error where ``EXP`` overflows or underflows."""
_DEEPEST = 8
"""Levels of a curve's tree. SQLite's parser, before version 3.46, overflows at about 15."""
_STEEP = 1e4
"""Beside a slope this steep, a knot that is misread by one bit could show in the result."""


def _without_nul(kind: str, text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold a {kind} with a NUL character, found {text!r}.")
    return text


class _Writer:
    def __init__(self, dialect: str) -> None:
        self.dialect = dialect

    def name(self, name: Any) -> str:
        if not isinstance(name, str) or not name:
            raise ValueError(f"A column must be named by text, found {name!r}.")
        # SQLite would take an unknown name in double quotes for text, and that text for zero.
        quote = "`" if self.dialect == "sqlite" else '"'
        return quote + _without_nul("name", name).replace(quote, 2 * quote) + quote

    def label(self, label: Any) -> str:
        if isinstance(label, bool):
            return "TRUE" if label else "FALSE"
        if isinstance(label, int):
            return str(label)
        if isinstance(label, float) and math.isfinite(label):
            return self.exact(label)
        if not isinstance(label, str):
            raise ValueError(f"SQL cannot match the segment {label!r}; use text, numbers or dates.")
        text = _without_nul("label", label).replace("'", "''")
        if self.dialect == "postgres" and "\\" in text:  # whatever standard_conforming_strings is
            return "E'" + text.replace("\\", "\\\\") + "'"
        return f"'{text}'"

    def real(self, text: str) -> str:
        return f"CAST({text} AS DOUBLE PRECISION)"

    def number(self, value: float) -> str:
        if math.isnan(value):
            return "NULL"
        text = repr(float(value))
        text = text if "e" in text else f"{text}e0"  # or it would be a decimal
        return f"({text})" if text.startswith("-") else text

    def exact(self, value: float) -> str:
        """Write a number as a ratio of integers for SQLite, which may misread a decimal."""
        numerator, denominator = float(value).as_integer_ratio()
        if self.dialect in ("duckdb", "postgres") or abs(numerator) >= 2**63:
            return self.number(value)
        whole, rest = divmod(denominator.bit_length() - 1, 62)
        return f"({' / '.join([self.real(str(numerator)), *[str(2**62)] * whole, str(2**rest)])})"

    def clip(self, x: str, known: Bounds, low: float, high: float) -> str:
        if low <= known.low and known.high <= high:
            return x
        least, most = self.exact(low), self.exact(high)
        if self.dialect == "ansi":
            return (
                f"CASE WHEN {x} < {least} THEN {least} WHEN {x} > {most} THEN {most} ELSE {x} END"
            )
        larger, smaller = ("MAX", "MIN") if self.dialect == "sqlite" else ("GREATEST", "LEAST")
        return f"{smaller}({larger}({x}, {least}), {most})"

    def curve(self, x: str, knots: Floats, values: Floats) -> str:
        """Piece 0 lies before the first knot, and piece i starts at knot i - 1."""
        with np.errstate(over="ignore"):
            is_steep = np.abs(np.diff(values)) > _STEEP * np.diff(knots)
        matters = np.append(is_steep, False) | np.append(False, is_steep)

        def knot(at: int) -> str:
            return (self.exact if matters[at] else self.number)(knots[at])

        def piece(number: int) -> str:
            left, right = max(0, number - 1), min(number, knots.size - 1)
            base, rise = self.number(values[left]), values[right] - values[left]
            if not rise or np.nextafter(knots[left], np.inf) == knots[right]:
                return base
            width = self.number(knots[right] - knots[left])
            return f"{base} + ({x} - {knot(left)}) / {width} * {self.number(rise)}"

        def tree(first: int, stop: int) -> str:
            if stop - first == 1:
                return piece(first)
            cuts = sorted({first + (stop - first) * k // fan for k in range(fan + 1)})
            *earlier, last = pairwise(cuts)
            cases = (
                f"WHEN {x} < {knot(end - 1)} THEN {tree(start, end)}" for start, end in earlier
            )
            return f"CASE {' '.join(cases)} ELSE {tree(*last)} END"

        fan = max(4, math.ceil((knots.size + 1) ** (1 / _DEEPEST)))
        return self.real(tree(0, knots.size + 1))

    def by_segment(self, column: str, labels: list[Any], values: Floats) -> str:
        known = set(labels)
        cases = [
            f"WHEN {self.label(form)} THEN {self.number(value)}"
            for label, value in zip(labels, values, strict=True)
            if value
            for form in (label, *sorted(other_forms(label) - known, key=repr))
        ]
        return self.real(f"CASE {column} {' '.join(cases)} ELSE 0e0 END") if cases else "0e0"


def _segment_columns(description: Description, given: str | Sequence[str] | None) -> list[Any]:
    chosen = description.segment_names if given is None else given
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    if len(names) != len(description.segments) or None in names:
        raise ValueError(
            f"segments must name the {len(description.segments)} column(s) of segments that this "
            f"{description.name} was fitted with, found {given!r}."
        )
    return names


def expression(
    description: Description,
    column: str,
    segments: str | Sequence[str] | None,
    dialect: str,
    tolerance: float,
) -> str:
    if description.n_classes:
        raise ValueError(
            f"to_sql takes a calibrator of one column, found {description.name} with "
            f"{description.n_classes}. Use to_onnx or to_torch."
        )
    sql, bounds = _Writer(dialect), bounds_of(description.formula)
    score, *columns = map(sql.name, [column, *_segment_columns(description, segments)])
    # A little is held back for rounding.
    allowed = tolerance * (1 - 1e-6) / max(bounds[description.formula].gain, 1e-300)

    def translate(node: Node, *taken: str) -> str:
        known = [bounds[each] for each in node.inputs]
        match node.name:
            case "scores":
                return sql.real(score)
            case "segment_value":
                return sql.real(columns[node.data])
            case "constant":
                return sql.number(float(node.data))
            case "add" if known[1] == (0, 0, 0):
                return taken[0]
            case "clip":
                return sql.clip(taken[0], known[0], known[1].low, known[2].high)
            case "log":
                return f"LN({taken[0]})"
            case "exp":
                z = sql.clip(taken[0], known[0], -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
                vanishes = f"{taken[0]} < {sql.number(-_LARGEST_EXPONENT)}"
                return f"CASE WHEN {vanishes} THEN 0e0 ELSE EXP({z}) END"
            case "sigmoid":
                z = sql.clip(taken[0], known[0], -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
                return f"(1e0 / (1e0 + EXP(-({z}))))"
            case "if_less":
                a, b = (
                    sql.exact(float(n.data)) if n.name == "constant" else text
                    for n, text in zip(node.inputs[:2], taken, strict=False)
                )
                return f"CASE WHEN {a} < {b} THEN {taken[2]} ELSE {taken[3]} END"
            case "curve":
                ((x, y),) = node.data
                return sql.curve(taken[0], *(thinned(x, y, allowed) if allowed else (x, y)))
            case "by_segment":
                at, values = node.data
                return sql.by_segment(columns[at], description.segments[at], values)
        return f"({taken[0]} {_SIGNS[node.name]} {taken[1]})"

    written: dict[Node, str] = {}
    for node in in_order(description.formula):
        written[node] = translate(node, *(written[each] for each in node.inputs))
    missing = " OR ".join(f"{name} IS NULL" for name in (score, *columns))
    return f"CASE WHEN {missing} THEN NULL ELSE {written[description.formula]} END"
