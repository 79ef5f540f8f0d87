"""What every target needs to know of a fitted calibrator."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .. import _operations as op
from .._crossfit.contract import is_built_in
from .._data.options import check_option
from .._operations import Node
from ..backends._api import Floats

Output: TypeAlias = Literal["probability", "logit"]


class Description(NamedTuple):
    name: str
    formula: Node
    n_classes: int
    """The number of columns of a matrix, or else 0."""
    segments: list[list[Any]]
    """The labels in each column of segments."""
    segment_names: list[str | None]
    bin_edges: list[tuple[float, ...] | None]
    """For each of those columns that holds amounts."""

    @property
    def has_amounts(self) -> bool:
        return any(edges is not None for edges in self.bin_edges)

    @property
    def needs_float64(self) -> bool:
        """Whether it does more than scale logits, which float32 does well enough."""
        names = {node.name for node in op.in_order(self.formula)}
        return not names <= {"scores", "constant", "divide", "softmax"}


def _logits(formula: Node, rows_sum_to_one: bool) -> Node:
    if formula.name in ("sigmoid", "softmax"):
        return formula.inputs[0]
    return op.log(formula) if rows_sum_to_one else op.log(formula) - op.log(1 - formula)


def described(calibrator: Any, output: str) -> Description:
    check_option("output", output, ("probability", "logit"))
    name = type(calibrator).__name__
    if not is_built_in(calibrator):
        hint = " Export its calibrator_." if hasattr(calibrator, "calibrator_") else ""
        if hasattr(calibrator, "steps"):
            hint = " To put a PriorShift behind one, pass that as its calibrator."
        raise ValueError(f"Only the built-in calibrators can be exported, found {name}.{hint}")
    formula = calibrator._fitted_model()._describe(op.SCORES)
    n_classes = calibrator.n_features_in_ if calibrator.n_features_in_ > 1 else 0
    if output == "logit":
        formula = _logits(formula, n_classes > 0)
    about = (
        getattr(calibrator, each, []) for each in ("segments_", "segment_names_", "bin_edges_")
    )
    return Description(name, formula, n_classes, *about)


class Pieces(NamedTuple):
    """Curves as tables of (curves, size), padded to a power of the search's fan.

    Piece i starts at ``start[i]``, and its value at x is ``base + clip((x - start) / width, 0, 1) *
    rise``. The first piece serves below the first knot too.
    """

    start: Floats
    width: Floats
    base: Floats
    rise: Floats


def pieces_of(curves: list[tuple[Floats, Floats]], fan: int) -> Pieces:
    size = fan
    while size < max(x.size for x, _ in curves):
        size *= fan
    tables = np.zeros((4, len(curves), size))
    tables[0], tables[1] = np.inf, 1.0
    for number, (x, y) in enumerate(curves):
        start, width, base, rise = tables[:, number, : x.size]
        start[:], base[:] = x, y
        # No float lies inside a step, and its slope would be the gradient at a training score.
        slopes = np.flatnonzero(np.nextafter(x[:-1], np.inf) < x[1:])
        width[slopes], rise[slopes] = np.diff(x)[slopes], np.diff(y)[slopes]
    return Pieces(*tables)
