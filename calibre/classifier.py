"""A scikit-learn classifier with calibrated probabilities."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from ._crossfit.contract import check_calibrator, tags_of
from ._crossfit.fitting import fit_clone
from ._crossfit.splitting import build_folds
from ._data.checks import check_rows
from ._data.columns import check_indexes
from ._data.source import ON_HOST
from ._types import Seed
from ._utils.messages import warn
from .backends._api import HOST, Floats, is_lazy, on_host
from .calibrators import OneVsRestCalibrator, PlattCalibrator
from .exceptions import NotDistributedError

__all__ = ["CalibratedClassifier"]

_LEAST_PROBABILITY = 2.0**-52


def _weight_keyword(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_keyword(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _scores_pairs(estimator: Any) -> bool:
    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    settings = inner.get_params().items()
    return any(k.endswith("decision_function_shape") and v == "ovo" for k, v in settings)


def _scores(estimator: Any, X: Any, classes: np.ndarray, kind: str | None, fitting: bool) -> Floats:
    """Return a column for each class, as the kind of score that the calibrator takes."""
    has_margins = hasattr(estimator, "decision_function")
    margins = has_margins if kind == "logit" else not hasattr(estimator, "predict_proba")
    if fitting and margins and classes.size > 2 and _scores_pairs(estimator):
        raise ValueError(
            "estimator must score classes, not pairs: set decision_function_shape='ovr'."
        )
    given = estimator.decision_function(X) if margins else estimator.predict_proba(X)
    values = on_host("The estimator's scores", given).astype(np.float64)
    if values.ndim == 1:
        values = np.column_stack([np.zeros_like(values), values])
    if values.shape[1] != len(estimator.classes_):
        raise ValueError(f"estimator must give one score a class, found shape {values.shape}.")
    if margins and kind == "probability":
        values, margins = softmax(values, axis=1), False
    # A class can be absent from a training fold.
    scores = np.full((len(values), classes.size), values.min() - 36 if margins else 0.0)
    scores[:, np.argsort(classes)[np.searchsorted(np.sort(classes), estimator.classes_)]] = values
    if kind == "logit" and not margins:
        scores = np.log(np.maximum(scores, _LEAST_PROBABILITY))
    elif not margins:
        return scores
    return scores - scores[:, :1] if classes.size == 2 else scores


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Calibrate any scikit-learn classifier on its out-of-fold scores, then refit it on all rows.

    Parameters
    ----------
    estimator : classifier
        With ``predict_proba`` or ``decision_function``. A ``FrozenEstimator`` is not refitted, and
        all the rows, which it must not have been trained on, go to the calibrator.
    calibrator : calibrator, optional
        By default :class:`PlattCalibrator`. With more than two classes, a one-dimensional
        calibrator is fitted for each. It gets ``predict_proba``, or ``decision_function`` if it
        has ``input="logit"`` or there is nothing else.
    cv, random_state
        As in :func:`make_folds`.

    Attributes
    ----------
    classes_ : ndarray
    estimator_, calibrator_
        The fitted clones.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> CalibratedClassifier(GaussianNB()).fit(X, y).predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    def __init__(
        self, estimator: Any, calibrator: Any = None, *, cv: Any = 5, random_state: Seed = 0
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.cv = cv
        self.random_state = random_state

    def _calibrator(self, n_classes: int) -> Any:
        calibrator = self.calibrator
        if calibrator is None:
            has_probabilities = hasattr(self.estimator, "predict_proba")
            calibrator = PlattCalibrator(input="probability" if has_probabilities else "logit")
        check_calibrator(calibrator)
        if n_classes > 2 and tags_of(calibrator).matrix is False:
            return OneVsRestCalibrator(calibrator)
        return calibrator

    @staticmethod
    def _input(
        calibrator: Any, estimator: Any, X: Any, classes: np.ndarray, fitting: bool = True
    ) -> Floats:
        tags = tags_of(calibrator)
        scores = _scores(estimator, X, classes, tags.score_kind, fitting)
        return scores if tags.matrix or classes.size > 2 else scores[:, 1].copy()

    def _fitted_estimator(self, X: Any, y: np.ndarray, weights: Floats | None) -> Any:
        keyword = None if weights is None else _weight_keyword(self.estimator)
        return clone(self.estimator).fit(X, y, **({keyword: weights} if keyword else {}))

    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        frozen = isinstance(self.estimator, FrozenEstimator)
        classes = np.asarray(self.estimator.classes_) if frozen else np.unique(y)
        if classes.size < 2:
            raise ValueError(f"y must hold at least two classes, found {classes.size} class(es).")
        if (unknown := y[~np.isin(y, classes)]).size:
            raise ValueError(f"y must hold the frozen estimator's classes, found {unknown[0]!r}.")
        return y, classes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the calibrator on out-of-fold scores, and the estimator on all rows.

        Shuffled folds assume independent rows; ``groups`` keeps related ones in one fold.
        """
        for name in ("estimator_", "calibrator_", "classes_"):
            self.__dict__.pop(name, None)
        if any(map(is_lazy, (X, y, sample_weight, groups))):
            raise NotDistributedError("CalibratedClassifier")
        if not any(hasattr(self.estimator, m) for m in ("predict_proba", "decision_function")):
            raise ValueError(
                f"estimator must have predict_proba or decision_function, found {self.estimator!r}."
            )
        check_indexes({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
        y, classes = self._labels(y)
        X, y = indexable(X, y)
        codes = np.argsort(classes)[np.searchsorted(np.sort(classes), y)]
        blank = np.broadcast_to(np.float32(0), (y.size, classes.size))
        labelled = check_rows(ON_HOST, blank, codes, sample_weight, groups, matrix=True)
        weights = None if sample_weight is None else on_host("sample_weight", sample_weight).ravel()
        calibrator = self._calibrator(classes.size)
        if isinstance(self.estimator, FrozenEstimator):
            estimator, held = self.estimator, np.arange(y.size)
            scores = self._input(calibrator, estimator, X, classes)
        else:
            if weights is not None and _weight_keyword(self.estimator) is None:
                warn(f"{self.estimator!r} takes no sample_weight; only the calibrator uses them.")
            estimator = self._fitted_estimator(X, y, weights)
            pairs = build_folds(labelled, self.cv, self.random_state).pairs(HOST)
            held = np.concatenate([test for _, test in pairs])
            parts = [
                self._held_scores(calibrator, classes, X, y, weights, *p)
                for p in pairs
                if p[1].size
            ]
            scores = np.concatenate(parts)
        columns = (None if c is None else c[held] for c in (codes, weights, labelled.groups))
        self.calibrator_ = fit_clone(calibrator, check_rows(ON_HOST, scores, *columns, matrix=None))
        self.estimator_, self.classes_ = estimator, classes
        return self

    def _held_scores(
        self,
        calibrator: Any,
        classes: np.ndarray,
        X: Any,
        y: np.ndarray,
        weights: Floats | None,
        train: np.ndarray,
        test: np.ndarray,
    ) -> Floats:
        seen, unseen = _safe_indexing(X, train), _safe_indexing(X, test)
        if get_tags(self.estimator).input_tags.pairwise:
            seen, unseen = (_safe_indexing(part, train, axis=1) for part in (seen, unseen))
        fitted = self._fitted_estimator(seen, y[train], None if weights is None else weights[train])
        return self._input(calibrator, fitted, unseen, classes)

    def predict_proba(self, X: Any) -> Floats:
        """Return calibrated probabilities, with a column for each of ``classes_``."""
        check_is_fitted(self, "calibrator_")
        if is_lazy(X):
            raise NotDistributedError("CalibratedClassifier")
        scores = self._input(self.calibrator_, self.estimator_, X, self.classes_, fitting=False)
        p = np.clip(self.calibrator_.transform(scores), 0.0, 1.0)
        return p if scores.ndim == 2 else np.column_stack([1 - p, p])

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest calibrated probability."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags
