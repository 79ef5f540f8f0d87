"""Partial pooling: one shared fit, whose log-odds are corrected for each segment or label."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from .. import _operations as op
from .._crossfit import contract
from .._crossfit.contract import CalibratorTags, Model
from .._crossfit.search import subsample
from .._inputs.checks import check_ignore_index
from .._inputs.columns import Range
from .._inputs.rows import Rows
from .._inputs.saved import Coefficients
from .._solvers.logistic import features_for
from .._solvers.segments import fit_corrections, information_of
from .._solvers.training_sets import TrainingSets
from .._sources.memory import RowSource, spread_positions
from .._types import AnyCalibrator, Array, Auto, ScoreKind
from ..backends._api import EPS, LOG_ODDS, Backend, Floats, feature_columns, map_pieces, sigmoid
from ._applying import BLOCK_VALUES, in_blocks
from ._base import BaseCalibrator
from ._fitting import Learned, with_direction
from ._spline import SplineCalibrator

_NO_CHANCE = -1e4
"""The log-odds given to an unknown label. It is stored as 0, and so adds nothing to any sum."""
_MOST_SHARED_ROWS = 1 << 17
"""Targets that are not labels have no summary, so the default shared fit sees about this many. Its
ten or so parameters then cost 4e-5 in log loss, which the corrections partly win back."""


def shared_log_odds(backend: Backend, shared: Model, x: Array) -> Array:
    """Return the log-odds of a one-column model's values."""

    def piece(be: Backend, p: Array) -> Array:
        return feature_columns(be.xp, features_for(LOG_ODDS, EPS), p)[0]

    return map_pieces(backend, piece, shared.apply(backend, x))


def described_log_odds(shared: Model, x: op.Node) -> op.Node:
    """Return :func:`shared_log_odds` as a formula for export."""
    p = shared._describe(x)
    if p.name == "sigmoid":
        limit = math.log((1 - EPS) / EPS)
        return op.clip(p.inputs[0], -limit, limit)
    return op.log_odds(p, EPS)


class PartiallyPooled(BaseCalibrator):
    """A calibrator with the parameter ``calibrator``, which is fitted once for all rows."""

    calibrator: AnyCalibrator | None
    increasing: bool | Auto | None
    calibrator_: Annotated[Any, contract.read_calibrator]

    @property
    def increasing_(self) -> bool:
        """The direction of the shared fit."""
        return bool(getattr(self.calibrator_, "increasing_", True))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.calibrator is None:
            return
        contract.check_calibrator(self.calibrator)
        if contract.tags_of(self.calibrator).matrix or contract.takes_segments(self.calibrator):
            raise ValueError(
                f"calibrator must take one column, and no more; found {self.calibrator!r}."
            )

    def _score_kind(self) -> ScoreKind | None:
        if self.input is None and self.calibrator is not None:
            return contract.tags_of(self.calibrator).score_kind
        return super()._score_kind()

    def _for_probabilities(self) -> Self:
        shared = None if self.calibrator is None else contract.for_probabilities(self.calibrator)
        return self._copy(input=None, calibrator=shared)

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        super()._check_scores(source, x, extent)
        shared = vars(self).get("calibrator_", self.calibrator)
        if isinstance(shared, BaseCalibrator) and self._conversion() is None:
            shared._check_scores(source, x if x.ndim == 1 else x[:, 0], extent)

    def _check_learned(self) -> None:
        if self.calibrator_.n_features_in_ != 1 or self.calibrator_._takes_segments:
            raise ValueError("calibrator_ must take one column, and no more.")

    def _solves_sets_apart(self) -> bool:
        return True

    def _pools_well(self) -> bool:
        return self.calibrator is None or contract.pools_well(self.calibrator)

    def _fit_shared(self, rows: Rows) -> Any:
        rows = replace(rows, segments=None, was_column=False)
        if self.calibrator is not None:
            return contract.fit_clone(with_direction(self.calibrator, self.increasing), rows)
        if not rows.binary:
            rows, _ = subsample(rows, _MOST_SHARED_ROWS, 5, seed=0)
        return contract.fit_clone(SplineCalibrator(increasing=self.increasing), rows)


