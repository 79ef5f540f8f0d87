"""A formula as an ONNX model."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import __version__
from .._operations import Node, clip, in_order
from ..backends._api import Floats
from ..calibrators._applying import UNBOUNDED, rounded_inwards
from ._curves import most_knots, piece_tables
from ._description import Description

_MAX_BRANCHES = 16  # of the search in a curve; bisection would take more nodes, and each costs time
_ELEMENTWISE = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "log": "Log",
    "exp": "Exp",
    "floor": "Floor",
    "matrix_product": "MatMul",
}


class _Graph:
    """Collects ONNX nodes. Their names have a prefix, so that it can join another model."""

    def __init__(self, description: Description, opset: int, dtype: str) -> None:
        self.description = description
        self.opset = opset
        self.dtype = dtype  # of the arithmetic
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # Engines without doubles often lack 64-bit integers too.
        self.index = np.dtype(np.int32 if description.precision == "float32" else np.int64)

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"calibre/constant_{len(self.constants)}"
        with np.errstate(over="ignore", under="ignore"):
            array = np.asarray(values, dtype or self.dtype)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, self.index)

    def last_axis(self) -> str:
        return self.constant([-1], np.int64)

    def cast(self, x: str, dtype: Any) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"calibre/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def search(self, starts: list[Floats], parts: list[str], n_branches: int) -> str:
        """Return the index of the linear piece that holds x, by an ``n_branches``-ary search.

        ``parts`` is x and ``starts`` the pieces' left ends: each one float, or a (high, low) pair.
        """
        n_curves, stride = starts[0].shape
        x = [self.add("Unsqueeze", part, self.last_axis()) for part in parts]
        at = self.integers(np.arange(n_curves)) if n_curves > 1 else ""
        while (stride := stride // n_branches) >= 1:
            # Each row of a level holds the knots that divide one interval of the level above.
            levels = (table.ravel()[::stride].reshape(-1, n_branches)[:, 1:] for table in starts)
            knots = [
                self.add("Gather", self.constant(level), at) if at else self.constant(level[0])
                for level in levels
            ]
            sides = knots[0], x[0]
            if len(parts) == 2:
                sides = self.add("Sub", *sides), self.add("Sub", x[1], knots[1])
            passed = self.cast(self.add("LessOrEqual", *sides), self.index)
            n = self.add("ReduceSum", passed, self.last_axis(), keepdims=0)
            at = self.add("Add", self.add("Mul", at, self.integers(n_branches)), n) if at else n
        return at

    def curve(self, node: Node, x: str, *low: str) -> str:
        n_levels = math.ceil(math.log(most_knots(node), _MAX_BRANCHES))
        n_branches = int(most_knots(node) ** (1 / n_levels)) + 1
        tables = piece_tables(node, n_branches**n_levels, self.description.precision)
        largest = np.finfo(self.dtype).max
        x = self.add("Clip", x, self.constant(-largest), self.constant(largest))
        at = self.search([tables[0], *tables[4:]], [x, *low], n_branches)
        start, width, base, rise, *start_low = (
            self.add("Gather", self.constant(table.reshape(-1)), at) for table in tables
        )
        gap = self.add("Sub", x, start)
        if low:
            gap = self.add("Add", gap, self.add("Sub", *low, *start_low))
        share = self.add("Clip", self.add("Div", gap, width), self.constant(0), self.constant(1))
        return self.add("Add", base, self.add("Mul", share, rise))

    def segment_column(self, column: int, dtype: Any) -> str:
        if len(self.description.segments) == 1:
            return self.cast("segments", dtype)
        return self.cast(self.add("Gather", "segments", self.integers(column), axis=1), dtype)

    def translate(self, node: Node, *inputs: str) -> str:
        """Add the ONNX nodes for one operation, and return the name of its result."""
        match node.name:
            case "constant":
                return self.constant(node.data)
            case "clip":  # Clip takes only scalar limits, and need not keep NaN
                x, low, high = inputs
                x = self.add("Where", self.add("Less", x, low), low, x)
                return self.add("Where", self.add("Greater", x, high), high, x)
            case "sigmoid":  # runtimes only approximate Sigmoid
                odds, one = self.add("Exp", self.add("Neg", *inputs)), self.constant(1)
                return self.add("Div", one, self.add("Add", one, odds))
            case "softmax":
                return self.add("Softmax", *inputs, axis=-1)
            case "row_sum":
                return self.add("ReduceSum", *inputs, self.last_axis())
            case "row_max" if self.opset >= 18:
                return self.add("ReduceMax", *inputs, self.last_axis())
            case "row_max":
                return self.add("ReduceMax", *inputs, axes=[-1])
            case "if_less" if node.inputs[0].name == "constant":
                a, b, then, otherwise = inputs
                return self.add("Where", self.add("GreaterOrEqual", a, b), otherwise, then)
            case "if_less":
                return self.add("Where", self.add("Less", *inputs[:2]), *inputs[2:])
            case "curve":
                return self.curve(node, *inputs)
            case "entry":
                is_valid = self.add("GreaterOrEqual", inputs[1], zero := self.constant(0))
                position = self.add("Where", is_valid, inputs[1], zero)
                return self.add("Gather", inputs[0], self.cast(position, self.index))
            case "by_segment":  # an unseen segment reads a 0 at the end of the table
                column, values = node.data
                at, end = self.segment_column(column, self.index), self.integers(values.size)
                limits = self.add("Greater", at, self.integers(-1)), self.add("Less", at, end)
                at = self.add("Where", self.add("And", *limits), at, end)
                return self.add("Gather", self.constant(np.append(values, 0.0)), at)
            case "segment_value":
                return self.segment_column(node.data, self.dtype)
            case "column":
                return self.add("Gather", *inputs, self.integers([node.data]), axis=-1)
            case "join_columns":
                return self.add("Concat", *inputs, axis=-1)
        return self.add(_ELEMENTWISE[node.name], *inputs)


def onnx_model(description: Description, dtype: str, opset: int) -> onnx.ModelProto:
    """Return a checked model whose input and output have the type ``dtype``."""
    if dtype == "float64" and description.precision == "float32":
        raise ValueError("With precision='float32', the dtype must be float32 too; found float64.")
    graph = _Graph(description, opset, "float64" if description.needs_float64 else dtype)
    scores = "scores" if graph.dtype == dtype else graph.cast("scores", graph.dtype)
    formula = description.formula
    if description.bounds != UNBOUNDED:
        formula = clip(formula, *rounded_inwards(description.bounds, dtype))
    names: dict[Node, str] = {}
    for node in in_order(formula):
        operands = (names[operand] for operand in node.inputs)
        names[node] = scores if node.name == "scores" else graph.translate(node, *operands)
    graph.cast(names[formula], dtype)
    graph.nodes[-1].output[0] = "calibrated"

    def declared(name: str, dtype: str, n_columns: int) -> Any:
        shape: list[str | int] = ["batch", n_columns] if n_columns > 1 else ["batch"]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    inputs = [declared("scores", dtype, description.n_classes)]
    if count := len(description.segments):
        inputs.append(declared("segments", dtype if description.has_amounts else "int64", count))
    outputs = [declared("calibrated", dtype, description.n_classes)]
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, description.name, inputs, outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="calibre-xp",
        producer_version=__version__,
    )
    onnx.checker.check_model(model, full_check=True)
    return model
