"""The few operations in which a fitted model describes itself, for export.

A description is a formula of :class:`Node` objects over float64 values. For a matrix the classes
are on the last axis, and a constant vector has one value a class.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True, eq=False)
class Node:
    """An operation, with the nodes that it takes and any numbers of its own."""

    name: str
    inputs: tuple["Node", ...] = ()
    data: Any = None
    in_float32: "Node | None" = None
    """Another way to the same result, for a target that has no float64."""
    __array_ufunc__ = None  # so that an array and a node make a node

    def __add__(self, other: "Value") -> "Node":
        return _of("add", self, other)

    def __radd__(self, other: "Value") -> "Node":
        return _of("add", other, self)

    def __sub__(self, other: "Value") -> "Node":
        return _of("subtract", self, other)

    def __rsub__(self, other: "Value") -> "Node":
        return _of("subtract", other, self)

    def __mul__(self, other: "Value") -> "Node":
        return _of("multiply", self, other)

    def __truediv__(self, other: "Value") -> "Node":
        return _of("divide", self, other)


Value: TypeAlias = Node | float | np.ndarray

SCORES = Node("scores")


def _of(name: str, *values: Value, data: Any = None) -> Node:
    nodes = (v if isinstance(v, Node) else constant(v) for v in values)
    return Node(name, tuple(nodes), data)


def constant(values: float | np.ndarray) -> Node:
    return Node("constant", data=np.array(values, float))


def clip(x: Value, low: Value, high: Value) -> Node:
    return _of("clip", x, low, high)


def log(x: Node) -> Node:
    """Return the logarithm, which is ``-inf`` at 0."""
    return _of("log", x)


def exp(x: Node) -> Node:
    return _of("exp", x)


def sigmoid(x: Node) -> Node:
    return _of("sigmoid", x)


def softmax(x: Node) -> Node:
    return _of("softmax", x)


def row_sum(x: Node) -> Node:
    return _of("row_sum", x)


def row_max(x: Node) -> Node:
    return _of("row_max", x)


def matrix_product(x: Node, matrix: np.ndarray) -> Node:
    """Return ``x @ matrix``."""
    return _of("matrix_product", x, matrix)


def if_less(a: Value, b: Value, then: Value, otherwise: Value) -> Node:
    """Choose. So that a NaN gets through, ``constant < NaN`` is true and ``NaN < b`` false."""
    return _of("if_less", a, b, then, otherwise)


def curve(x: Node, knots_x: np.ndarray, knots_y: np.ndarray) -> Node:
    """Interpolate, with constant ends. The data are a list of curves: one, or one a class."""
    return _of("curve", x, data=[(knots_x, knots_y)])


def by_segment(column: int, values: np.ndarray) -> Node:
    """Look up a value for each row's segment in one column of segments; an unseen one has 0."""
    return Node("by_segment", data=(column, values))


def segment_value(column: int) -> Node:
    """Read each row's number in a column of segments that holds amounts."""
    return Node("segment_value", data=column)


def or_in_float32(formula: Node, other: Node) -> Node:
    """Return the formula, noting another that loses fewer digits in float32."""
    return replace(formula, in_float32=other)


def class_log_odds(logits: Node) -> Node:
    """Return ``z[k] - logsumexp(the other z)``. Only a formula for float32 may hold this."""
    return _of("class_log_odds", logits)


def rounded(x: Node, rounding: Callable[[np.ndarray], np.ndarray]) -> Node:
    """Drop digits that float32 has not, but that may decide the side of a step. For float32 too."""
    return _of("rounded", x, data=rounding)


def nearest(x: Node, unit: float) -> Node:
    """Return the nearest multiple of a power of two. onnxruntime has no ``Round`` for WebGPU."""
    return _of("floor", x * (1 / unit) + 0.5) * unit


def entry(table: Node, position: Node) -> Node:
    """Look up whole numbers in a constant vector."""
    return _of("entry", table, position)


def log_odds(p: Node, floor: float, smoothing: float = 0.0) -> Node:
    """Return ``log((p + e) / (1 - p + e))``, with p clipped to ``[floor, 1 - 2**-52]``."""
    p = clip(p, floor, 1 - 2.0**-52)
    return log(p + smoothing) - log(1 - p + smoothing)  # a quotient would be bounded loosely


def in_order(root: Node) -> list[Node]:
    """Return every node once, after those that it takes."""
    done: dict[Node, None] = {}
    waiting = [root]
    while waiting:
        missing = [node for node in waiting[-1].inputs if node not in done]
        if missing:
            waiting.extend(reversed(missing))
        else:
            done[waiting.pop()] = None
    return list(done)


def rewritten(root: Node, change: Callable[[Node], Node]) -> Node:
    """Return the formula with each node changed, after those that it takes."""
    changed: dict[Node, Node] = {}
    for node in in_order(root):
        inputs = tuple(changed[each] for each in node.inputs)
        other = node.in_float32 and rewritten(node.in_float32, change)
        changed[node] = change(replace(node, inputs=inputs, in_float32=other) if inputs else node)
    return changed[root]


def by_class(describers: Sequence[Callable[[Node], Node]], x: Node) -> Node:
    """Apply a one-column description to each class: as one formula, if only numbers differ."""
    formulas = [in_order(describe(SCORES)) for describe in describers]

    def form(nodes: list[Node]) -> list[Any]:
        place = {node: at for at, node in enumerate(nodes)}
        return [(node.name, [place[taken] for taken in node.inputs]) for node in nodes]

    if any(form(nodes) != form(formulas[0]) for nodes in formulas[1:]):
        columns = (describe(_of("column", x, data=k)) for k, describe in enumerate(describers))
        return _of("join_columns", *columns)
    merged = {SCORES: x}
    for nodes in zip(*formulas, strict=True):
        first, data = nodes[0], [node.data for node in nodes]
        if first is not SCORES:
            joined: Any = np.array(data) if first.name == "constant" else None
            joined = [knots for (knots,) in data] if first.name == "curve" else joined
            merged[first] = Node(first.name, tuple(merged[n] for n in first.inputs), joined)
    return merged[formulas[0][-1]]
