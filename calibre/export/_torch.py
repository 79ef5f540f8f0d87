"""A formula as a torch module, or folded into the layer that gives its logits."""

import copy
import gc
import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter

from .._operations import Node, in_order
from ..calibrators._applying import UNBOUNDED, rounded_inwards
from ..persistence._upgrade import upgraded_state
from ._curves import most_knots, piece_tables
from ._description import Description


def _log(x: Tensor) -> Tensor:
    is_zero = x == 0  # kept out of the logarithm, whose gradient there would be NaN
    return torch.log(x.masked_fill(is_zero, 1.0)).masked_fill(is_zero, -math.inf)


def _curve(pieces: Tensor, x: Tensor, low: Tensor | None = None) -> Tensor:
    """Evaluate ``piece_tables``. The bisection is plain indexing, which every exporter takes."""
    n_curves, size = pieces.shape[1:]
    start, width, base, rise, *start_low = pieces.transpose(1, 2).unbind()
    rows = x.reshape(-1, n_curves)

    def past(look_up: Callable[[Tensor], Tensor]) -> Tensor:
        """Return ``x - start``. For an infinite x and the padding it is NaN, so not ``>= 0``."""
        gap = rows - look_up(start)
        return gap if low is None else gap + (low.reshape(-1, n_curves) - look_up(start_low[0]))

    step = int(size) // 2
    at = (past(itemgetter(step)) >= 0) * step
    while step := step // 2:
        at = at + (past(partial(torch.gather, dim=0, index=at + step)) >= 0) * step
    look_up = partial(torch.gather, dim=0, index=at)
    share = torch.clamp(past(look_up) / look_up(width), 0.0, 1.0)
    return (look_up(base) + share * look_up(rise)).reshape(x.shape)


def _matrix_product(x: Tensor, matrix: Tensor) -> Tensor:
    if x.dtype == torch.float64 or x.is_meta:
        return x @ matrix
    with torch.autocast(x.device.type, enabled=False):
        return x @ matrix


def _are_equal(a: Tensor, b: Tensor) -> bool:
    if a.is_meta or b.is_meta or a.dtype != b.dtype:
        return False
    return torch.equal(a.cpu().nan_to_num(), b.cpu().nan_to_num())


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "clip": lambda x, low, high: torch.where(x < low, low, torch.where(x > high, high, x)),
    "log": _log,
    "exp": torch.exp,
    "sigmoid": torch.sigmoid,
    "row_sum": lambda x: x.sum(-1, keepdim=True),
    "row_max": lambda x: x.amax(-1, keepdim=True),
    "matrix_product": _matrix_product,
    "floor": torch.floor,
    "entry": lambda table, position: table[position.nan_to_num().to(torch.int64)],
    "if_less": lambda a, b, then, otherwise: torch.where(a < b, then, otherwise),
    "join_columns": lambda *columns: torch.cat(columns, -1),
}
_BOUNDS_ROW = {torch.float64: 0, torch.float32: 1, torch.float16: 2, torch.bfloat16: 3}
"""The buffer ``bounds`` has a floor and a cap for each type of result."""


