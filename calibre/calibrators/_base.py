"""The base class of all calibrators.

A built-in calibrator declares its learned attributes, each annotated with the rule that a saved
value must pass. Its ``_fit_one`` computes them, or its ``_solve`` does for all folds at once. Its
``_build_model`` turns them into a map, so a fitted calibrator and a loaded one behave alike.

Log-probabilities are first converted to probabilities. So are clipped scores, unless the class sets
``_needs_kind``. ``_solve`` is then called on a copy that takes probabilities.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self, TypeAlias, overload

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._crossfit.contract import (
    CalibratorTags,
    Model,
    declared_kind,
    ignore_index_of,
    inferred_tags,
)
from .._crossfit.splitting import splits_at_random
from .._inputs.batch import flattened, n_axes
from .._inputs.checks import Data, check_unit_targets
from .._inputs.columns import Range
from .._inputs.kind import check_input, check_score_kind
from .._inputs.options import check_flag, check_number, check_option
from .._inputs.rows import Rows
from .._inputs.saved import Rule
from .._solvers.training_sets import TrainingSets
from .._sources.memory import RowSource
from .._sources.routing import ARRAYS_OR_SUMMARY, open_rows
from .._sources.summary.summary import Summary
from .._types import Array, ArrayLike, Labels, ScoreKind
from .._utils.messages import once_each
from ..backends._api import frames, is_lazy, on_host
from ..diagnostics import plateau_report
from ..persistence._upgrade import upgraded_state
from . import _applying
from ._applying import UNBOUNDED, AsProbabilities, Clamped, Converted, WithOtherClass
from ._fitting import Learned, check_direction, checked_sets, solve
from ._inverse import cut_offs

SegmentLabels: TypeAlias = Labels | Mapping[Any, Labels] | None
_FIT_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "training_range_", "diagnostics_")


class BaseCalibrator(BaseEstimator):
    """The base of all calibrators: a scikit-learn estimator from scores to probabilities.

    To write your own, subclass it and define ``fit`` and ``transform``, and ``calibrator_tags`` if
    it takes a matrix or one kind of score.

    Parameters
    ----------
    enable_diagnostics : bool
        Have a built-in, one-dimensional calibrator describe its plateaus in ``diagnostics_``.

    Attributes
    ----------
    n_features_in_ : int
        The number of score columns in the fit.
    feature_names_in_ : ndarray of str
        Their names, if they came in a frame. A matrix with them in another order is refused.
    training_range_ : (float, float) or None
        The least and greatest training score; ``None`` if one is -inf, or from release 0.1.0.
    has_rest_ : bool
        Whether it was fitted on log-probabilities of only the top few classes. The mass that they
        lack is then modelled as an "other" class, which the results leave out too.
    pooled_ : bool or None
        Whether it was fitted to a :class:`Summary` that merged different scores, whether you gave
        one or it pooled many rows for speed. It is ``None`` in a model from release 0.3.0.
    diagnostics_ : dict or None
        What :meth:`get_diagnostics` returns.

    Examples
    --------
    >>> import numpy as np
    >>> class BaseRate(BaseCalibrator):
    ...     def fit(self, X, y, sample_weight=None):
    ...         self.rate_ = np.average(y, weights=sample_weight)
    ...         return self
    ...     def transform(self, X):
    ...         return np.full(len(X), self.rate_)
    >>> BaseRate().fit_transform([0.1, 0.9], [0, 1])
    array([0.5, 0.5])
    """

    n_features_in_: int
    feature_names_in_: np.ndarray
    training_range_: Range | None
    diagnostics_: dict[str, Any] | None
    has_rest_ = False
    pooled_: bool | None = None
    # Defaults for the calibrators that do not have these parameters.
    enable_diagnostics = False
    input: Any = None
    y_min: float | None = None
    y_max: float | None = None

    _tags: ClassVar[CalibratorTags] = CalibratorTags()
    _learned_rules: ClassVar[dict[str, Rule]] = {}
    """The rule of each learned attribute, collected from the annotations."""
    _array_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that may hold several numbers, which are saved as a list."""
    _needs_kind: ClassVar[bool] = False
    """Whether it models probabilities, and so needs ``input`` and targets in [0, 1]."""
    _keeps_halves: ClassVar[bool] = False
    """Whether its fit and its model read half-precision scores without a float32 copy."""
    _is_unit: ClassVar[bool] = True
    """Whether its results lie in [0, 1], unless ``clip_output`` says otherwise."""
    _takes_segments = False
    _cut_offs_by_segment: Callable[..., Any]
    _is_multilabel: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("calibre."):
            hints = inspect.get_annotations(cls).items()
            rules = {n: hint.__metadata__[0] for n, hint in hints if hasattr(hint, "__metadata__")}
            cls._learned_rules = cls._learned_rules | rules

    def __init__(self, *, enable_diagnostics: bool = False) -> None:
        self.enable_diagnostics = enable_diagnostics

    def _set_shared(self, input: Any, increasing: Any, report: Any, y_min: Any, y_max: Any) -> None:
        """Store the parameters that the curves and the logistic fits share."""
        self.input = input
        self.increasing = increasing
        self.enable_diagnostics = report
        self.y_min = y_min
        self.y_max = y_max

    def calibrator_tags(self) -> CalibratorTags:
        """Declare what this calibrator takes.

        Returns
        -------
        CalibratorTags
            Read by cross-validation, the comparison and the wrappers.
        """
        tags = self._current_tags()
        if self._is_unmodified():
            return tags
        return replace(tags, weights=inferred_tags(self).weights, passes_only=False)

    def fit(
        self,
        X: ArrayLike | Summary,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: Labels | None = None,
        *,
        class_axis: int | None = None,
        ignore_index: int | None = None,
        shift_labels: bool = False,
        segments: SegmentLabels = None,
    ) -> Self:
        """Learn the map from scores to probabilities.

        Parameters
        ----------
        X : array-like of shape (n,), or (n, k) for a matrix calibrator; or Summary
            Scores, on any device. A summary is the only argument.
        y : array-like of shape (n,)
            0/1 labels or real targets; for a matrix, class numbers from 0 to k - 1.
        sample_weight : array-like of shape (n,), optional
            Weights act as repeats, and a zero weight as an absent row. They may be declared, as
            :func:`~calibre.frequency_weights` or :func:`~calibre.sampling_weights`.
        groups : array-like of shape (n,), optional
            Rows that must share a fold when an ``"auto"`` parameter is selected. A fit that has no
            use for them checks only their length.
        class_axis, ignore_index : int, optional
            For scores with extra axes and labels to skip, as in :func:`~calibre.as_rows`. Weights
            and groups then have the labels' shape, or that of their leading axes.
        shift_labels : bool
            For a language model whose labels are its inputs, as in :func:`~calibre.as_rows`.
        segments : array-like of shape (n,) or (n, c), frame, or dict of columns, optional
            For a :class:`SegmentedCalibrator` alone: any hashable labels, or amounts; none missing.

        Returns
        -------
        self
            Fitted. After a failure it is unfitted.

        Raises
        ------
        ValueError
            If a parameter or the input breaks a rule; the message says which.
        NotDistributedError
            If the rows come in parts, and this calibrator needs them in memory.
        """
        self._forget()
        if self._is_multilabel and ignore_index is not None:
            raise ValueError(f"ignore_index must go to the constructor of {self!r}, not to fit.")
        data = Data(X, y, sample_weight, groups, segments, names=("X", "y"))
        has_layout = class_axis is not None or ignore_index is not None or shift_labels
        if not self._reads(segments, has_layout) and (has_layout or n_axes(X) > 2):
            data = flattened(data, class_axis, ignore_index, shift_labels, self._is_multilabel)
        return self._fit_data(data)

    @overload
    def transform(self, X: float, *, segments: Any = None) -> float: ...
    @overload
    def transform(
        self, X: ArrayLike, *, class_axis: int | None = ..., dtype: Any = ..., segments: Any = ...
    ) -> Array: ...
    def transform(
        self,
        X: ArrayLike | float,
        *,
        class_axis: int | None = None,
        dtype: object = None,
        segments: SegmentLabels = None,
    ) -> Array | float:
        """Return calibrated probabilities.

        Parameters
        ----------
        X : array-like or float
            Scores like those of the fit, on any device. A one-column calibrator also takes three
            axes or more. For a Dask array or a stream the result is lazy, and bad values are
            reported when it is computed.
        class_axis : int, optional
            Where a matrix calibrator finds the classes among extra axes. The shape is kept.
            On a GPU, a slice such as ``logits[:, :-1]`` costs one copy, in its own precision.
        dtype : dtype, optional
            The result's type, in the library of ``X``. Rows are then converted a few at a time,
            with no float64 copy of them all.
        segments : array-like, frame, or dict of columns, optional
            As in :meth:`fit`. Named columns are matched by name, and labels by their value.

        Returns
        -------
        array of float64, or float
            In the shape of ``X``, and on its device.

        Raises
        ------
        NotFittedError
            Before ``fit``.
        ValueError
            If the scores are not finite, or not of the shape and kind that were fitted.
        """
        if class_axis is None and dtype is None and n_axes(X) < 3:
            return self._as_configured(self._predict(X, segments), X)
        self._reads(segments, has_layout=True)
        return _applying.apply_in_shape(self, X, class_axis, dtype)

    @overload
    def inverse_transform(self, probabilities: float, *, segments: Any = None) -> float: ...
    @overload
    def inverse_transform(self, probabilities: ArrayLike, *, segments: Any = None) -> Array: ...
    def inverse_transform(
        self, probabilities: ArrayLike | float, *, segments: SegmentLabels = None
    ) -> Array | float:
        """Return the raw score at which each probability is reached, to use as a cut-off.

        ``scores >= inverse_transform(p)`` picks the same rows as ``transform(scores) >= p``. For a
        falling fit, ``scores <= inverse_transform(p)`` does.

        Parameters
        ----------
        probabilities : array-like of shape (n,), or float
            On any device.
        segments : array-like, frame, or dict of columns, optional
            As in :meth:`transform`, with one label for each probability.

        Returns
        -------
        array of float64, or float
            ``inf`` where no score reaches it. Where all do, 0 for probabilities and otherwise
            ``-inf``. For a falling fit those are ``-inf``, and 1 or ``inf``.

        Raises
        ------
        ValueError
            If the calibrator takes a matrix, or its fit both rises and falls.
        """
        if self._reads(segments):
            return self._cut_offs_by_segment(probabilities, segments)
        if not self._is_unmodified():
            raise ValueError(
                f"inverse_transform needs a built-in fit and transform, found {self!r}."
            )
        model = self._fitted_model()
        if self.n_features_in_ > 1:
            raise ValueError(f"inverse_transform needs a calibrator of one column, found {self!r}.")
        return cut_offs(self, probabilities, model, model)

    def fit_transform(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: Labels | None = None,
        **fit_params: Any,
    ) -> Array:
        """Fit, then transform the same rows. For out-of-fold values use ``cross_val_calibrate``.

        Parameters
        ----------
        X, y, sample_weight, groups : array-like
            As in :meth:`fit`.
        **fit_params : dict
            Passed on to :meth:`fit`. Elements that ``ignore_index`` skips are transformed too.

        Returns
        -------
        array of float64
            On the device of ``X``.
        """
        given = {"sample_weight": sample_weight, "groups": groups}
        fit_params |= {name: value for name, value in given.items() if value is not None}
        with once_each():
            self.fit(X, y, **fit_params)
            if self._takes_segments:
                return self.transform(X, segments=fit_params.get("segments"))
            axis = fit_params.get("class_axis")
            has_layout = "ignore_index" in fit_params or "shift_labels" in fit_params
            if axis is None and not (has_layout and n_axes(y) > 1):
                return self.transform(X)
            return self.transform(X, class_axis=axis, dtype=np.float64)  # which keeps any shape

    @overload
    def predict(self, X: float, *, segments: Any = None) -> float: ...
    @overload
    def predict(self, X: ArrayLike, *, segments: SegmentLabels = None) -> Array: ...
    def predict(self, X: ArrayLike | float, *, segments: SegmentLabels = None) -> Array | float:
        """Return the values of :meth:`transform` as an array, which is (n,) for one column.

        Parameters
        ----------
        X, segments : array-like or float
            As in :meth:`transform`.

        Returns
        -------
        array of float64, or float
            On the device of ``X``.
        """
        if type(self).transform is BaseCalibrator.transform or self._reads(segments):
            return self._predict(X, segments)
        return self.transform(X)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        segments: SegmentLabels = None,
    ) -> float:
        """Return the negative Brier score of the calibrated values.

        Parameters
        ----------
        X, y, sample_weight, segments : array-like
            As in :meth:`fit`.

        Returns
        -------
        float
            Higher is better, as scikit-learn's searches expect.
        """
        values = self.predict(X, segments=segments) if self._reads(segments) else self.predict(X)
        return _applying.negative_brier(self, values, X, y, sample_weight)

    def set_output(
        self, *, transform: Literal["default", "pandas", "polars"] | None = None
    ) -> Self:
        """Have a built-in :meth:`transform` return a frame, as in a scikit-learn ``Pipeline``.

        scikit-learn's global ``transform_output`` setting does not apply.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            ``None`` changes nothing.

        Returns
        -------
        self
            The same calibrator.
        """
        if transform is not None:
            chosen = check_option("transform", transform, ("default", *frames.FRAME_LIBRARIES))
            self._sklearn_output_config = {"transform": chosen}  # which clone copies
        return self

    def get_feature_names_out(self, input_features: Labels | None = None) -> np.ndarray:
        """Name the columns that :meth:`transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            Ignored.

        Returns
        -------
        ndarray of str
            ``["calibrated"]``, or ``["calibrated_0", ...]`` for a matrix.
        """
        count = getattr(self, "n_features_in_", 1)
        names = ["calibrated"] if count == 1 else [f"calibrated_{k}" for k in range(count)]
        return np.array(names, object)

    def has_diagnostics(self) -> bool:
        """Say whether the last fit had ``enable_diagnostics=True``.

        Returns
        -------
        bool
            Whether :meth:`get_diagnostics` has anything to return.
        """
        return self.get_diagnostics() is not None

    def get_diagnostics(self) -> dict[str, Any] | None:
        """Return the plateaus of the fit over its training rows.

        Returns
        -------
        dict or None
            As from :func:`~calibre.run_plateau_diagnostics`, if the fit had
            ``enable_diagnostics=True``.
        """
        return getattr(self, "diagnostics_", None)

    def diagnostic_summary(self) -> str:
        """Describe the plateaus of the fit in words.

        Returns
        -------
        str
            Their number, and a line for each that rests on few rows.
        """
        report = self.get_diagnostics()
        if report is None:
            return "Diagnostics are not available. Set enable_diagnostics=True and fit."
        return "\n  ".join([f"Detected {report['n_plateaus']} plateau(s).", *report["warnings"]])

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        matrix = self._tags.matrix
        tags.input_tags.one_d_array = not matrix
        tags.input_tags.two_d_array = matrix is not False
        tags.target_tags.required = True
        tags.transformer_tags = TransformerTags()
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_state(self, state))

    # A built-in calibrator defines ``_solve`` or ``_fit_one``, and ``_build_model``. The other
    # hooks are optional.

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        """Return the learned attributes for each training set."""
        return sets.each_subset(self._fit_one)

    def _fit_one(self, rows: Rows) -> Learned:
        raise NotImplementedError(f"{type(self).__name__} must define fit and transform.")

    def _build_model(self) -> Model:
        """Return the map that the learned attributes define."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        if self._needs_kind or self.input is not None:
            check_input(self.input)
        check_direction(getattr(self, "increasing", None))
        self._bounds()

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        are_logs = self._takes_logs()
        kind = "log_probability" if are_logs else self.input
        rows_sum_to_one = x.ndim == 2 and not self._is_multilabel
        # Half precision arrives as float32, and its rounding shows in the exponentials.
        bits = 8 if are_logs and x.dtype == source.backend.xp.float32 else 53
        check_score_kind(source, "X", x, extent, kind, rows_sum_to_one, bits, self.has_rest_)

    def _check_targets(self, rows: Rows) -> None:
        if self._needs_kind:
            check_unit_targets(rows, type(self).__name__)

    def _check_learned(self) -> None:
        """Refuse saved attributes that each pass their rule, but do not fit together."""

    def _solves_sets_apart(self) -> bool:
        """Say whether ``_solve`` takes one set at a time, since it makes choices from the data."""
        return getattr(self, "increasing", None) == "auto"

    def _may_make_folds(self) -> bool:
        """Say whether it or a member may search. Otherwise only a flat fit reads the groups."""
        has_auto_penalty = isinstance(getattr(self, "penalty", None), str)
        return self._solves_sets_apart() or has_auto_penalty or hasattr(self, "calibrator")

    def _may_be_flat(self, learned: Learned) -> bool:
        """Say whether a fit could be flat because the outcome runs against ``increasing``."""
        return False

    def _uses_every_score(self) -> bool:
        """Say whether the fit constrains each step between distinct scores, so cannot pool them."""
        return False

    def _pools_well(self) -> bool:
        """Say whether its fit to a summary can replace its fit to the rows."""
        needs_rows = self.enable_diagnostics or self._uses_every_score()
        return not needs_rows and splits_at_random(getattr(self, "cv", 2))

    def _score_kind(self) -> ScoreKind | None:
        """Return what the scores must be. A wrapper may take that from its member."""
        return declared_kind(self) or ("probability" if self._needs_kind else None)

    def _current_tags(self) -> CalibratorTags:
        """Return the class's tags, as the parameters change them."""
        in_passes = self._tags.passes_only
        in_passes = in_passes and not (self._solves_sets_apart() or self.enable_diagnostics)
        return replace(self._tags, score_kind=self._score_kind(), passes_only=in_passes)

    # Scores that are converted to probabilities

    def _takes_logs(self) -> bool:
        return self._score_kind() == "log_probability"

    def _conversion(self) -> AsProbabilities | None:
        if self._takes_logs():
            return AsProbabilities("log_probability")
        must_clip = self.input == "clipped" and not self._needs_kind
        return AsProbabilities("clipped") if must_clip else None

    def _for_probabilities(self) -> Self:
        """Return a copy that takes the converted scores."""
        return self._copy(input="probability" if self._needs_kind else None)

    def _converted(self, sets: TrainingSets) -> tuple[Self, TrainingSets]:
        """Return the calibrator on which to call ``_solve``, and the sets to give it."""
        conversion = self._conversion()
        if conversion is None:
            return self, sets
        return self._for_probabilities(), sets.with_rows(sets.rows.with_scores(conversion.apply))

    def _after_conversion(self, model: Model) -> Model:
        """Return a model of the scores as the caller gives them."""
        conversion = self._conversion()
        return model if conversion is None else Converted(conversion, model)

    # The floor and the cap

    def _bounds(self, width: int = 1, default: Range = UNBOUNDED) -> Range:
        """Return the checked floor and cap. One that cannot bind is infinite."""
        low, high = default
        is_unit = getattr(self, "clip_output", self._is_unit) and self.input != "value"
        least, most = (0.0, 1.0) if is_unit else UNBOUNDED
        if self.y_min is not None:
            low = least if self.y_min == -np.inf else check_number("y_min", self.y_min, least, most)
        if self.y_max is not None:
            high = most if self.y_max == np.inf else check_number("y_max", self.y_max, least, most)
        if low > high:
            raise ValueError(f"y_min must not exceed y_max, found {low:g} and {high:g}.")
        if width > 1 and (low > least or high < most):
            raise ValueError(f"y_min and y_max need one column of scores, found {width}.")
        return low if low > least else -np.inf, high if high < most else np.inf

    def _bounded(self, model: Model) -> Model:
        bounds = self._bounds(self.n_features_in_)
        return model if bounds == UNBOUNDED else Clamped(model, bounds)

    # Fitting, and the fitted state

    def _fit_data(self, data: Data, fit_one: Callable[[Rows], Learned] | None = None) -> Self:
        """Fit in place, on a call's unchecked arguments. ``fit_one`` replaces ``_solve``."""
        self._forget()
        self._check_parameters()
        tags = self._current_tags()
        with open_rows(
            data,
            ("passes", "summary") if tags.passes_only else ARRAYS_OR_SUMMARY,
            None if self.input == "columns" else tags.score_kind,  # columns are passed on as is
            self,
            self._takes_segments,
            matrix=tags.matrix,
            multilabel=self._is_multilabel,
            keep_halves=self._keeps_halves,
            ignore_index=ignore_index_of(self),
            reads_groups=self._may_make_folds(),
        ) as rows:
            return self._fit_rows(rows, fit_one)

    def _fit_rows(self, rows: Rows, fit_one: Callable[[Rows], Learned] | None = None) -> Self:
        """Fit in place, on rows that have passed the shared input checks."""
        if check_flag("enable_diagnostics", self.enable_diagnostics) and rows.pooled is not None:
            raise ValueError(
                "enable_diagnostics needs the rows in memory, found a summary, a Dask array or a "
                "stream. Leave it out, or call .compute() on rows that fit."
            )
        with once_each():
            solver, sets = self._converted(checked_sets(self, TrainingSets(rows)))
            (learned,) = sets.each_subset(fit_one) if fit_one else solve(solver, sets)
        extent = None
        if not rows.is_masked:
            extent = rows.tightened().x_range if rows.has_weightless else rows.x_range
        self._set_learned(
            learned, max(1, rows.n_classes) - rows.has_other_class, rows.names, extent
        )
        self.pooled_ = learned.get("pooled_", rows.is_approximate)
        if rows.has_other_class:
            self.has_rest_ = True
        if self.enable_diagnostics:
            be, x = rows.backend, sets.rows.weighted_only().x
            values = solver._fitted_copy(learned, sets.rows)._build_model().apply(be, x)
            self.diagnostics_ = plateau_report(be, be.widen(x), values)
        return self

    def _fit_sets(self, sets: TrainingSets, progress: bool | None = None) -> list[Self]:
        """Return a fitted copy for each training set. Their scores include any "other" class."""
        sets = checked_sets(self, sets)
        fits = solve(*self._converted(sets), progress)
        return [self._fitted_copy(learned, sets.rows) for learned in fits]

    def _copy(self, **changes: Any) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(vars(self), **changes)
        return other

    def _fitted_copy(self, learned: Learned, rows: Rows) -> Self:
        fitted = self._copy()
        extent = None if rows.is_masked else rows.x_range
        fitted._set_learned(learned, max(1, rows.n_classes), rows.names, extent)
        return fitted

    def _set_learned(
        self, learned: Learned, n_features: int, names: Sequence[str] | None, extent: Range | None
    ) -> None:
        self._forget()
        self.__dict__.update({name: learned[name] for name in self._learned_rules})
        self.n_features_in_ = n_features
        if names is not None:  # as in scikit-learn, it is otherwise absent
            self.feature_names_in_ = np.array(names, object)
        self.training_range_ = extent
        self.diagnostics_ = None

    def _forget(self) -> None:
        """Drop what the last fit learned, so that a failed fit leaves nothing stale."""
        for name in (*self._learned_rules, *_FIT_ATTRIBUTES, "has_rest_", "pooled_"):
            self.__dict__.pop(name, None)

    def _fitted_model(self) -> Model:
        if not vars(self).keys() >= {"n_features_in_", *self._learned_rules}:
            raise NotFittedError(f"This {type(self).__name__} is not fitted; call fit first.")
        model = self._bounded(self._after_conversion(self._build_model()))
        return WithOtherClass(model) if self.has_rest_ else model

    def _reads(self, segments: SegmentLabels, has_layout: bool = False) -> bool:
        """Say whether it needs segments, and refuse them if not."""
        if segments is not None and not self._takes_segments:
            raise ValueError(f"segments need a SegmentedCalibrator, found {self!r}.")
        if has_layout and self._takes_segments:
            raise ValueError("With segments, X must be one column, with no layout or dtype given.")
        return self._takes_segments

    def _predict(self, X: Any, segments: SegmentLabels) -> Any:
        self._reads(segments)
        return _applying.apply_model(self, self._fitted_model(), X)

    def _as_configured(self, values: Any, X: Any) -> Any:
        """Give results the shape of ``X``, or the kind of frame that ``set_output`` asked for."""
        if n_axes(values) == 1 and n_axes(X) == 2:
            values = values[:, None]
        library = vars(self).get("_sklearn_output_config", {}).get("transform", "default")
        if library == "default" or isinstance(values, float) or is_lazy(values):
            return values
        names = self.get_feature_names_out().tolist()
        return frames.as_frame(library, on_host("X", values).reshape(-1, len(names)), names, X)

    def _is_unmodified(self) -> bool:
        """Say whether no subclass of the user's overrides ``fit`` or ``transform``."""
        cls = type(self)
        built_in: Any = next(base for base in cls.__mro__ if base.__module__.startswith("calibre."))
        return cls.fit is built_in.fit and cls.transform is built_in.transform
