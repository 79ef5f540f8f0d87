"""A description as an ONNX model."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .. import __version__
from .._operations import Node, in_order
from ..backends._api import Floats
from ._description import Description, pieces_of

_FAN = 16
"""A search compares with this many knots at a time, as each node has a cost of its own."""
_ELEMENTWISE = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "log": "Log",
    "exp": "Exp",
    "matrix_product": "MatMul",
}


class _Graph:
    """Collects nodes. Every name has a prefix, so that it can be joined to another model."""

    def __init__(self, description: Description, opset: int, working: Any) -> None:
        self.description, self.opset, self.working = description, opset, working
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"calibre/constant_{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(np.asarray(values, dtype or self.working), name)
        )
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"calibre/{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def clip(self, x: str, low: str, high: str) -> str:
        x = self.add("Where", self.add("Less", x, low), low, x)  # which keeps NaN
        return self.add("Where", self.add("Greater", x, high), high, x)

    def curve(self, x: str, curves: list[tuple[Floats, Floats]]) -> str:
        pieces, last = pieces_of(curves, _FAN), self.integers([-1])
        largest = np.finfo(np.float64).max
        x = self.add("Clip", x, self.constant(-largest), self.constant(largest))
        beside, stride, at = self.add("Unsqueeze", x, last), pieces.start.shape[1], None
        if len(curves) > 1:
            at = self.integers(np.arange(len(curves)))
        while (stride := stride // _FAN) >= 1:
            # Each row of a level holds the knots that divide one stretch of the level above.
            level = pieces.start.reshape(-1)[::stride].reshape(-1, _FAN)[:, 1:]
            knots = (
                self.constant(level[0])
                if at is None
                else self.add("Gather", self.constant(level), at)
            )
            passed = self.add("Cast", self.add("LessOrEqual", knots, beside), to=TensorProto.INT64)
            rank = self.add("ReduceSum", passed, last, keepdims=0)
            at = (
                rank
                if at is None
                else self.add("Add", self.add("Mul", at, self.integers(_FAN)), rank)
            )
        assert at is not None
        start, width, base, rise = (
            self.add("Gather", self.constant(t.reshape(-1)), at) for t in pieces
        )
        share = self.add("Div", self.add("Sub", x, start), width)
        share = self.add("Clip", share, self.constant(0), self.constant(1))
        return self.add("Add", base, self.add("Mul", share, rise))

    def segment(self, column: int, kind: int) -> str:
        own = "segments"
        if len(self.description.segments) > 1:
            own = self.add("Gather", own, self.integers(column), axis=1)
        return self.add("Cast", own, to=kind) if self.description.has_amounts else own

    def by_segment(self, column: int, values: Floats) -> str:
        own = self.segment(column, TensorProto.INT64)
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
                return self.add("ReduceSum", *taken, self.integers([-1]))
            case "row_max" if self.opset >= 18:
                return self.add("ReduceMax", *taken, self.integers([-1]))
            case "row_max":
                return self.add("ReduceMax", *taken, axes=[-1])
            case "if_less":
                return self.add("Where", self.add("Less", *taken[:2]), *taken[2:])
            case "curve":
                return self.curve(taken[0], node.data)
            case "by_segment":
                return self.by_segment(*node.data)
            case "segment_value":
                return self.segment(node.data, TensorProto.DOUBLE)
            case "column":
                return self.add("Gather", *taken, self.integers([node.data]), axis=-1)
            case "join_columns":
                return self.add("Concat", *taken, axis=-1)
        return self.add(_ELEMENTWISE[node.name], *taken)


def onnx_model(description: Description, dtype: str, opset: int) -> onnx.ModelProto:
    widens = dtype == "float32" and description.needs_float64
    graph = _Graph(description, opset, np.float64 if widens else np.dtype(dtype))
    outer = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    scores = graph.add("Cast", "scores", to=TensorProto.DOUBLE) if widens else "scores"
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
