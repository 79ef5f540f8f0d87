"""A description as a torch module."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._operations import in_order
from ._description import Description, pieces_of


def _log(x: Tensor) -> Tensor:
    is_zero = x == 0  # kept out of the logarithm, whose gradient there would be NaN
    return torch.where(is_zero, -math.inf, torch.log(torch.where(is_zero, torch.ones_like(x), x)))


def _curve(x: Tensor, pieces: Tensor) -> Tensor:
    """Bisect by plain indexing, which every exporter can translate."""
    n_curves, size = pieces.shape[1:]
    start, width, base, rise = pieces.reshape(4, -1).unbind()
    # An infinite score would reach the padding. The bound is a tensor, or ONNX makes it float32.
    largest = torch.tensor(1.7e308, dtype=torch.float64, device=x.device)
    x = torch.where(torch.isinf(x), torch.sign(x) * largest, x)
    at = torch.zeros_like(x, dtype=torch.int64)
    if n_curves > 1:
        at = at + size * torch.arange(n_curves, device=x.device)
    step = int(size) // 2
    while step:
        at = torch.where(start[at + step] <= x, at + step, at)
        step //= 2
    return base[at] + torch.clamp((x - start[at]) / width[at], 0.0, 1.0) * rise[at]


def _by_segment(segments: Tensor, values: Tensor) -> Tensor:
    """Look up values, the last of which stands for unseen segments."""
    unseen = values.shape[0] - 1
    return values[torch.where((segments >= 0) & (segments < unseen), segments, unseen)]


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
    "matrix_product": torch.matmul,
    "if_less": lambda a, b, then, otherwise: torch.where(a < b, then, otherwise),
    "join_columns": lambda *columns: torch.cat(columns, -1),
}


class Calibration(torch.nn.Module):
    """What :func:`calibre.to_torch` returns."""

    def __init__(self, description: Description, class_axis: int) -> None:
        super().__init__()
        self.name, self.n_classes = description.name, description.n_classes
        self.class_axis, self.n_segment_columns = class_axis, len(description.segments)
        self.needs_float64 = description.needs_float64
        nodes = in_order(description.formula)
        place = {node: at for at, node in enumerate(nodes)}
        self.steps: list[tuple[str, tuple[int, ...], int]] = []
        """An operation, the steps that it takes, and the column that it reads."""
        for at, node in enumerate(nodes):
            column, values = 0, node.data
            if node.name == "curve":
                values = np.stack(pieces_of(node.data, fan=2))
            elif node.name == "by_segment":
                column, values = node.data[0], np.append(node.data[1], 0.0)
            elif node.name in ("column", "segment_value"):
                column, values = node.data, None
            if values is not None:
                self.register_buffer(f"{node.name}_{at}", torch.tensor(values, dtype=torch.float64))
            self.steps.append((node.name, tuple(place[taken] for taken in node.inputs), column))
        # Each value is let go after its last use, or a large batch would hold them all.
        last_use = {taken: at for at, (_, inputs, _) in enumerate(self.steps) for taken in inputs}
        self.spent = [
            tuple(n for n in set(step[1]) if last_use[n] == at)
            for at, step in enumerate(self.steps)
        ]

    def forward(self, scores: Tensor, segments: Tensor | None = None) -> Tensor:
        if (segments is None) != (self.n_segment_columns == 0):
            raise ValueError(
                f"segments must be given for a segmented calibrator alone; this is {self.name}."
            )
        if (
            self.n_classes
            and not torch.jit.is_tracing()
            and scores.shape[self.class_axis] != self.n_classes
        ):
            raise ValueError(
                f"scores must have {self.n_classes} classes on axis {self.class_axis}, found shape "
                f"{tuple(scores.shape)}."
            )
        # Only operations across the classes need them last, and a lone softmax can name its axis.
        moves = self.n_classes > 0 and self.needs_float64 and self.class_axis != -1
        x = scores.movedim(self.class_axis, -1) if moves else scores
        x = x.to(torch.float64 if self.needs_float64 or x.dtype == torch.float64 else torch.float32)
        values: dict[int, Tensor] = {}
        for at, (name, inputs, column) in enumerate(self.steps):
            taken = [values[step] for step in inputs]
            if name == "scores":
                values[at] = x
            elif name == "constant":
                values[at] = getattr(self, f"constant_{at}").to(x.dtype)
            elif name == "softmax":
                values[at] = torch.softmax(taken[0], -1 if moves else self.class_axis)
            elif name == "curve":
                values[at] = _curve(taken[0], getattr(self, f"curve_{at}"))
            elif name == "column":
                values[at] = taken[0][..., column : column + 1]
            elif name in ("by_segment", "segment_value") and segments is not None:
                own = segments[..., column] if self.n_segment_columns > 1 else segments
                if name == "segment_value":
                    values[at] = own.to(x.dtype)
                else:
                    values[at] = _by_segment(own.to(torch.int64), getattr(self, f"by_segment_{at}"))
            else:
                values[at] = _OPERATIONS[name](*taken)
            for step in self.spent[at]:
                del values[step]
        result = values[len(self.steps) - 1]
        result = result.movedim(-1, self.class_axis) if moves else result
        return result.to(scores.dtype) if scores.is_floating_point() else result

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a move to a device, but no change of dtype, under which knots would collide."""

        def keeping_dtype(buffer: Tensor) -> Tensor:
            converted = fn(buffer)
            return converted if converted.dtype == buffer.dtype else buffer.to(converted.device)

        return super()._apply(keeping_dtype, recurse)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, *rest: Any, **options: Any
    ) -> None:
        for name, buffer in list(self.named_buffers()):  # another fit has another number of knots
            if prefix + name in state and name.startswith(("curve", "by_segment")):
                self.register_buffer(name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *rest, **options)

    def extra_repr(self) -> str:
        return self.name
