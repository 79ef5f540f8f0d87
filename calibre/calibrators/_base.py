"""What every calibrator shares."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._crossfit import check_budget, search
from .._curve import Curve, Model, clipped, deliver
from .._folds import TooFewRowsError, is_count
from .._messages import once_each, tracked, warn
from .._plateaus import plateau_report
from .._rows import Rows
from .._scoring import check_scoring_name, mean_loss
from .._solvers.points import TrainingSets
from .._validation import (
    Range,
    check_flag,
    check_option,
    check_probability_range,
    check_query,
    check_row_sums,
    check_rows,
    check_seed,
)
from ..backends._api import Array, Backend, NotDistributedError, entered, ingest, is_dask, lazily


class Fitted(NamedTuple):
    model: Model
    attributes: dict[str, Any] = {}  # noqa: RUF012 - never changed
    """Learned values to publish on the calibrator."""


class BaseCalibrator(BaseEstimator):
    """The base of all calibrators: a scikit-learn estimator from scores to probabilities.

    To write your own, subclass it and define ``fit`` and ``transform``.

    Parameters
    ----------
    enable_diagnostics : bool
        Have a built-in, one-dimensional calibrator describe its plateaus in ``diagnostics_``.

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

    _takes_matrix: ClassVar[bool] = False
    _distributes: ClassVar[bool] = False
    """Whether ``_solve`` can fit rows in Dask chunks."""
    _model: Model
    n_features_in_: int
    enable_diagnostics = False

    def __init__(self, *, enable_diagnostics: bool = False) -> None:
        self.enable_diagnostics = enable_diagnostics

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the map from scores to probabilities.

        Parameters
        ----------
        X, y : array-like
            Scores on any device, and 0/1 labels or real targets.
        sample_weight : array-like, optional
            Weights act as repeats, and a zero weight as an absent row.
        groups : array-like, optional
            Rows that must share a fold when an ``"auto"`` parameter is selected.
        """
        self._forget()
        self._check_parameters()
        if is_dask(X):
            self._check_distributed()
        with entered(X, distributed=True) as be:
            rows = check_rows(be, X, y, sample_weight, groups, matrix=self._takes_matrix)
            return self._fit_rows(rows)

    def transform(self, X: Any) -> Any:
        """Return float64 probabilities on the device of ``X``, or a float for a scalar.

        For a Dask array the result is lazy, and bad values are reported when it is computed.
        """
        model = self._fitted_model()
        if is_dask(X):  # the copy keeps a later fit from changing the lazy result
            return lazily(partial(BaseCalibrator.transform, copy.copy(self)), X, self._takes_matrix)
        with entered(X) as be:
            x, extent, scalar = check_query(be, "X", X, matrix=self._takes_matrix)
            if self._takes_matrix and x.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X must have {self.n_features_in_} columns, as in fit, found {x.shape[1]}."
                )
            self._check_scores(be, x, extent)
            return deliver(be, model.apply(be, x), scalar)

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Any:
        """Fit, then transform the same rows. For honest values use ``cross_val_calibrate``."""
        if sample_weight is not None:
            fit_params["sample_weight"] = sample_weight
        with once_each():
            self.fit(X, y, **fit_params)
            return self.transform(X)

    def predict(self, X: Any) -> Any:
        """Return the same values as :meth:`transform`."""
        return self.transform(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the negative Brier score of the calibrated values, so that higher is better."""
        with entered(X) as be:
            rows = check_rows(be, X, y, sample_weight, matrix=self._takes_matrix)
            values = be.compact(be.widen(ingest(be, "X", self.transform(X))))
            return -mean_loss("brier", rows, be.xp.reshape(values, rows.x.shape))

    def has_diagnostics(self) -> bool:
        """Say whether the last fit had ``enable_diagnostics=True``."""
        return self.get_diagnostics() is not None

    def get_diagnostics(self) -> dict[str, Any] | None:
        """Return :func:`~calibre.run_plateau_diagnostics` of the training rows, or ``None``."""
        return getattr(self, "diagnostics_", None)

    def diagnostic_summary(self) -> str:
        """Describe the plateaus of the fit in words."""
        found = self.get_diagnostics()
        if found is None:
            return "Diagnostics are not available. Set enable_diagnostics=True and fit."
        return "\n  ".join([f"Detected {found['n_plateaus']} plateau(s).", *found["warnings"]])

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = not self._takes_matrix
        tags.input_tags.two_d_array = self._takes_matrix
        tags.target_tags.required = True
        tags.transformer_tags = TransformerTags()
        return tags

    # What each calibrator supplies

    def _check_parameters(self) -> None:
        """Refuse bad constructor arguments."""

    def _score_kind(self) -> str | None:
        """Say whether scores must be ``"probability"`` or ``"logit"``; ``None`` allows either."""
        return None

    def _check_scores(self, backend: Backend, x: Array, extent: Range) -> None:
        """Refuse finite scores that this calibrator cannot take."""
        if self._score_kind() == "probability":
            hint = " For logits or other real scores, use a calibrator with input='logit'."
            check_probability_range("X", extent, hint)
            if x.ndim == 2:
                check_row_sums(backend, "X", x)

    def _check_targets(self, rows: Rows) -> None:
        """Refuse or warn of targets that do not suit this calibrator."""

    def _searches(self) -> bool:
        """Say whether a parameter is selected from the data, so that sets cannot share a solve."""
        return False

    def _solve(self, sets: TrainingSets) -> Sequence[Fitted]:
        """Fit each training set; there is just one if the calibrator searches."""
        raise NotImplementedError(f"{type(self).__name__} must define fit and transform.")

    # The protocol through which cross-validation shares work between folds

    def _is_unmodified(self) -> bool:
        kind = type(self)
        return kind.fit is BaseCalibrator.fit and kind.transform is BaseCalibrator.transform

    def _check_distributed(self) -> None:
        if not self._distributes or self._searches() or self.enable_diagnostics:
            raise NotDistributedError(f"Fitting {self!r}")

    def _fit_sets(self, sets: TrainingSets, progress: bool = False) -> list[Model]:
        self._check_parameters()
        self._admit(sets.rows)
        if not self._searches():
            return [fitted.model for fitted in self._solve(sets)]
        numbers = tracked(range(len(sets)), progress, "folds")
        return [self._solve(TrainingSets(sets.subset(number)))[0].model for number in numbers]

    def _fit_rows(self, rows: Rows) -> Self:
        self._check_parameters()
        diagnose = check_flag("enable_diagnostics", self.enable_diagnostics)
        with once_each():
            self._admit(rows)
            fitted = self._solve(TrainingSets(rows))[0]
        found = None
        if diagnose:
            be, x = rows.backend, rows.weighted_only().x
            found = plateau_report(be, be.widen(x), fitted.model.apply(be, x))
        self._publish(fitted, max(1, rows.n_classes), found)
        return self

    # Fitted state

    def _admit(self, rows: Rows) -> None:
        if bool(rows.n_classes) != self._takes_matrix:
            shape = "(n, k)" if self._takes_matrix else "(n,) or (n, 1)"
            raise ValueError(
                f"X must have shape {shape} for {type(self).__name__}, found {tuple(rows.x.shape)}."
            )
        self._check_scores(rows.backend, rows.x, rows.x_range)
        self._check_targets(rows)

    def _forget(self) -> None:
        """Drop what the last fit published, so that a failed fit leaves nothing stale."""
        for name in self.__dict__.pop("_published", ()):
            self.__dict__.pop(name, None)

    def _publish(self, fitted: Fitted, n_features: int, diagnostics: dict[str, Any] | None) -> None:
        state = {"_model": fitted.model, "n_features_in_": n_features, **fitted.attributes}
        state["diagnostics_"] = diagnostics
        if isinstance(fitted.model, Curve):
            state["calibration_curve_"] = fitted.model
        self.__dict__.update(state, _published=tuple(state))

    def _fitted_model(self) -> Model:
        if "_model" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted; call fit first.")
        return self._model


class TakesInput(BaseCalibrator):
    """A calibrator with the parameter ``input``."""

    input: str

    def _check_parameters(self) -> None:
        check_option("input", self.input, ("probability", "logit"))

    def _score_kind(self) -> str:
        return self.input


class ClippedOutput(BaseCalibrator):
    """A calibrator with the parameter ``clip_output``."""

    clip_output: bool

    def _check_targets(self, rows: Rows) -> None:
        if check_flag("clip_output", self.clip_output) and not rows.unit_targets:
            warn(
                f"y runs from {rows.y_range[0]:g} to {rows.y_range[1]:g}, but clip_output=True "
                "cuts results off at 0 and 1. Convert a label coding such as -1/1 or 1/2 with "
                "y == positive_label, or pass clip_output=False."
            )

    def _limited(self, curve: Curve) -> Curve:
        return clipped(curve) if self.clip_output else curve


class Searching(ClippedOutput):
    """A calibrator that can select parameters by cross-validation."""

    cv: Any
    scoring: str
    max_cv_samples: int | None
    random_state: Any

    def _check_search(self) -> None:
        is_count(self.cv)
        check_scoring_name(self.scoring)
        check_budget(self.max_cv_samples)
        check_seed(copy.deepcopy(self.random_state))

    def _select(
        self, solve: Callable[..., Sequence[Fitted]], candidates: list[dict[str, Any]], rows: Rows
    ) -> dict[str, Any]:
        """Choose keywords for ``solve(sets, ...)``; the first candidate is the most regular."""
        try:
            return search(
                partial(_Candidate, solve),
                candidates,
                rows,
                cv=self.cv,
                scoring=self.scoring,
                max_cv_samples=self.max_cv_samples,
                random_state=self.random_state,
                movable=True,
            )
        except TooFewRowsError as error:
            warn(
                f"There are too few rows to select 'auto' parameters, so {type(self).__name__} "
                f"takes its most regular candidate. {error}"
            )
            return candidates[0]


class _Candidate:
    """One setting in a calibrator's own search, which fits checked sets and nothing else."""

    def __init__(self, solve: Callable[..., Sequence[Fitted]], **setting: Any) -> None:
        self._solve = partial(solve, **setting)

    def _is_unmodified(self) -> bool:
        return True

    def _fit_sets(self, sets: TrainingSets, progress: bool = False) -> list[Model]:
        return [fitted.model for fitted in self._solve(sets)]
