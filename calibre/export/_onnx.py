"""A description as an ONNX model."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .. import __version__
from .._operations import Node, in_order
from ..backends._api import Floats
from ._description import Description, most_knots, pieces_of

_FAN = 16
"""A search compares with up to this many knots at a time, as each node has a cost of its own."""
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
    """Collects nodes. Every name has a prefix, so that it can be joined to another model."""

    def __init__(self, description: Description, opset: int, working: Any) -> None:
        self.description, self.opset, self.working = description, opset, working
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # Engines without doubles often lack 64-bit integers too.
        self.index = np.dtype(np.int32 if description.precision == "float32" else np.int64)

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"calibre/constant_{len(self.constants)}"
        with np.errstate(over="ignore", under="ignore"):
            array = np.asarray(values, dtype or self.working)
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

    def clip(self, x: str, low: str, high: str) -> str:
        x = self.add("Where", self.add("Less", x, low), low, x)  # which keeps NaN
        return self.add("Where", self.add("Greater", x, high), high, x)

    def piece(self, starts: list[Floats], parts: list[str], fan: int) -> str:
        """Return the flat position of the last start that is not above a value, or else the first.

        The value and the starts are each one number, or each the sum of two.
        """
        n_curves, stride = starts[0].shape
        beside = [self.add("Unsqueeze", part, self.last_axis()) for part in parts]
        at = self.integers(np.arange(n_curves)) if n_curves > 1 else None
        while (stride := stride // fan) >= 1:
            # Each row of a level holds the knots that divide one stretch of the level above.
            levels = (table.reshape(-1)[::stride].reshape(-1, fan)[:, 1:] for table in starts)
            knots = [
                self.add("Gather", self.constant(level), at) if at else self.constant(level[0])
                for level in levels
            ]
            sides = knots[0], beside[0]
            if len(parts) == 2:
                sides = self.add("Sub", *sides), self.add("Sub", beside[1], knots[1])
            passed = self.cast(self.add("LessOrEqual", *sides), self.index)
            rank = self.add("ReduceSum", passed, self.last_axis(), keepdims=0)
            at = self.add("Add", self.add("Mul", at, self.integers(fan)), rank) if at else rank
        assert at is not None
        return at

    def curve(self, node: Node, x: str, *low: str) -> str:
        n_levels = math.ceil(math.log(most_knots(node), _FAN))
        fan = int(most_knots(node) ** (1 / n_levels)) + 1
        tables = pieces_of(node, fan**n_levels, self.description.precision)
        largest = np.finfo(self.working).max
        x = self.add("Clip", x, self.constant(-largest), self.constant(largest))
        starts, _, _, _, *starts_low = tables
        at = self.piece([starts, *starts_low], [x, *low], fan)
        start, width, base, rise, *start_low = (
            self.add("Gather", self.constant(table.reshape(-1)), at) for table in tables
        )
        gap = self.add("Sub", x, start)
        if low:
            gap = self.add("Add", gap, self.add("Sub", *low, *start_low))
        share = self.add("Clip", self.add("Div", gap, width), self.constant(0), self.constant(1))
        return self.add("Add", base, self.add("Mul", share, rise))

    def segment(self, column: int, dtype: Any) -> str:
        own = "segments"
        if len(self.description.segments) > 1:
            own = self.add("Gather", own, self.integers(column), axis=1)
        return self.cast(own, dtype)

    def by_segment(self, column: int, values: Floats) -> str:
        own = self.segment(column, self.index)
        unseen = self.integers(values.size)
        is_seen = self.add(
            "And", self.add("Greater", own, self.integers(-1)), self.add("Less", own, unseen)
        )
        return self.add(
            "Gather", self.constant(np.append(values, 0.0)), self.add("Where", is_seen, own, unseen)
        )

    def translate(self, node: Node, *taken: str) -> str:
        match node.name:
            case "constant":
                return self.constant(node.data)
            case "clip":
                return self.clip(*taken)
            case "sigmoid":  # runtimes approximate their own
                odds, one = self.add("Exp", self.add("Neg", *taken)), self.constant(1)
                return self.add("Div", one, self.add("Add", one, odds))
            case "softmax":
                return self.add("Softmax", *taken, axis=-1)
            case "row_sum":
                return self.add("ReduceSum", *taken, self.last_axis())
            case "row_max" if self.opset >= 18:
                return self.add("ReduceMax", *taken, self.last_axis())
            case "row_max":
                return self.add("ReduceMax", *taken, axes=[-1])
            case "if_less" if node.inputs[0].name == "constant":
                return self.add("Where", self.add("GreaterOrEqual", *taken[:2]), taken[3], taken[2])
            case "if_less":
                return self.add("Where", self.add("Less", *taken[:2]), *taken[2:])
            case "curve":
                return self.curve(node, *taken)
            case "entry":  # a NaN has no position
                is_valid = self.add("GreaterOrEqual", taken[1], zero := self.constant(0))
                position = self.add("Where", is_valid, taken[1], zero)
                return self.add("Gather", taken[0], self.cast(position, self.index))
            case "by_segment":
                return self.by_segment(*node.data)
            case "segment_value":
                return self.segment(node.data, self.working)
            case "column":
                return self.add("Gather", *taken, self.integers([node.data]), axis=-1)
            case "join_columns":
                return self.add("Concat", *taken, axis=-1)
        return self.add(_ELEMENTWISE[node.name], *taken)


def onnx_model(description: Description, dtype: str, opset: int) -> onnx.ModelProto:
    if dtype == "float64" and description.precision == "float32":
        raise ValueError(
            "With the precision float32, the dtype must be float32 too; found float64."
        )
    widens = dtype == "float32" and description.needs_float64
    graph = _Graph(description, opset, np.float64 if widens else np.dtype(dtype))
    outer = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    scores = graph.cast("scores", np.float64) if widens else "scores"
    names: dict[Node, str] = {}
    for node in in_order(description.formula):
        taken = (names[each] for each in node.inputs)
        names[node] = scores if node.name == "scores" else graph.translate(node, *taken)
    last = helper.make_node(
        "Cast", [names[description.formula]], ["calibrated"], "calibre/result", to=outer
    )

    shape: list[str | int] = (
        ["batch", description.n_classes] if description.n_classes else ["batch"]
    )
    inputs = [helper.make_tensor_value_info("scores", outer, shape)]
    if count := len(description.segments):
        columns: list[str | int] = ["batch", count] if count > 1 else ["batch"]
        kind = outer if description.has_amounts else TensorProto.INT64
        inputs.append(helper.make_tensor_value_info("segments", kind, columns))
    outputs = [helper.make_tensor_value_info("calibrated", outer, shape)]
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph([*graph.nodes, last], description.name, inputs, outputs, graph.constants),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="calibre-xp",
        producer_version=__version__,
    )
    onnx.checker.check_model(model, full_check=True)
    return model