class Calibration(torch.nn.Module):
    """The module that :func:`calibre.to_torch` returns, which runs a formula step by step.

    Users' pickles hold its attributes. Their checkpoints hold its buffers, each of which is named
    by its operation and the number of its step. So a released model's ``_describe`` must keep its
    nodes and their order, and this class shares no translator with the ONNX export.
    """

    __module__ = "calibre.export"  # the path that pickles name

    def __init__(self, description: Description, class_axis: int) -> None:
        super().__init__()
        self.name = description.name
        self.n_classes = description.n_classes
        self.class_axis = class_axis
        self.n_segment_columns = len(description.segments)
        self.gives_class_logits = description.gives_class_logits
        self._set_steps(description)

    def _set_steps(self, description: Description) -> None:
        self.in_float32 = description.precision == "float32"
        # Kept for a move to a device without float64, until other numbers are loaded.
        self.description = None if self.in_float32 else description
        self.needs_float64 = description.needs_float64
        self._buffers.clear()
        # Each step is an operation, the numbers of its input steps, and the column that it reads.
        self.steps: list[tuple[str, tuple[int, ...], int]] = []
        numbers = {node: at for at, node in enumerate(in_order(description.formula))}
        for node, at in numbers.items():
            column, values = 0, node.data
            if node.name == "curve":
                size = 1 << (most_knots(node) - 1).bit_length()
                values = piece_tables(node, size, description.precision)
            elif node.name == "by_segment":  # the last entry is for unseen segments
                column, values = node.data[0], np.append(node.data[1], 0.0)
            elif node.name in ("column", "segment_value"):
                column, values = node.data, None
            if values is not None:
                with np.errstate(over="ignore", under="ignore"):
                    buffer = torch.from_numpy(values.astype(description.precision))
                self.register_buffer(f"{node.name}_{at}", buffer)
            self.steps.append((node.name, tuple(numbers[n] for n in node.inputs), column))
        if description.bounds != UNBOUNDED:
            widest = rounded_inwards(description.bounds, description.precision)
            table = np.array([rounded_inwards(widest, dtype) for dtype in _BOUNDS_ROW])
            self.register_buffer("bounds", torch.from_numpy(table.astype(description.precision)))
        # Each value is freed after its last use, or a large batch would hold them all.
        last_use = {operand: node for node in numbers for operand in node.inputs}
        self.spent = [
            tuple(numbers[n] for n in set(node.inputs) if last_use[n] is node) for node in numbers
        ]

    def forward(self, scores: Tensor, segments: Tensor | None = None) -> Tensor:
        scores = getattr(scores, "logits", scores)  # of a Hugging Face model's output
        if (segments is None) != (self.n_segment_columns == 0):
            raise ValueError(f"segments must be given if and only if this {self.name} has them.")
        checks_shape = self.n_classes and not torch.jit.is_tracing()
        if checks_shape and scores.shape[self.class_axis] != self.n_classes:
            raise ValueError(
                f"scores must have {self.n_classes} classes on axis {self.class_axis}, found shape "
                f"{tuple(scores.shape)}."
            )
        # The steps take the classes last, but temperature scaling can give its softmax any axis.
        is_general = self.needs_float64 or self.in_float32
        moves = self.n_classes > 0 and is_general and self.class_axis != -1
        x = scores.movedim(self.class_axis, -1) if moves else scores
        widens = self.needs_float64 or (x.dtype == torch.float64 and not self.in_float32)
        x = x.to(torch.float64 if widens else torch.float32)
        values: dict[int, Tensor] = {}
        for at, (name, inputs, column) in enumerate(self.steps):
            args = [values[step] for step in inputs]
            if name == "scores":
                values[at] = x
            elif name == "constant":
                constant = getattr(self, f"constant_{at}").to(x.dtype)
                # The ONNX exporter takes a scalar under 1e-8 for zero, and drops its addition.
                values[at] = constant[None] if x.ndim and not constant.ndim else constant
            elif name == "softmax":
                values[at] = torch.softmax(args[0], -1 if moves else self.class_axis)
            elif name == "curve":
                values[at] = _curve(getattr(self, f"curve_{at}"), *args)
            elif name == "if_less" and self.steps[inputs[0]][0] == "constant":
                values[at] = torch.where(args[0] >= args[1], args[3], args[2])
            elif name == "column":
                values[at] = args[0][..., column : column + 1]
            elif name in ("by_segment", "segment_value") and segments is not None:
                segment = segments[..., column] if self.n_segment_columns > 1 else segments
                if name == "segment_value":
                    values[at] = segment.to(x.dtype)
                else:
                    table = getattr(self, f"by_segment_{at}")
                    unseen = table.shape[0] - 1
                    index = segment.to(torch.int64)
                    values[at] = table[index.masked_fill((index < 0) | (index > unseen), unseen)]
            else:
                values[at] = _OPERATIONS[name](*args)
            for step in self.spent[at]:
                del values[step]
        result = values[len(self.steps) - 1]
        result = result.movedim(-1, self.class_axis) if moves else result
        if (bounds := self._buffers.get("bounds")) is not None:
            result = _OPERATIONS["clip"](result, *bounds[_BOUNDS_ROW.get(scores.dtype, 0)].unbind())
        if not scores.is_floating_point():
            return result
        if self.gives_class_logits and scores.element_size() < 4:
            # Half precision has so few digits that large logits would tie.
            result = result - result.amax(self.class_axis, keepdim=True).detach()
        return result.to(scores.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move to a device, but no change of dtype, under which knots would collide."""

        def keeping_dtype(buffer: Tensor) -> Tensor:
            converted = fn(buffer)
            return converted if converted.dtype == buffer.dtype else buffer.to(converted.device)

        try:
            keeping_dtype(torch.zeros(0, dtype=torch.float64))
        except TypeError:  # the device has no float64
            if self.description is not None:
                self._set_steps(self.description.at("float32"))
            elif not self.in_float32:
                raise TypeError(
                    "This device has no float64, and a module that was loaded cannot be converted. "
                    "Make it with to_torch(calibrator, precision='float32')."
                ) from None
        return super()._apply(keeping_dtype, recurse)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        dtype = torch.float32 if self.in_float32 else torch.float64
        if "bounds" in self._buffers:  # a checkpoint that has none leaves them as they are
            state.setdefault(f"{prefix}bounds", self.bounds)
        for key in (key for key in state if key.startswith(prefix)):
            name, saved = key.removeprefix(prefix), state[key]
            if (buffer := self._buffers.get(name)) is not None:
                if not _are_equal(saved, buffer):
                    self.description = None
                if name.startswith(("curve", "by_segment")):  # another fit has other sizes
                    self.register_buffer(name, buffer.new_empty(saved.shape))
            elif {saved.dtype, dtype} == {torch.float32, torch.float64}:
                raise ValueError(
                    f"{key} was saved at the precision {saved.dtype}, and this module has {dtype}. "
                    "Give to_torch that precision, and load before a move to a device without it."
                )
        super()._load_from_state_dict(state, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the description, whose classes are private."""
        return super().__getstate__() | {"description": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_state(self, state))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Keep the description, which a pickle drops."""
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        copied.description = self.description
        return copied

    def extra_repr(self) -> str:
        return self.name


# Folding a formula that is linear in the logits into a layer

_VALUES_AT_ONCE = 1 << 22


def _is_linear(node: Node) -> bool:
    if node.name in ("multiply", "divide", "matrix_product"):
        return node.inputs[1].name == "constant"
    return node.name in ("scores", "constant", "add", "subtract", "row_sum")


def _is_tied(linear: Linear) -> bool:
    """Search all live modules for the layer's weight, since a tensor does not list its owners."""
    others = (m for m in gc.get_objects() if issubclass(type(m), Module) and m is not linear)
    return any(p is linear.weight for m in others for p in vars(m).get("_parameters", {}).values())


def _check_foldable(linear: Linear, description: Description) -> None:
    is_linear = isinstance(linear, Linear) and type(linear).forward is Linear.forward
    if not is_linear or not isinstance(linear.weight, Parameter):
        raise TypeError(
            f"linear must be a plain torch.nn.Linear, found {type(linear).__name__}. Pass the "
            "model's last layer, with any adapter, pruning or parametrization merged, and before "
            "it is quantised."
        )
    if description.bounds != UNBOUNDED:
        raise ValueError("No linear layer can hold y_min or y_max. Use to_torch.")
    if not all(map(_is_linear, in_order(description.formula))):
        raise ValueError(
            f"This {description.name} is not linear in the logits, so no layer can hold it. Fit "
            "one that is, with input='logit': TemperatureScaler or PlattCalibrator with "
            "smoothing=0, or VectorScaler or MatrixScaler with linear=True. Or use to_torch."
        )
    if linear.out_features != (description.n_classes or 1):
        hint = "" if description.n_classes else " For a softmax of two, fit a scaler to both."
        raise ValueError(
            f"linear must have the {description.n_classes or 1} output(s) that this "
            f"{description.name} was fitted to, found {linear.out_features}.{hint}"
        )
    if _is_tied(linear):
        raise ValueError(
            "linear must have a weight of its own, found one that is tied to another layer's, so "
            "tying them again would undo the fold. Use to_torch, or untie the model first: "
            "model.config.tie_word_embeddings = False; model.load_state_dict({name: value.clone() "
            "for name, value in model.state_dict().items()}, assign=True)."
        )


def folded(linear: Linear, description: Description) -> Linear:
    """With new logits ``f(z) = A z + c``, turn the layer ``W x + b`` into ``A W x + f(b)``."""
    _check_foldable(linear, description)
    logits = Calibration(description, class_axis=-1)
    zeros = torch.zeros(linear.out_features, dtype=torch.float64)
    offset = logits(zeros)
    if linear.bias is None and offset.any():
        raise ValueError(
            f"linear must have a bias to hold this {description.name}, found none, and a model "
            "that is rebuilt, as by from_pretrained, would drop a new one. Use to_torch, fold a "
            "TemperatureScaler, or build the model with a bias in this layer."
        )

    weight = torch.empty_like(linear.weight, memory_format=torch.contiguous_format)
    count = max(1, _VALUES_AT_ONCE // linear.out_features)
    for old, new in zip(linear.weight.detach().T.split(count), weight.T.split(count), strict=True):
        new.copy_((logits(old.cpu().double()) - offset).to(new.dtype))

    # On the meta device it takes no memory, and no random numbers from the user's generator.
    layer = Linear(linear.in_features, linear.out_features, bias=False, device="meta")
    layer.weight = Parameter(weight, linear.weight.requires_grad)
    if linear.bias is not None:
        bias = logits(linear.bias.detach().cpu().double()).to(linear.bias.dtype)
        layer.bias = Parameter(bias.to(weight.device), linear.bias.requires_grad)
    return layer.train(linear.training)
