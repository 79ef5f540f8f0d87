"""One shared fit, with a partly pooled correction for each segment."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import numpy as np

from .. import _operations as op
from .._crossfit import contract
from .._crossfit.contract import Model
from .._inputs.checks import check_unit_targets
from .._inputs.columns import Range
from .._inputs.labels import positions_among, storable
from .._inputs.rows import Rows
from .._inputs.saved import Rule, read_coefficients, read_edges, read_labels, read_name
from .._inputs.segments import (
    DeclaredSegments,
    Segments,
    bin_labels,
    binning_notes,
    check_segments,
    declared_columns,
    thresholds_of,
)
from .._solvers.segments import added_by, fit_corrections, information_of
from .._solvers.training_sets import TrainingSets
from .._sources.memory import opened, source_in_parts
from .._types import AnyCalibrator, Array, Auto, ScoreKind
from .._utils.messages import warn
from ..backends._api import HOST, Backend, Floats, add_all, inner_sigmoid, map_pieces, on_host
from ._applying import UNBOUNDED, checked_scores
from ._base import BaseCalibrator, SegmentLabels
from ._fitting import Learned
from ._inverse import cut_offs
from ._pooled import PartiallyPooled, described_log_odds, shared_log_odds

_FEW_MATCHED = 0.25


class SegmentedModel(NamedTuple):
    shared: Model
    offsets: Sequence[Floats]
    slopes: Sequence[Floats]
    """For each column, one value a segment, and one more for an unseen segment."""
    edges: Sequence[tuple[float, ...] | None]
    codes: Sequence[Array] = ()
    """Each row's position among those values."""

    def apply(self, backend: Backend, x: Array) -> Array:
        def piece(be: Backend, z: Array, *codes: Array) -> Array:
            columns = zip(codes, self.offsets, self.slopes, strict=True)
            return inner_sigmoid(be, sum((added_by(be, z, *column) for column in columns), z))

        return map_pieces(backend, piece, shared_log_odds(backend, self.shared, x), *self.codes)

    def _looked_up(self, column: int, table: Floats) -> op.Node:
        """Return the formula for each row's entry in the table of one column of segments."""
        values = table[:-1]
        unseen = float(table[-1])
        edges = self.edges[column]
        if edges:
            starts = thresholds_of(edges)
            knots = np.column_stack([np.nextafter(starts, -np.inf), starts]).ravel()
            return op.curve(op.segment_value(column), knots, np.repeat(values, 2)[1:-1])
        if edges is not None:  # there is just one bin
            return op.constant(float(values[0]))
        excess = op.by_segment(column, values - unseen)
        return excess + unseen if unseen else excess

    def _describe(self, x: op.Node) -> op.Node:
        offset, slope = (
            add_all([self._looked_up(*column) for column in enumerate(tables)])
            for tables in (self.offsets, self.slopes)
        )
        return op.sigmoid(described_log_odds(self.shared, x) * (1 + slope) + offset)


def _warn_if_few_match(be: Backend, column: Segments, codes: Array, known: list[Hashable]) -> None:
    """Warn if most rows have the code of an unseen segment, which is ``len(known)``."""
    n_rows = codes.shape[0]
    n_matched = be.count_nonzero(codes < len(known))
    if n_matched < _FEW_MATCHED * n_rows:
        unseen = column.labels[(positions_among(column.labels, known) == len(known)).argmax()]
        warn(
            f"Few rows are in a segment of the fit: {n_matched:,} of {n_rows:,}. Those are like "
            f"{known[0]!r}, not {unseen!r}. The other rows get no correction of their own."
        )


def _by_column(rule: Rule) -> Rule:
    def read(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list) or not value:
            raise ValueError(f"{name} must be a list, with an entry for each column of segments.")
        return [rule(name, item) for item in value]

    return read


