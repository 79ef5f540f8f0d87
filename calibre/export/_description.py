"""A fitted calibrator's formula, with what every export must know about its inputs."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .. import _operations as op
from .._crossfit.contract import is_built_in
from .._inputs.columns import Range
from .._inputs.options import check_flag, check_option
from .._utils.messages import warn
from ..calibrators._applying import UNBOUNDED, unclamped
from ._curves import are_steps
from ._float32 import in_float32

Output: TypeAlias = Literal["probability", "logit"]
Precision: TypeAlias = Literal["float32", "float64"]


class Description(NamedTuple):
    name: str
    formula: op.Node
    n_classes: int  # 0 for a calibrator of one column
    segments: list[list[Any]]  # the labels in each column of segments
    segment_names: list[str | None]
    bin_edges: list[tuple[float, ...] | None]  # None for a column that was not cut into bins
    gives_class_logits: bool  # whether adding a constant to a row of the result changes nothing
    bounds: Range  # which each export applies to the formula's result, in its own output type
    precision: Precision = "float64"  # the widest type that the formula may be computed in

    def at(self, precision: Precision) -> "Description":
        """Return the description with its formula rewritten for a precision."""
        if check_option("precision", precision, ("float32", "float64")) == self.precision:
            return self
        return self._replace(formula=in_float32(self.formula), precision=precision)

    @property
    def has_amounts(self) -> bool:
        """Whether a column of segments holds numbers that are cut into bins."""
        return any(edges is not None for edges in self.bin_edges)

    @property
    def needs_float64(self) -> bool:
        """Whether float32 scores must be widened. Temperature scaling is accurate without that."""
        names = {node.name for node in op.in_order(self.formula)}
        only_scales = names <= {"scores", "constant", "divide", "softmax"}
        return self.precision == "float64" and not only_scales


def _in_percent(formula: op.Node) -> op.Node:
    """Return the formula for scores from 0 to 100, and warn if it has steps."""
    curves = (curve for node in op.in_order(formula) if node.name == "curve" for curve in node.data)
    if any((are_steps(x) & (y[1:] != y[:-1])).any() for x, y in curves):
        warn(
            "This model has steps at the fit's scores, and dividing by 100 rounds, so a score "
            "exactly on a step may get the value beside it. To avoid that, fit on "
            "scores from 0 to 1, or with a smooth method such as spline."
        )
    return op.rewritten(formula, lambda node: node / 100.0 if node.name == "scores" else node)


def described(calibrator: Any, output: str, percent: bool = False) -> Description:
    """Return the description of a fitted calibrator's probabilities, or of their logits."""
    check_option("output", output, ("probability", "logit"))
    name = type(calibrator).__name__
    if not is_built_in(calibrator):
        hint = " Export its calibrator_." if hasattr(calibrator, "calibrator_") else ""
        if hasattr(calibrator, "steps"):
            hint = " To put a PriorShift behind one, pass that as its calibrator."
        raise ValueError(f"Only the built-in calibrators can be exported, found {name}.{hint}")
    model, bounds = unclamped(calibrator._fitted_model())
    formula = model._describe(op.SCORES)
    if output == "logit" and bounds != UNBOUNDED:
        from scipy.special import logit

        bounds = tuple(logit(np.clip(bounds, 0, 1)).tolist())
    n_classes = calibrator.n_features_in_ if calibrator.n_features_in_ > 1 else 0
    gives_class_logits = output == "logit" and n_classes > 0 and formula.name != "sigmoid"
    if output == "logit" and formula.name in ("sigmoid", "softmax"):
        formula = formula.inputs[0]
    elif output == "logit":
        formula = op.log(formula) if n_classes else op.log(formula) - op.log(1 - formula)
    if check_flag("percent", percent):
        formula = _in_percent(formula)
    labels, names, edges = (
        getattr(calibrator, field, []) for field in ("segments_", "segment_names_", "bin_edges_")
    )
    return Description(name, formula, n_classes, labels, names, edges, gives_class_logits, bounds)
