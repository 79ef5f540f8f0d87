"""One shared fit, with a partly pooled correction for each segment."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, cast

import numpy as np

from .. import _operations as op
from .._crossfit.fitting import model_of
from .._crossfit.models import Model
from .._data.checks import check_unit_targets
from .._data.labels import storable
from .._data.rows import Rows
from .._data.segments import Segments, check_segments, named_columns
from .._data.source import opened, source_in_parts
from .._solvers.segments import added_by, fit_corrections, information_of
from .._solvers.training_sets import TrainingSets
from .._summary.door import Data
from .._summary.summary import Summary
from .._types import Array, ArrayLike, Labels
from .._utils.messages import once_each, warn
from ..backends._api import HOST, Backend, Floats, Integers, add_all, map_pieces, on_host, sigmoid
from ._core import Learned
from ._inverse import least_scores_reaching
from ._learned import Rule, read_calibrator, read_floats, read_labels, read_name
from ._pooled import Pooled, described_log_odds, shared_log_odds

SegmentLabels: TypeAlias = Labels | Mapping[Any, Labels]


class Corrected(NamedTuple):
    shared: Model
    offsets: Sequence[Floats]
    slopes: Sequence[Floats]
    codes: Sequence[Array] = ()
    """Each row's position in each column's segments; one past the last for an unseen segment."""

    def apply(self, backend: Backend, x: Array) -> Array:
        tables = [
            (np.append(a, 0.0), np.append(b, 0.0))
            for a, b in zip(self.offsets, self.slopes, strict=True)
        ]

        def piece(be: Backend, z: Array, *codes: Array) -> Array:
            added = (added_by(be, z, own, *table) for own, table in zip(codes, tables, strict=True))
            return sigmoid(be.xp, sum(added, z))

        return map_pieces(backend, piece, shared_log_odds(backend, self.shared, x), *self.codes)

    def _describe(self, x: op.Node) -> op.Node:
        offset, slope = (
            add_all([op.by_segment(*column) for column in enumerate(tables)])
            for tables in (self.offsets, self.slopes)
        )
        return op.sigmoid(described_log_odds(self.shared, x) * (1 + slope) + offset)


def _positions(labels: Sequence[Hashable], known: list[Hashable]) -> Integers:
    """Return where each label is among the known ones; an unseen one is one past the last."""
    position = {label: at for at, label in enumerate(known)}
    places = np.array([position.get(storable(label), len(known)) for label in labels], np.int64)
    all_unseen = places.size > 0 and (places == len(known)).all()
    if all_unseen and type(storable(labels[0])) is not type(known[0]):
        warn(
            f"No segment is one of the fit's, which are like {known[0]!r}, not {labels[0]!r}. All "
            "rows get the shared fit."
        )
    return places


def _each(rule: Rule) -> Rule:
    def read(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list) or not value:
            raise ValueError(f"{name} must be a list, with an entry for each column of segments.")
        return [rule(name, item) for item in value]

    return read


class SegmentedCalibrator(Pooled):
    """One shared fit, and a correction for each segment, such as a country or a device.

    With z the shared fit's log-odds, the result is ``sigmoid(z + offset + slope * z)``. Each
    segment's two numbers are drawn towards zero, as far as its rows are few and the segments
    alike, which is learned from the data. So useless segments cost next to nothing, and an unseen
    one gets the shared fit. Within a segment, the ranking is the shared fit's.

    To search its parameters, pass ``segments`` to :func:`select_by_cv`. scikit-learn's searches
    need ``sklearn.set_config(enable_metadata_routing=True)`` to score by segment.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``transform``, optional
        For the shared fit. By default a :class:`SplineCalibrator`.
    input : {"probability", "logit", "log_probability", "clipped"}, optional
        What the scores are, as in :class:`PlattCalibrator`. By default, what ``calibrator`` takes.

    Attributes
    ----------
    calibrator_ : calibrator
        The shared fit.
    segments_ : list of lists
        The labels in each column of segments. Dates, periods and tuples are held as text.
    segment_names_ : list
        Each column's name, or ``None``.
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

    _learned_rules: ClassVar = {
        "calibrator_": read_calibrator,
        "segments_": _each(read_labels),
        "segment_names_": _each(read_name),
        "offsets_": _each(read_floats),
        "slopes_": _each(read_floats),
        "prior_widths_": _each(read_floats),
    }
    _takes_segments = True
    # Every call needs the segments, so scikit-learn's routing brings them without being asked.
    __metadata_request__fit: ClassVar = {"segments": True}
    __metadata_request__transform: ClassVar = {"segments": True}
    __metadata_request__predict: ClassVar = {"segments": True}
    __metadata_request__score: ClassVar = {"segments": True}
    segments_: list[list[Hashable]]
    segment_names_: list[str | None]
    offsets_: list[Floats]
    slopes_: list[Floats]
    prior_widths_: list[Floats]

    def fit(
        self,
        X: ArrayLike | Summary,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: Labels | None = None,
        *,
        segments: SegmentLabels | None = None,
    ) -> Self:
        """Learn the shared fit and the corrections.

        Parameters
        ----------
        X, y : array-like of shape (n,)
            Scores on any device, and 0/1 labels or targets in [0, 1]. Or, as the only argument, a
            :class:`Summary` that has segments.
        sample_weight : array-like of shape (n,), optional
            Declare them as frequency or sampling weights, since they bear on how far a segment
            moves.
        groups : array-like of shape (n,), optional
            Related rows, which count for less than independent ones. These are not segments.
        segments : array-like of shape (n,) or (n, c), frame, or dict of columns
            Any hashable labels, none missing.

        Returns
        -------
        self
            Fitted.

        Raises
        ------
        ValueError
            If the input breaks a rule.
        """
        return self._fit_data(Data(X, y, sample_weight, groups, segments, names=("X", "y")))

    def transform(self, X: ArrayLike, *, segments: SegmentLabels) -> Array:  # type: ignore[override]
        """Return calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n,)
            Scores, on any device. For a Dask array or a stream the result is lazy.
        segments : array-like, frame, or dict of columns
            As in :meth:`fit`. Named columns are matched by name.

        Returns
        -------
        array of float64
            On the device of ``X``.

        Raises
        ------
        ValueError
            If the columns of segments are not those of the fit.
        """
        return self._as_configured(self.predict(X, segments=segments), X)

    def predict(self, X: ArrayLike, *, segments: SegmentLabels) -> Array:  # type: ignore[override]
        """Return the same values as :meth:`transform`.

        Parameters
        ----------
        X, segments : array-like
            As there.

        Returns
        -------
        array of float64
            On the device of ``X``.
        """
        self._fitted_model()
        if parts := source_in_parts(X):
            names, columns = zip(*named_columns(segments), strict=True)
            # The copy keeps a later fit from changing the lazy result.
            each_part = partial(copy.copy(self)._predict_part, names)
            return parts.transform(each_part, X, False, *columns)
        with opened(X) as source:
            be = source.backend
            x, scalar = self._checked_query(source, X)
            given = [segments] if scalar and np.ndim(cast(Any, segments)) == 0 else segments
            found = check_segments(be, "segments", given, "X", x.shape[0], {"X": X})
            values = self._model_for(be, found).apply(be, x)
            return cast(Array, float(values[0])) if scalar else source.export(values)

    def _predict_part(self, names: Sequence[Hashable], x: Array, *columns: Any) -> Array:
        is_named = None not in names
        return self.predict(
            x, segments=dict(zip(names, columns, strict=True)) if is_named else [*columns]
        )

    def fit_transform(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Labels | None = None,
        *,
        segments: SegmentLabels,
    ) -> Array:
        """Fit, then transform the same rows. For honest values use ``cross_val_calibrate``.

        Parameters
        ----------
        X, y, sample_weight, groups, segments : array-like
            As in :meth:`fit`.

        Returns
        -------
        array of float64
            On the device of ``X``.
        """
        with once_each():
            return self.fit(X, y, sample_weight, groups, segments=segments).transform(
                X, segments=segments
            )

    def score(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        segments: SegmentLabels,
    ) -> float:
        """Return the negative Brier score of the calibrated values.

        Parameters
        ----------
        X, y, sample_weight, segments : array-like
            As in :meth:`fit`.

        Returns
        -------
        float
            Higher is better.
        """
        return self._negative_brier(self.predict(X, segments=segments), X, y, sample_weight)

    def inverse_transform(self, probabilities: ArrayLike, *, segments: SegmentLabels) -> Array:  # type: ignore[override]
        """Return the least score at which each row's segment reaches a probability.

        Parameters
        ----------
        probabilities : array-like of shape (n,)
            The targets.
        segments : array-like, frame, or dict of columns
            One label for each.

        Returns
        -------
        array of float64
            As from :meth:`BaseCalibrator.inverse_transform`.
        """
        self._fitted_model()
        found = check_segments(
            HOST,
            "segments",
            segments,
            "probabilities",
            np.size(on_host("probabilities", probabilities)),
        )
        shared = self._for_given_scores(model_of(self.calibrator_))
        return least_scores_reaching(self, probabilities, self._model_for(HOST, found), shared)

    def _is_unmodified(self) -> bool:
        kind = type(self)
        return (
            kind.fit is SegmentedCalibrator.fit and kind.transform is SegmentedCalibrator.transform
        )

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "SegmentedCalibrator")
        if rows.segments is None:
            raise ValueError(
                "SegmentedCalibrator needs segments, found none. Pass segments=, or give "
                "them to summarize."
            )

    def _check_learned(self) -> None:
        super()._check_learned()
        sizes = [list(map(len, each)) for each in (self.segments_, self.offsets_, self.slopes_)]
        if sizes != sizes[:1] * 3 or len(self.segment_names_) != len(self.segments_):
            raise ValueError("offsets_ and slopes_ must have one value for each of segments_.")

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows = sets.rows
        columns = sets.rows.segments or ()
        shared = self._fit_shared(rows)
        z = shared_log_odds(rows.backend, model_of(shared), rows.x)
        codes = [column.codes for column in columns]
        sizes = list(map(len, columns))
        corrections = fit_corrections(rows, z, codes, sizes, information_of(rows, z))
        names = (column.names[0] for column in columns)
        return [
            {
                "calibrator_": shared,
                "segments_": [list(map(storable, column.labels)) for column in columns],
                "segment_names_": [name if isinstance(name, str) else None for name in names],
                "offsets_": [found.offsets for found in corrections],
                "slopes_": [found.slopes for found in corrections],
                "prior_widths_": [np.array(found.prior) for found in corrections],
            }
        ]

    def _build_model(self) -> Corrected:
        return Corrected(model_of(self.calibrator_), self.offsets_, self.slopes_)

    def _in_fitted_order(self, columns: Sequence[Segments]) -> Sequence[Segments]:
        """Match several columns by name if they all have one, and otherwise by position."""
        names = [column.names[0] for column in columns]
        fitted = self.segment_names_
        by_name = len(fitted) > 1 and None not in fitted and None not in names
        if by_name and set(names) == set(fitted):
            return [columns[names.index(name)] for name in fitted]
        if by_name or len(columns) != len(fitted):
            raise ValueError(f"segments must have the columns of the fit, {fitted}; found {names}.")
        return columns

    def _model_for(self, backend: Backend, columns: Sequence[Segments]) -> Model:
        codes = []
        for column, known in zip(self._in_fitted_order(columns), self.segments_, strict=True):
            places = backend.from_host(_positions(column.labels, known))
            codes.append(backend.take(places, column.codes))
        return self._for_given_scores(self._build_model()._replace(codes=codes))