class BySegment(BaseCalibrator):
    """A wrapper of one ``calibrator``, whose results may depend on each row's segments."""

    # scikit-learn's routing brings the segments without being asked.
    __metadata_request__fit: ClassVar = {"segments": True}
    __metadata_request__transform: ClassVar = {"segments": True}
    __metadata_request__predict: ClassVar = {"segments": True}
    __metadata_request__score: ClassVar = {"segments": True}
    calibrator: Any
    segment_names_: list[str | None]
    bin_edges_: list[tuple[float, ...] | None]
    _model_for: Callable[..., Model]

    @property
    def _inner(self) -> Any:
        """The calibrator that the scores go through first, if there is one."""
        return vars(self).get("calibrator_", self.calibrator)

    def _bounds(self, width: int = 1, default: Range = UNBOUNDED) -> Range:
        has_own = contract.is_built_in(self._inner)
        return super()._bounds(width, self._inner._bounds() if has_own else default)

    def _predict(self, X: Any, segments: SegmentLabels) -> Any:
        if not self._reads(segments):
            return super()._predict(X, segments)
        self._fitted_model()
        if parts := source_in_parts(X):
            columns = (column.values for column in self._as_fitted(segments))
            # The copy keeps a later fit from changing the lazy result.
            each_part = copy.copy(self)._predict_part
            return parts.transform(each_part, X, False, *columns)
        with opened(X) as source:
            be = source.backend
            x, scalar = checked_scores(self, source, X)
            is_one_label = scalar and segments is not None and np.ndim(cast(Any, segments)) == 0
            given = [segments] if is_one_label else segments
            values = self._checked_model(be, given, "X", X, x.shape[0]).apply(be, x)
            return float(values[0]) if scalar else source.export(values)

    def _predict_part(self, x: Array, *columns: Any) -> Any:
        return self._predict(x, [DeclaredSegments(column, None) for column in columns])

    def _cut_offs_by_segment(self, probabilities: Any, segments: SegmentLabels) -> Any:
        self._fitted_model()
        targets = on_host("probabilities", probabilities)
        model = self._checked_model(HOST, segments, "probabilities", probabilities, targets.size)
        segmented = self
        while not isinstance(segmented, SegmentedCalibrator):
            segmented = segmented._inner
        shared = segmented._after_conversion(contract.model_of(segmented.calibrator_))
        return cut_offs(self, probabilities, model, shared)

    def _as_fitted(self, segments: Any) -> list[DeclaredSegments]:
        """Return the columns of segments in the fit's order, with the fit's bin edges.

        Several columns are matched by name if they all have one, and otherwise by position.
        """
        if segments is None:
            raise ValueError(f"This {type(self).__name__} needs segments=, found none.")
        columns = declared_columns(segments)
        names = [column.name for column in columns]
        fitted = self.segment_names_
        by_name = len(fitted) > 1 and None not in fitted and None not in names
        if by_name and set(names) == set(fitted):
            columns = [columns[names.index(name)] for name in fitted]
        elif by_name or len(columns) != len(fitted):
            raise ValueError(f"segments must have the columns of the fit, {fitted}; found {names}.")
        return [replace(c, bins=edges) for c, edges in zip(columns, self.bin_edges_, strict=True)]

    def _checked_model(
        self, be: Backend, segments: Any, name: str, paired: Any, length: int
    ) -> Model:
        """Check a caller's segments against ``paired``, the argument ``name``; return the model."""
        columns = check_segments(
            be, "segments", self._as_fitted(segments), name, length, {name: paired}
        )
        return self._model_for(be, columns, may_warn=True)


class SegmentedCalibrator(PartiallyPooled, BySegment):
    """One shared fit, and a correction for each segment, such as a country or a device.

    With z the shared fit's log-odds, the result is ``sigmoid(z + offset + slope * z)``. Each
    segment's offset and slope are shrunk towards a common level by empirical Bayes: more so if its
    rows are few, or the segments alike. So useless segments cost next to nothing. An unseen segment
    gets that level, which is zero unless large segments have pulled the shared fit away from the
    others. Within a segment, the ranking is the shared fit's.

    A column of amounts is cut into bins; see :func:`numeric_segments`. Every method needs
    ``segments``, and ``transform`` warns if under a quarter of the rows are in a known one.
    Declare weights as frequency or sampling weights, since they bear on how far a segment moves.

    To search its parameters, pass ``segments`` to :func:`select_by_cv`. scikit-learn's searches
    need ``sklearn.set_config(enable_metadata_routing=True)`` to score by segment.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``transform``, optional
        For the shared fit. By default a :class:`SplineCalibrator`.
    input : {"probability", "logit", "log_probability", "clipped"}, optional
        What the scores are, as in :class:`PlattCalibrator`. By default, what ``calibrator`` takes.
    increasing : bool or "auto", optional
        As in :class:`IsotonicCalibrator`. It is passed to the shared fit.
    y_min, y_max : float, optional
        A floor and a cap on the results. By default, those of ``calibrator``.

    Attributes
    ----------
    calibrator_ : calibrator
        The shared fit.
    segments_ : list of lists
        The labels in each column of segments. Dates, periods and tuples are held as text.
    segment_names_ : list
        Each column's name, or ``None``.
    bin_edges_ : list
        For each column, the edges between its bins, or ``None`` if it holds labels.
    levels_ : list of ndarray
        For each column, the common offset and slope.
    offsets_, slopes_ : list of ndarray
        For each column, one value a label. The columns' effects add.
    prior_widths_ : list of ndarray
        For each column, the standard deviations of offsets and slopes; 0 where it does not matter.

    References
    ----------
    Breslow and Clayton (1993). Approximate inference in generalized linear mixed models.

    Examples
    --------
    >>> labels = [0, 0, 0, 1] * 100 + [0, 1, 1, 1] * 100
    >>> devices = ["web"] * 400 + ["app"] * 400
    >>> model = SegmentedCalibrator().fit([0.5] * 800, labels, segments=devices)
    >>> model.transform([0.5] * 3, segments=["web", "app", "new"]).round(2)
    array([0.25, 0.75, 0.5 ])
    """

    _takes_segments = True
    segments_: Annotated[list[list[Hashable]], _by_column(read_labels)]
    segment_names_: Annotated[list[str | None], _by_column(read_name)]
    offsets_: Annotated[list[Floats], _by_column(read_coefficients)]
    slopes_: Annotated[list[Floats], _by_column(read_coefficients)]
    prior_widths_: Annotated[list[Floats], _by_column(read_coefficients)]
    bin_edges_: Annotated[list[tuple[float, ...] | None], _by_column(read_edges)]
    levels_: Annotated[list[Floats], _by_column(read_coefficients)]

    def __init__(
        self,
        calibrator: AnyCalibrator | None = None,
        *,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self.y_min = y_min
        self.y_max = y_max
        self.increasing = increasing
        self.calibrator = calibrator
        self.input = input

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "SegmentedCalibrator")
        if rows.segments is None:
            raise ValueError(
                "SegmentedCalibrator needs segments, found none. Pass segments=, or give "
                "them to summarize."
            )
        for sentence in binning_notes(rows.segments, rows.observations()):
            warn(sentence)

    def _check_learned(self) -> None:
        super()._check_learned()
        sizes = [list(map(len, lists)) for lists in (self.segments_, self.offsets_, self.slopes_)]
        if sizes != sizes[:1] * 3 or len(self.segment_names_) != len(self.segments_):
            raise ValueError("offsets_ and slopes_ must have one value for each of segments_.")
        if [level.size for level in self.levels_] != [2] * len(self.segments_):
            raise ValueError("levels_ must have an offset and a slope for each column.")
        if len(self.bin_edges_) != len(self.segments_) or any(
            edges is not None and list(bin_labels(edges)) != labels
            for edges, labels in zip(self.bin_edges_, self.segments_, strict=True)
        ):
            raise ValueError("bin_edges_ must be null for each column, or the edges of its bins.")

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows = sets.rows
        columns = sets.rows.segments or ()
        shared = self._fit_shared(rows)
        z = shared_log_odds(rows.backend, contract.model_of(shared), rows.x)
        codes = [column.codes for column in columns]
        sizes = list(map(len, columns))
        corrections = fit_corrections(rows, z, codes, sizes, information_of(rows, z))
        names = (column.names[0] for column in columns)
        return [
            {
                "calibrator_": shared,
                "segments_": [list(map(storable, column.labels)) for column in columns],
                "segment_names_": [name if isinstance(name, str) else None for name in names],
                "offsets_": [fit.offsets for fit in corrections],
                "slopes_": [fit.b for fit in corrections],
                "prior_widths_": [fit.prior_widths for fit in corrections],
                "bin_edges_": [column.edges for column in columns],
                "levels_": [fit.unseen for fit in corrections],
            }
        ]

    def _build_model(self) -> SegmentedModel:
        offsets, slopes = (
            [np.append(table, level[i]) for table, level in zip(tables, self.levels_, strict=True)]
            for i, tables in enumerate((self.offsets_, self.slopes_))
        )
        return SegmentedModel(contract.model_of(self.calibrator_), offsets, slopes, self.bin_edges_)

    def _model_for(self, be: Backend, columns: Sequence[Segments], may_warn: bool = False) -> Model:
        """Return the model for rows that are in these checked segments."""
        names = [column.names[0] for column in columns]
        fitted = self.segment_names_
        are_swapped = names != fitted and None not in names and set(names) == set(fitted)
        if are_swapped or [column.edges for column in columns] != self.bin_edges_:
            raise ValueError(
                f"segments must have the columns of the fit, {fitted}, in that order and with its "
                f"bin_edges_; found {names}."
            )
        codes = []
        for column, known in zip(columns, self.segments_, strict=True):
            positions = positions_among(column.labels, known)
            codes.append(be.take(be.from_host(positions), column.codes))
            if may_warn and len(known) in positions:
                _warn_if_few_match(be, column, codes[-1], known)
        return self._bounded(self._after_conversion(self._build_model()._replace(codes=codes)))
