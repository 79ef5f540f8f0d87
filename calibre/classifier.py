"""A scikit-learn classifier with calibrated probabilities."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from scipy.special import softmax
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from ._crossfit import contract
from ._crossfit.splitting import build_folds
from ._inputs.checks import check_rows, refuse_follow_up
from ._inputs.columns import check_indexes, check_query
from ._inputs.kind import score_kind
from ._inputs.rows import Rows
from ._inputs.segments import check_segments
from ._inputs.weights import DeclaredWeights, undeclared
from ._sources.memory import ON_HOST
from ._sources.routing import PASSES, choose_route
from ._types import CV, AnyCalibrator, ArrayLike, Labels, Seed
from ._utils.messages import warn
from .backends._api import EPS, HOST, Floats, frames, on_host
from .calibrators import OneVsRestCalibrator, PlattCalibrator, SegmentedCalibrator, Uncalibrated
from .exceptions import NotDistributedError
from .persistence._upgrade import upgraded_state

__all__ = ["CalibratedClassifier"]


def _check_not_lazy(*arguments: Any) -> None:
    if any(choose_route(argument, PASSES) == "passes" for argument in arguments):
        raise NotDistributedError("CalibratedClassifier")


def _scores_pairs(estimator: Any) -> bool:
    """Say whether ``decision_function`` gives a column for each pair of classes."""
    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    settings = inner.get_params().items()
    return any(k.endswith("decision_function_shape") and v == "ovo" for k, v in settings)


def _columns_of(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in ``classes``, which a frozen estimator need not sort."""
    order = np.argsort(classes)
    return order[np.searchsorted(classes, labels, sorter=order)]


def _scores(
    estimator: Any, X: Any, classes: np.ndarray, calibrator: Any, fitting: bool = True
) -> Floats:
    """Return the estimator's scores, in the kind and the shape that the calibrator takes."""
    tags = contract.tags_of(calibrator)
    kind = tags.score_kind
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
    if margins and kind in ("probability", "log_probability"):
        values = softmax(values, axis=1)
        margins = False
    # A class can be absent from a training fold.
    scores = np.full((len(values), classes.size), values.min() - 36 if margins else 0.0)
    scores[:, _columns_of(estimator.classes_, classes)] = values
    if kind == "log_probability":
        with np.errstate(divide="ignore"):
            scores = np.log(scores)
    elif kind == "logit" and not margins:
        scores = np.log(np.maximum(scores, EPS))
    if classes.size > 2:
        return scores
    if margins or kind == "logit":
        scores = scores - scores[:, :1]
    return scores if tags.matrix else scores[:, 1].copy()


def _takes_groups(estimator: Any) -> bool:
    if contract.is_search(estimator):  # whose splitter warns of groups that it does not use
        return bool(get_routing_for_object(estimator.cv).consumes("split", ["groups"]))
    return bool(has_fit_parameter(estimator, "groups"))


def _for_rows(parameters: dict[str, Any], n_rows: int, index: np.ndarray) -> dict[str, Any]:
    """Cut down those fit parameters that have a value for each row."""

    def is_by_row(value: Any) -> bool:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        return tuple(shape[:1]) == (n_rows,)

    return {k: _safe_indexing(v, index) if is_by_row(v) else v for k, v in parameters.items()}