def _log_odds(be: Backend, shared: Model, x: Array) -> Array:
    flat = be.compact(be.xp.reshape(x, (-1,)))
    return be.xp.reshape(shared_log_odds(be, shared, flat), x.shape)


class MultiLabelModel(NamedTuple):
    shared: Model
    offsets: Floats
    slopes: Floats

    def apply(self, backend: Backend, x: Array) -> Array:
        offsets = backend.from_host(self.offsets)
        factors = backend.from_host(1 + self.slopes)

        def block(x: Array) -> Array:
            return sigmoid(backend.xp, _log_odds(backend, self.shared, x) * factors + offsets)

        return in_blocks(backend, block, x, backend.xp.float64)

    def _describe(self, x: op.Node) -> op.Node:
        return op.sigmoid(described_log_odds(self.shared, x) * (1 + self.slopes) + self.offsets)


class MultiLabelCalibrator(PartiallyPooled):
    """Calibrate (n, L) scores for 0/1 labels, any number of which may hold in a row.

    All labels share one fit, and each has a partly pooled correction, as the segments of a
    :class:`SegmentedCalibrator` do. So a label with no positives still gets a sound fit. Rows are
    not rescaled.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``transform``, optional
        For the shared fit, on at most two million scores. By default a :class:`SplineCalibrator`,
        which takes probabilities or logits.
    input, increasing : optional
        As in :class:`SegmentedCalibrator`.
    ignore_index : int or NaN, optional
        The mark of labels that are unknown, which are left out. Any NaN is then unknown too.

    Attributes
    ----------
    calibrator_ : calibrator
        The shared fit.
    offsets_, slopes_ : ndarray of shape (L,)
        With z the shared fit's log-odds, a label's result is ``sigmoid(z + offset + slope * z)``.
    prior_widths_ : ndarray
        The standard deviations of the offsets and of the slopes.

    Examples
    --------
    >>> labels = [[1, 1], [0, 1], [0, 1], [0, 0]] * 100
    >>> MultiLabelCalibrator().fit([[0.5, 0.5]] * 400, labels).transform([[0.5, 0.5]]).round(2)
    array([[0.25, 0.75]])
    """

    _tags = CalibratorTags(matrix=True)
    _is_multilabel = True
    offsets_: Coefficients
    slopes_: Coefficients
    prior_widths_: Coefficients

    def __init__(
        self,
        calibrator: AnyCalibrator | None = None,
        *,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        ignore_index: float | None = None,
    ) -> None:
        self.calibrator = calibrator
        self.input = input
        self.increasing = increasing
        self.ignore_index = ignore_index

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.ignore_index is not None:
            check_ignore_index(self.ignore_index)

    def _check_learned(self) -> None:
        super()._check_learned()
        if not self.offsets_.size == self.slopes_.size == self.n_features_in_:
            raise ValueError(f"offsets_ and slopes_ must have {self.n_features_in_} values each.")

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows = sets.rows
        be = rows.backend
        # The shared fit sees a bounded, even sample, with each label's score as a row of its own.
        sample = rows.weighted_only()
        size = max(1, BLOCK_VALUES // rows.n_classes)
        if len(sample) > size:
            positions = spread_positions(len(sample), size, np.random.default_rng(0))
            sample = sample.take(be.from_host(positions))
        shared = self._fit_shared(sample.flattened())
        # Single precision halves the largest array, and is ample for log-odds that are only summed.
        z = in_blocks(be, partial(_log_odds, be, contract.model_of(shared)), rows.x, be.xp.float32)
        if rows.known is not None:
            z = be.xp.where(rows.known, z, be.xp.full_like(z, _NO_CHANCE))
        (fit,) = fit_corrections(rows, z, [None], [rows.n_classes], information_of(rows, z))
        learned = {"calibrator_": shared, "offsets_": fit.offsets, "slopes_": fit.b}
        return [learned | {"prior_widths_": fit.prior_widths}]

    def _build_model(self) -> Model:
        return MultiLabelModel(contract.model_of(self.calibrator_), self.offsets_, self.slopes_)
