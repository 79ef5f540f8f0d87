"""What every built-in calibrator does, apart from being a scikit-learn estimator.

The learned attributes are the model. A calibrator's ``_solve`` returns them, ``_build_model`` turns
them into a map, and fitting, loading and unpickling all end in ``_set_learned``.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from .._crossfit.contract import CalibratorTags, FitsRows
from .._crossfit.models import Model
from .._crossfit.splitting import is_splitter
from .._curve import Curve
from .._data.columns import Range
from .._data.kind import check_probability_range, check_row_sums
from .._data.options import check_flag, check_number, check_option, is_auto
from .._data.rows import Rows
from .._data.source import RowSource
from .._solvers.curves import clipped
from .._solvers.plateaus import plateau_report
from .._solvers.training_sets import TrainingSets
from .._types import Array, Auto, ScoreKind
from .._utils.messages import once_each, tracked, warn
from ._learned import Rule

Learned: TypeAlias = dict[str, Any]

Input: TypeAlias = Literal["probability", "logit", "clipped"]

_ABOUT_THE_FIT = ("n_features_in_", "feature_names_in_", "training_range_", "diagnostics_")


class Task(NamedTuple):
    """What a comparison or the command line wants a calibrator for."""

    kind: str
    """As :func:`score_kind` returns it."""
    n_classes: int
    cv: Any
    seed: int
    in_each_fold: bool = False
    """Whether the fit will be repeated in each fold of a comparison."""


class Calibrator(FitsRows):
    _learned_rules: ClassVar[dict[str, Rule]] = {}
    """Each learned attribute, with the rule that a saved value must pass."""
    _added_since_release: ClassVar[dict[str, Any]] = {}
    """Parameters and learned attributes that older files lack, with the values that they imply."""
    _task_kinds: ClassVar[tuple[str, ...]] = ("probability", "clipped", "logit", "value")
    """The kinds of task that it is offered for."""
    _tags: ClassVar[CalibratorTags] = CalibratorTags()
    _keeps_halves: ClassVar[bool] = False
    """Whether its fit and its model take ``Stored`` scores, and so need no float32 copy of them."""
    n_features_in_: int
    feature_names_in_: np.ndarray
    training_range_: Range | None
    diagnostics_: dict[str, Any] | None
    enable_diagnostics = False

    # What each calibrator supplies, with _check_parameters

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        """Fit each training set; there is just one if the calibrator searches."""
        raise NotImplementedError(f"{type(self).__name__} must define fit and transform.")

    def _build_model(self) -> Model:
        """Return the map that the learned attributes define."""
        return vars(self)["calibration_curve_"]

    def _searches(self) -> bool:
        """Say whether a parameter is selected from the data, so that sets cannot share a solve."""
        return False

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        """Refuse finite scores that this calibrator cannot take."""
        if self._current_tags().score_kind == "probability":
            hint = " For logits or other real scores, use a calibrator with input='logit'."
            check_probability_range("X", extent, hint)
            if x.ndim == 2:
                check_row_sums(source, "X", x)

    def _check_targets(self, rows: Rows) -> None:
        """Refuse or warn of targets that do not suit this calibrator."""

    def _check_fit(self) -> None:
        """Warn of a final fit that is not what its user would expect."""

    def _check_learned(self) -> None:
        """Refuse saved attributes that pass their own rules, but do not fit together."""

    def _current_tags(self) -> CalibratorTags:
        """Return the class's tags, as the parameters change them."""
        tags = self._tags
        needs_rows = tags.passes_only and (self._searches() or self.enable_diagnostics)
        return replace(tags, passes_only=False) if needs_rows else tags

    @classmethod
    def _for_task(cls, task: Task) -> Self | None:
        """Return an instance that is set up for the task, or ``None`` if it does not suit."""
        taken = inspect.signature(cls).parameters
        # To a calibrator with no ``input``, stray probabilities are like any others.
        kind = "probability" if task.kind == "clipped" and "input" not in taken else task.kind
        if kind not in cls._task_kinds:
            return None
        reusable = is_splitter(task.cv) or isinstance(task.cv, int)
        offered = {
            "input": task.kind,
            "clip_output": task.kind != "value",
            "cv": task.cv if reusable else 5,
            "random_state": task.seed,
        }
        return cls(**{name: value for name, value in offered.items() if name in taken})

    # Fitting

    def _is_unmodified(self) -> bool:
        return True

    def _check_fit_input(self, rows: Rows) -> None:
        self._check_parameters()
        matrix = self._current_tags().matrix
        if matrix is not None and bool(rows.n_classes) != matrix:
            shape = "(n, k)" if matrix else "(n,) or (n, 1)"
            raise ValueError(
                f"X must have shape {shape} for {type(self).__name__}, found {tuple(rows.x.shape)}."
            )
        if rows.is_multilabel != self._is_multilabel:
            raise ValueError(
                "y must have several 0/1 labels a row for MultiLabelCalibrator, and for no other; "
                f"found shape {tuple(rows.y.shape)} for {type(self).__name__}."
            )
        self._check_scores(rows.source, rows.x, rows.x_range)
        self._check_targets(rows)

    def _fit_rows(self, rows: Rows) -> Self:
        diagnose = check_flag("enable_diagnostics", self.enable_diagnostics)
        with once_each():
            self._check_fit_input(rows)
            fitted = self._fitted_copy(self._solve(TrainingSets(rows))[0], rows)
            if rows.has_weightless and not rows.is_masked:
                fitted.training_range_ = rows.tightened().x_range
            fitted._check_fit()
        if diagnose:
            be, x = rows.backend, rows.weighted_only().x
            values = fitted._fitted_model().apply(be, x)
            fitted.diagnostics_ = plateau_report(be, be.widen(x), values)
        self._forget()
        vars(self).update(vars(fitted))
        return self

    def _fit_sets(self, sets: TrainingSets, progress: bool = False) -> list[Self]:
        self._check_fit_input(sets.rows)
        if self._searches():
            numbers = tracked(range(len(sets)), progress, "folds")
            learned: Sequence[Learned] = [
                self._solve(TrainingSets(sets.subset(n)))[0] for n in numbers
            ]
        else:
            learned = self._solve(sets)
        return [self._fitted_copy(each, sets.rows) for each in learned]

    # Fitted state

    def _set_learned(
        self, learned: Learned, n_features: int, names: Sequence[str] | None, extent: Range | None
    ) -> None:
        self._forget()
        vars(self).update({name: learned[name] for name in self._learned_rules})
        self.n_features_in_ = n_features
        if names is not None:  # as in scikit-learn, it is otherwise absent
            self.feature_names_in_ = np.array(names, object)
        self.training_range_ = extent
        self.diagnostics_ = None

    def _fitted_copy(self, learned: Learned, rows: Rows) -> Self:
        fitted = object.__new__(type(self))
        vars(fitted).update(vars(self))
        fitted._set_learned(
            learned, max(1, rows.n_classes), rows.names, None if rows.is_masked else rows.x_range
        )
        return fitted

    def _forget(self) -> None:
        """Drop what the last fit learned, so that a failed fit leaves nothing stale."""
        for name in (*self._learned_rules, *_ABOUT_THE_FIT):
            vars(self).pop(name, None)

    def _fitted_model(self) -> Model:
        if (
            "n_features_in_" not in vars(self)
            or not self._learned_rules.keys() <= vars(self).keys()
        ):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted; call fit first.")
        return self._build_model()


class TakesInput(Calibrator):
    """A calibrator with the parameter ``input``."""

    _task_kinds: ClassVar[tuple[str, ...]] = ("probability", "clipped", "logit")
    input: Input

    def _check_parameters(self) -> None:
        check_option("input", self.input, self._task_kinds)

    def _current_tags(self) -> CalibratorTags:
        kind: ScoreKind = "logit" if self.input == "logit" else "probability"
        return replace(super()._current_tags(), score_kind=kind)

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        if self.input != "clipped":
            super()._check_scores(source, x, extent)


class ClippedOutput(Calibrator):
    """A calibrator with the parameter ``clip_output``."""

    clip_output: bool

    def _check_targets(self, rows: Rows) -> None:
        if check_flag("clip_output", self.clip_output) and not rows.unit_targets:
            warn(
                f"y runs from {rows.y_range[0]:g} to {rows.y_range[1]:g}, but clip_output=True "
                "cuts results off at 0 and 1. Convert a label coding such as -1/1 or 1/2 with "
                "y == positive_label, or pass clip_output=False."
            )

    def _clipped(self, curve: Curve) -> Curve:
        return clipped(curve) if self.clip_output else curve


class Smoothed(TakesInput):
    """A calibrator with the parameters ``input`` and ``smoothing``."""

    smoothing: float | Auto
    smoothing_: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not is_auto("smoothing", self.smoothing):
            check_number("smoothing", self.smoothing, 0, 1)