def _column(X: Any, key: Any, names: Sequence[str] | None) -> Any:
    """Return a column by its name or position in the fit, whose columns had these ``names``."""
    try:
        if names:
            name = key if isinstance(key, str) else names[key]
            key = (frames.column_names(X) or names).index(name)
        column = _safe_indexing(np.array(X, object) if isinstance(X, list) else X, key, axis=1)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"segment_columns must list names or positions of columns of X, found {key!r}."
        ) from error
    return column.toarray().ravel() if issparse(column) else column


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
    cv : int, splitter, iterable of index pairs or array of fold numbers
        As in :func:`make_folds`.
    random_state : int, Generator, RandomState or None
        For the folds.
    segment_columns : list of str or int, or dict, optional
        For two classes, the names or positions of the columns of ``X`` by which to calibrate. The
        estimator still gets all of ``X``. Unless ``calibrator`` is a :class:`SegmentedCalibrator`,
        it becomes the shared fit of one. A dict maps each column to a function that declares it,
        such as :func:`numeric_segments` or :func:`categorical_segments`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns.
    estimator_, calibrator_ : estimator
        The fitted clones.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> CalibratedClassifier(GaussianNB()).fit(X, y).predict_proba(X[:1]).round(1)
    array([[1., 0., 0.]])
    """

    # It uses these itself, so scikit-learn's routing brings them without being asked.
    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": True}

    def __init__(
        self,
        estimator: BaseEstimator,
        calibrator: AnyCalibrator | None = None,
        *,
        cv: CV = 5,
        random_state: Seed = 0,
        segment_columns: Sequence[str | int] | Mapping[Any, Callable[..., Any]] | None = None,
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.cv = cv
        self.random_state = random_state
        self.segment_columns = segment_columns

    def _calibrator(self, n_classes: int) -> Any:
        calibrator: Any = self.calibrator
        if calibrator is None:
            has_probabilities = hasattr(self.estimator, "predict_proba")
            calibrator = PlattCalibrator(input="probability" if has_probabilities else "logit")
        contract.check_calibrator(calibrator)
        if self.segment_columns is not None and not contract.takes_segments(calibrator):
            calibrator = SegmentedCalibrator(calibrator)
        if n_classes > 2 and contract.takes_segments(calibrator):
            raise ValueError(f"{calibrator!r} needs two classes, found {n_classes}.")
        if n_classes > 2 and contract.tags_of(calibrator).matrix is False:
            return OneVsRestCalibrator(calibrator)
        return calibrator

    def _estimator_parameters(
        self, weights: Floats | None, groups: Any, fit_params: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the keywords for the estimator's ``fit``."""
        if get_config()["enable_metadata_routing"]:
            given = {"sample_weight": weights, "groups": groups}
            metadata = {name: value for name, value in given.items() if value is not None}
            try:
                return dict(process_routing(self, "fit", **metadata, **fit_params).estimator.fit)
            except UnsetMetadataPassedError:
                # Weights reach an estimator that names them even if it has made no request.
                if fit_params or not has_fit_parameter(self.estimator, "sample_weight"):
                    raise
        parameters = dict(fit_params)
        if weights is not None and (keyword := contract.weight_keyword(self.estimator)):
            parameters.setdefault(keyword, weights)
        elif weights is not None:
            warn(f"{self.estimator!r} takes no sample_weight; only the calibrator uses them.")
        if groups is not None and _takes_groups(self.estimator):
            parameters["groups"] = groups
        return parameters

    def _segments(self, X: Any, segments: Any) -> Any:
        """Return the columns of ``X`` that ``segment_columns`` lists, or else those given."""
        keys = self.segment_columns
        if (keys is None) == (segments is None):
            raise ValueError(
                f"Segments must be given once, found {'none' if keys is None else 'two sets'}. "
                "Pass segments= to fit and to each prediction; or list columns of X in "
                "segment_columns, which is the way that works in a search or a server."
            )
        if isinstance(keys, Mapping):
            return [declare(_column(X, key, self._names)) for key, declare in keys.items()]
        if keys is None:
            return segments
        return [_column(X, key, self._names) for key in np.array(keys, object).flat] or {}

    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        refuse_follow_up("y", y, may_be_matrix=False)
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        frozen = isinstance(self.estimator, FrozenEstimator)
        classes = np.asarray(self.estimator.classes_) if frozen else np.unique(y)
        if classes.size < 2:
            raise ValueError(f"y must hold at least two classes, found {classes.size} class(es).")
        if (unknown := y[~np.isin(y, classes)]).size:
            raise ValueError(f"y must hold the frozen estimator's classes, found {unknown[0]!r}.")
        return y, classes

    def fit(
        self,
        X: ArrayLike | Sequence[object],
        y: Labels,
        sample_weight: ArrayLike | None = None,
        groups: Labels | None = None,
        *,
        segments: Labels | Mapping[Any, Labels] | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the calibrator on out-of-fold scores, and the estimator on all rows.

        A class that is missing from the calibration rows, or that no fold's estimator could learn
        before it was scored, keeps its uncalibrated share, with a warning.

        Parameters
        ----------
        X : array-like
            Whatever the estimator takes.
        y : array-like of shape (n,)
            Labels of any type.
        sample_weight : array-like of shape (n,), optional
            For the calibrator, and for the estimator if it takes them.
        groups : array-like of shape (n,), optional
            Rows that must share a fold. They also go to an estimator that takes them, such as a
            search with a ``GroupKFold``.
        segments : array-like, frame or dict of columns, optional
            For a :class:`SegmentedCalibrator`, in the place of ``segment_columns``.
        **fit_params : dict
            For the estimator's ``fit``; those with a value for each row are cut down to each fold.
            Under metadata routing, the estimator gets what it has requested.

        Returns
        -------
        self
            Fitted.

        Raises
        ------
        ValueError
            If there are fewer than two classes, or the estimator gives no scores.
        TypeError
            If nothing takes one of ``fit_params``.
        """
        for name in ("estimator_", "calibrator_", "classes_"):
            self.__dict__.pop(name, None)
        alias = get_routing_for_object(self.cv).split.requests.get("groups")
        groups = fit_params.pop(alias, groups)  # a splitter may request them by another name
        weights = undeclared(sample_weight)
        _check_not_lazy(X, y, weights, groups)
        if not any(hasattr(self.estimator, m) for m in ("predict_proba", "decision_function")):
            raise ValueError(
                f"estimator must have predict_proba or decision_function, found {self.estimator!r}."
            )
        named = {"X": X, "y": y, "sample_weight": weights, "groups": groups}
        index = check_indexes(named)
        labels, classes = self._labels(y)
        X, labels = indexable(X, labels)
        codes = _columns_of(labels, classes)
        blank = np.broadcast_to(np.float32(0), (labels.size, classes.size))
        rows = check_rows(ON_HOST, blank, codes, sample_weight, groups, matrix=True)
        rows = replace(rows, index=index)
        calibrator = self._calibrator(classes.size)
        if contract.takes_segments(calibrator):
            self._names = frames.column_names(X)
            segments = self._segments(X, segments)
            columns = check_segments(HOST, "segments", segments, "X", labels.size, named, rows.w)
            rows = replace(rows, segments=tuple(columns))
        elif segments is not None and isinstance(self.estimator, FrozenEstimator):
            fit_params["segments"] = segments  # refused below, like any other keyword
        elif segments is not None:
            raise ValueError(
                "segments need two classes and calibrator=SegmentedCalibrator(), found "
                f"calibrator={self.calibrator!r}."
            )
        if isinstance(self.estimator, FrozenEstimator):
            if fit_params:
                raise TypeError(
                    f"fit got keywords that nothing takes, {sorted(fit_params)}: a FrozenEstimator "
                    "is not refitted. The calibrator takes sample_weight and groups, and segments "
                    "if it is a SegmentedCalibrator."
                )
            estimator = self.estimator
            scores = _scores(estimator, X, classes, calibrator)
        else:
            weights = None if weights is None else on_host("sample_weight", weights).ravel()
            parameters = self._estimator_parameters(weights, groups, fit_params)
            estimator = clone(self.estimator).fit(X, labels, **parameters)
            held, scores = self._out_of_fold(calibrator, classes, X, labels, rows, parameters)
            rows = rows.take(held)
        self.calibrator_ = self._fitted_calibrator(calibrator, scores, rows, classes)
        self.estimator_ = estimator
        self.classes_ = classes
        return self

    def _out_of_fold(
        self,
        calibrator: Any,
        classes: np.ndarray,
        X: Any,
        y: np.ndarray,
        rows: Rows,
        parameters: dict[str, Any],
    ) -> tuple[np.ndarray, Floats]:
        """Return the rows scored by an estimator that knew their class, and their scores."""
        held, scores, unlearnt = [], [], set()
        for train, test in build_folds(rows, self.cv, self.random_state).pairs(HOST):
            # The estimator gives no probability to a class that it never saw, whatever the row.
            is_known = np.isin(y[test], y[train])
            unlearnt.update(y[test[~is_known]].tolist())
            test = test[is_known]
            if not test.size or np.unique(y[train]).size < 2:
                continue
            seen, unseen = _safe_indexing(X, train), _safe_indexing(X, test)
            if get_tags(self.estimator).input_tags.pairwise:
                seen, unseen = (_safe_indexing(part, train, axis=1) for part in (seen, unseen))
            keywords = _for_rows(parameters, y.size, train)
            fitted = clone(self.estimator).fit(seen, y[train], **keywords)
            held.append(test)
            scores.append(_scores(fitted, unseen, classes, calibrator))
        if not held:
            raise ValueError("cv must hold out a row whose class is also in its training set.")
        if unlearnt:
            warn(
                f"Rows of {len(unlearnt)} class(es) were held out with none left to train on, and "
                f"do not count for the calibrator: {reprlib.repr(sorted(unlearnt))}."
            )
        return np.concatenate(held), np.concatenate(scores)

    @staticmethod
    def _fitted_calibrator(calibrator: Any, scores: Floats, rows: Rows, classes: np.ndarray) -> Any:
        """Fit a clone on the scores, which are checked as any input is."""
        weights: Any = rows.given_weights()
        if rows.weight_kind is not None and weights is not None:
            weights = DeclaredWeights(weights, rows.weight_kind)
        segments, logs = rows.segments, contract.takes_logs(calibrator)
        rows = check_rows(ON_HOST, scores, rows.y, weights, rows.groups, matrix=None, are_logs=logs)
        (present,) = np.nonzero(rows.label_weights(classes.size))
        if present.size == 1:
            warn(
                f"The calibration rows are all of class {classes.tolist()[present[0]]!r}, so every "
                "class keeps its uncalibrated share."
            )
            kind = contract.tags_of(calibrator).score_kind or score_kind(rows)
            calibrator = Uncalibrated(input=kind, matrix=scores.ndim == 2)
        return contract.fit_clone(calibrator, replace(rows, segments=segments))

    def predict_proba(
        self,
        X: ArrayLike | Sequence[object],
        *,
        segments: Labels | Mapping[Any, Labels] | None = None,
    ) -> Floats:
        """Return calibrated probabilities.

        Parameters
        ----------
        X : array-like
            Whatever the estimator takes.
        segments : array-like, frame or dict of columns, optional
            If :meth:`fit` was given them.

        Returns
        -------
        ndarray of shape (n, k)
            With a column for each of ``classes_``.
        """
        check_is_fitted(self, "calibrator_")
        _check_not_lazy(X)
        scores = _scores(self.estimator_, X, self.classes_, self.calibrator_, fitting=False)
        are_logs = contract.takes_logs(self.calibrator_)
        x = check_query(ON_HOST, "X", scores, matrix=scores.ndim == 2, are_logs=are_logs)[0]
        if not contract.takes_segments(self.calibrator_):
            model = contract.model_of(self.calibrator_)
        else:
            segments = self._segments(X, segments)
            model = self.calibrator_._checked_model(HOST, segments, "X", X, len(scores))
        margin = EPS if self.calibrator is None else 0.0  # the default never forecasts 0 or 1
        p = np.clip(model.apply(HOST, x), margin, 1 - margin)
        return p if scores.ndim == 2 else np.column_stack([1 - p, p])

    def predict(
        self,
        X: ArrayLike | Sequence[object],
        *,
        segments: Labels | Mapping[Any, Labels] | None = None,
    ) -> np.ndarray:
        """Return the class with the highest calibrated probability.

        Parameters
        ----------
        X, segments : array-like
            As in :meth:`predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            One of ``classes_`` a row.
        """
        best = self.predict_proba(X, segments=segments).argmax(axis=1)
        return self.classes_[best]

    def score(
        self,
        X: ArrayLike | Sequence[object],
        y: Labels,
        sample_weight: ArrayLike | None = None,
        *,
        segments: Labels | Mapping[Any, Labels] | None = None,
    ) -> float:
        """Return the accuracy of :meth:`predict`.

        Parameters
        ----------
        X, y, sample_weight, segments : array-like
            As in :meth:`fit`.

        Returns
        -------
        float
            The share of the weight whose class is right.
        """
        predicted = self.predict(X, segments=segments)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def get_metadata_routing(self) -> MetadataRouter:
        """Say where metadata goes, for scikit-learn's routing.

        Returns
        -------
        MetadataRouter
            It uses ``sample_weight`` and ``groups`` itself, and routes to ``cv`` and the estimator.
        """
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )
        return router.add(estimator=self.estimator, method_mapping=mapping)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the estimator was fitted on."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if the estimator has them."""
        return self.estimator_.feature_names_in_

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_state(self, state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags
