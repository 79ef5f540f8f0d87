"""Check new scores against a fit, and apply its model to them on their own device."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _operations as op
from .._crossfit.contract import Model, ignore_index_of, takes_logs
from .._inputs.batch import check_class_axis
from .._inputs.checks import check_rows
from .._inputs.columns import Range, check_column_order, check_query
from .._inputs.other_class import with_other_class, without_other_class
from .._sources.memory import RowSource, opened, source_in_parts
from .._statistics.scores import BRIER, mean_loss
from .._types import Array
from ..backends._api import (
    Backend,
    Softmax,
    as_library_array,
    can_write,
    exact_exp,
    half_precision_view,
    map_pieces,
    map_rows_in_shape,
    sigmoid,
    stored,
    written,
)

if TYPE_CHECKING:
    from ._base import BaseCalibrator

BLOCK_VALUES = 1 << 21
"""The most scores that a wrapper gives its models at once, which keeps temporaries to 16 MB."""


def checked_scores(fitted: "BaseCalibrator", source: RowSource, X: Any) -> tuple[Any, bool]:
    """Return scores that suit the fit, and whether they were one scalar."""
    width = fitted.n_features_in_
    x, extent, scalar = check_query(source, "X", X, matrix=width > 1, are_logs=fitted._takes_logs())
    if width > 1 and x.shape[1] != width:
        raise ValueError(f"X must have {width} columns, as in fit, found {x.shape[1]}.")
    fitted._check_scores(source, x, extent)
    return x, scalar


def apply_model(fitted: "BaseCalibrator", model: Model, X: Any) -> Any:
    """Return the model's values for a scalar, a column or an (n, k) matrix."""
    matrix = fitted.n_features_in_ > 1
    if matrix:
        check_column_order(X, vars(fitted).get("feature_names_in_"))
    if parts := source_in_parts(X):
        # The copy keeps a later fit from changing the lazy result.
        return parts.transform(partial(apply_model, copy.copy(fitted), model), X, matrix)
    formula = getattr(model, "formula", None)
    with opened(X, one_pass=formula is not None or not matrix) as source:
        be = source.backend
        scores = half_precision_view(be, "X", X) if fitted._keeps_halves else X
        x, scalar = checked_scores(fitted, source, scores)
        if formula is not None and not scalar and can_write(be, formula, X):
            return written(be, formula, x, X, x.shape, None)
        values = model.apply(be, x)
        return float(values[0]) if scalar else source.export(values)


def apply_in_shape(fitted: "BaseCalibrator", X: Any, class_axis: int | None, dtype: Any) -> Any:
    """Return the fit's values for scores with any axes, in their shape and in a given dtype."""
    model = fitted._fitted_model()
    if isinstance(model, Clamped):
        model = model._replace(bounds=rounded_inwards(model.bounds, dtype))
    matrix = fitted.n_features_in_ > 1
    if matrix:
        check_column_order(X, vars(fitted).get("feature_names_in_"))
    if parts := source_in_parts(X):
        each_part = partial(apply_in_shape, copy.copy(fitted), class_axis=class_axis, dtype=dtype)
        return parts.transform_in_shape(each_part, X, class_axis, dtype)
    scores = as_library_array("X", X)
    shape = tuple(scores.shape)
    axis = None if class_axis is None else check_class_axis(class_axis, shape)
    if matrix and axis is None and len(shape) != 2:
        raise ValueError(f"X must have shape (n, k), or a class_axis; found {shape}.")
    if not matrix and axis is not None and shape[axis] > 1:
        raise ValueError(
            f"{type(fitted).__name__} takes one score an element, found {shape[axis]} classes on "
            "class_axis. Leave that out, or fit a matrix calibrator."
        )
    formula = getattr(model, "formula", None)
    with opened(scores, one_pass=True) as source:
        be = source.backend
        axis = (1 if axis is None else axis) if matrix else None
        if formula is None or not can_write(be, formula, scores, dtype):
            return map_rows_in_shape(partial(apply_model, fitted, model), scores, axis, dtype)
        x, _ = checked_scores(fitted, source, stored(be, "X", scores, axis))
        return written(be, formula, x, scores, shape, dtype)


def negative_brier(fitted: "BaseCalibrator", predicted: Any, X: Any, y: Any, weights: Any) -> float:
    """Return minus the Brier score of the values that were predicted for ``X``."""
    with opened(X) as source:
        be = source.backend
        rows = check_rows(
            source,
            X,
            y,
            weights,
            matrix=fitted.calibrator_tags().matrix,
            multilabel=fitted._is_multilabel,
            are_logs=takes_logs(fitted),
            ignore_index=ignore_index_of(fitted),
        )
        values = be.compact(be.widen(source.column("X", predicted)))
        if rows.has_other_class:
            values = be.xp.concat([values, 1 - be.xp.sum(values, axis=1, keepdims=True)], axis=1)
        return -mean_loss(BRIER, rows, be.xp.reshape(values, rows.x.shape))


def in_blocks(be: Backend, function: Callable[[Array], Array], x: Array, dtype: Any) -> Array:
    """Return ``function(x)``, shaped like ``x``, computed for one block of rows at a time."""
    xp = be.xp
    n_rows = x.shape[0]
    step = max(1, BLOCK_VALUES // math.prod(x.shape[1:]))
    if n_rows <= step:
        return xp.astype(function(x), dtype, copy=False)
    blocks = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    if not be.writable:
        return xp.concat([xp.astype(function(x[rows, ...]), dtype) for rows in blocks])
    out = xp.empty(x.shape, dtype=dtype, device=be.device)
    for rows in blocks:
        out[rows] = function(x[rows])
    return out


# Models that convert scores to probabilities, for a fit that cannot take them as they are


class AsProbabilities(NamedTuple):
    """The probabilities that scores of one kind stand for. Real values stay as they are."""

    input: str
    matrix: bool = False
    temperature: float = 1.0
    """The scores are first divided by this."""

    def on_piece(self, be: Backend, x: Array) -> Array:
        x = be.widen(x) if self.temperature == 1 else be.widen(x) / self.temperature
        if self.input == "logit":
            return sigmoid(be.xp, x) if x.ndim == 1 else Softmax(logits=True).values(be, x)
        if self.input == "log_probability":
            return be.clamp(exact_exp(be.xp, x), 0.0, 1.0)
        x = x / 100 if self.input == "percent" else x
        return x + 0.0 if self.input == "value" else be.clamp(x, 0.0, 1.0)

    def apply(self, backend: Backend, x: Array) -> Array:
        return map_pieces(backend, self.on_piece, x)

    def _describe(self, x: op.Node) -> op.Node:
        x = x if self.temperature == 1 else x / self.temperature
        if self.input == "logit":
            return op.softmax(x) if self.matrix else op.sigmoid(x)
        if self.input == "log_probability":
            return op.clip(op.exp(x), 0, 1)
        x = x / 100.0 if self.input == "percent" else x
        return x + 0.0 if self.input == "value" else op.clip(x, 0, 1)


class Converted(NamedTuple):
    """A model of probabilities, applied to scores of another kind."""

    conversion: AsProbabilities
    model: Model

    def apply(self, backend: Backend, x: Array) -> Array:
        def piece(be: Backend, x: Array) -> Array:
            return self.model.apply(be, self.conversion.on_piece(be, x))

        if hasattr(self.model, "formula"):  # cheap to call often, so no copy of all x is needed
            return map_pieces(backend, piece, x)
        return self.model.apply(backend, self.conversion.apply(backend, x))

    def _describe(self, x: op.Node) -> op.Node:
        return self.model._describe(self.conversion._describe(x))


class WithOtherClass(NamedTuple):
    """A model with an "other" class, for the mass that rows of log-probabilities lack."""

    model: Model

    def apply(self, backend: Backend, x: Array) -> Array:
        return without_other_class(backend, self.model.apply(backend, with_other_class(backend, x)))

    def _describe(self, x: op.Node) -> op.Node:
        raise ValueError(
            "A fit to the top few log-probabilities cannot be exported. Append the logarithm of "
            "the missing mass as a column, with its own label, and fit again."
        )


# The floor ``y_min`` and the cap ``y_max``, which are the last step of a model

UNBOUNDED = -math.inf, math.inf
_NARROW_TYPES = {
    "float32": (24, -125),
    "bfloat16": (8, -125),
    "float16": (11, -13),
    "float8": (3, -5),  # the numbers that its variants share
}
"""The significand's bits, and the least normal number's exponent as ``frexp`` gives it."""


def rounded_inwards(bounds: Range, dtype: Any) -> Range:
    """Round a floor up and a cap down to a float type, so that no cast takes a value past them."""
    name = next((name for name in _NARROW_TYPES if name in str(dtype)), None)
    if name is None:
        return bounds
    bits, least = _NARROW_TYPES[name]
    spacing = np.ldexp(1.0, np.maximum(np.frexp(bounds)[1], least) - bits)
    low, high = (np.ceil(bounds / spacing * [1, -1]) * spacing * [1, -1]).tolist()
    return low, max(low, high)


class Clamped(NamedTuple):
    """``clip(model(x), *bounds)``. An export takes the outermost bounds from its description."""

    model: Model
    bounds: Range
    is_implied: bool = False
    """Whether the model stays within them anyway, so that its formula needs no further step."""

    def apply(self, backend: Backend, x: Array) -> Array:
        bounds = rounded_inwards(self.bounds, backend.result_type)
        return backend.clamp(self.model.apply(backend, x), *bounds)

    def _describe(self, x: op.Node) -> op.Node:
        p = self.model._describe(x)  # a member's, of which every wrapper takes only [0, 1]
        return p if self.is_implied else op.clip(p, *np.clip(self.bounds, 0, 1))


def unclamped(model: Model) -> tuple[Model, Range]:
    """Return a model without its bounds, and those."""
    return (model.model, model.bounds) if isinstance(model, Clamped) else (model, UNBOUNDED)
