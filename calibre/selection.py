"""Cross-validation: folds, out-of-fold calibration and parameter search."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, Literal, cast

import numpy as np

from ._crossfit import contract
from ._crossfit.out_of_fold import CrossFit
from ._crossfit.search import search
from ._crossfit.splitting import build_folds, splits_parts
from ._inputs.checks import Data, check_rows
from ._inputs.folds import Partition
from ._inputs.options import check_number, check_option, is_auto
from ._inputs.other_class import without_other_class
from ._inputs.rows import Rows
from ._sources.memory import RowSource, opened, source_in_parts
from ._sources.routing import ARRAYS_OR_PASSES, PASSES, Routes, choose_route, open_rows
from ._statistics.scores import check_scoring_name
from ._types import CV, AnyCalibrator, Array, ArrayLike, Auto, Labels, Scoring, Seed
from ._utils.messages import withheld
from .backends._api import Integers
from .calibrators._fitting import FALLS, RISES
from .exceptions import NotDistributedError

__all__ = ["assign_folds", "cross_val_calibrate", "make_folds", "resolve_auto", "select_by_cv"]


def _rows_to_split(source: RowSource, X: Any, y: Any, groups: Any) -> Rows:
    """Check rows of any shape and kind, which are only to be given folds."""
    return check_rows(
        source, X, y, groups=groups, matrix=None, multilabel=None, are_logs=True, is_for_folds=True
    )


def _rows_for(calibrators: list[Any], data: Data, routes: Routes) -> AbstractContextManager[Rows]:
    """Open the data, checked by rules that suit any of the calibrators."""
    contract.check_segments_are_used(data.segments, calibrators)
    rules = set(map(contract.multilabel_rule, calibrators))
    marks = (mark for mark in map(contract.ignore_index_of, calibrators) if mark is not None)
    return open_rows(
        data,
        routes,
        "log_probability" if any(map(contract.takes_logs, calibrators)) else None,
        matrix=None,
        multilabel=False if rules == {False} else any(rules) or None,
        ignore_index=next(marks, None),
    )


def make_folds(
    X: ArrayLike, y: ArrayLike, *, cv: CV = 5, random_state: Seed = 0, groups: Labels | None = None
) -> list[tuple[Integers, Integers]]:
    """Split rows into folds.

    Shuffled folds assume independent, exchangeable rows. If rows share a patient, a user or a
    game, pass ``groups``; if they are ordered in time, pass ``cv=TimeSeriesSplit()``.

    Parameters
    ----------
    X, y : array-like
        Scores, shaped (n,) or (n, k), and targets.
    cv : int, splitter, iterable of index pairs or array of fold numbers
        An integer gives scikit-learn's shuffled ``StratifiedKFold`` for class labels, ``KFold``
        for other targets, or ``GroupKFold`` with ``groups``. It is capped by the number of rows
        or groups, and for two classes by the size of the rarer. If one of several classes has
        fewer rows than folds, each class's shuffled rows go to the folds in turn.
    random_state : int, Generator, RandomState or None
        One seed gives the same folds on every device.
    groups : array-like, optional
        Hashable labels; a group is never split.

    Returns
    -------
    list of (train_index, validation_index)
        NumPy arrays.

    Raises
    ------
    ValueError
        If ``cv`` has none of these forms, or the rows are too few to split.

    Examples
    --------
    >>> from sklearn.model_selection import TimeSeriesSplit
    >>> x, y = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0, 1, 0, 1, 0, 1]
    >>> [held.tolist() for _, held in make_folds(x, y, groups=list("aabbcc"))]
    [[4, 5], [2, 3], [0, 1]]
    >>> [held.tolist() for _, held in make_folds(x, y, cv=TimeSeriesSplit(2))]
    [[2, 3], [4, 5]]
    """
    with opened(X) as source:
        rows = _rows_to_split(source, X, y, groups)
        return build_folds(rows, cv, random_state).pairs(source.backend)


def assign_folds(
    X: ArrayLike, y: ArrayLike, *, cv: CV = 5, random_state: Seed = 0, groups: Labels | None = None
) -> Array:
    """Return each row's fold number, to pass as ``cv`` and so build the folds only once.

    The arguments and folds are those of :func:`make_folds`. Shuffled folds assume independent,
    exchangeable rows, so pass ``groups`` for related ones. Forward folds are not a partition of
    the rows and have no fold numbers: pass ``cv=TimeSeriesSplit()`` itself to each call.

    Parameters
    ----------
    X, y, cv, random_state, groups : object
        As in :func:`make_folds`.

    Returns
    -------
    array of int8 (int32 past 127 folds)
        On the device of ``X``.

    Raises
    ------
    ValueError
        If ``cv`` does not hold each row out once and train on all the others.

    Examples
    --------
    >>> assign_folds([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1], groups=["a", "a", "b", "b"])
    array([1, 1, 0, 0], dtype=int8)
    """
    in_parts = choose_route(X, PASSES if splits_parts(cv) else ARRAYS_OR_PASSES) == "passes"
    with opened(X, in_parts=in_parts) as source:
        rows = _rows_to_split(source, X, y, groups)
        folds = build_folds(rows, cv, random_state)
        if not isinstance(folds, Partition):
            raise ValueError(
                "cv must hold each row out once and train on all the others to have fold numbers. "
                "Pass it directly, or use make_folds."
            )
        numbers = folds.numbers
        return source.export(numbers if in_parts else source.backend.xp.asarray(numbers, copy=True))


def _check_coverage(positions: Integers, n_rows: int, uncovered: str) -> None:
    times = np.bincount(positions, minlength=n_rows)
    if times.max() > 1:
        raise ValueError(
            f"cv must hold each row out at most once, found row {times.argmax()} in "
            f"{times.max()} validation folds."
        )
    if uncovered == "raise" and positions.size < n_rows:
        raise RuntimeError(
            f"cv leaves {n_rows - positions.size} row(s) in no validation fold, the first at "
            f"position {times.argmin()}. Pass uncovered='nan' to get NaN for them."
        )


def cross_val_calibrate(
    calibrator: AnyCalibrator,
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    cv: CV = 5,
    random_state: Seed = 0,
    groups: Labels | None = None,
    uncovered: Literal["raise", "nan"] = "raise",
    progress: bool | None = None,
    segments: Labels | Mapping[Any, Labels] | None = None,
) -> Array:
    """Return each row's calibrated value from a clone of the calibrator that never saw the row.

    Shuffled folds assume independent, exchangeable rows. For related rows pass ``groups=ids``;
    for rows in time order pass ``cv=TimeSeriesSplit(), uncovered="nan"``.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``transform``
        Left untouched. An ``"auto"`` parameter is selected inside each training fold.
    X, y : array-like
        Scores, shaped (n,) or (n, k), and targets.
    sample_weight : array-like, optional
        Folds are made over the rows of positive weight; the others go to the folds in turn. Each
        row gets one value, so it stays whole whatever its count.
    cv, random_state, groups : object
        As in :func:`make_folds`.
    uncovered : {"raise", "nan"}
        What to do about rows that are in no validation fold.
    progress : bool, optional
        Show a bar when the folds are fitted one by one.
        By default a terminal gets one after two seconds.
    segments : array-like, frame or dict of columns, optional
        For a :class:`SegmentedCalibrator`: each row's segment.
        Unlike groups, they do not bear on the folds.

    Returns
    -------
    array of float64
        In input order, on the device of ``X``.

    Raises
    ------
    ValueError
        If the input breaks a rule, or a row is in two validation folds.
    RuntimeError
        If a row is in none, unless ``uncovered="nan"``.

    Examples
    --------
    >>> from calibre import IsotonicCalibrator
    >>> x, y = [0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 0, 1, 1, 1]
    >>> cross_val_calibrate(IsotonicCalibrator(), x, y, cv=[0, 1, 2, 0, 1, 2])
    array([0. , 0. , 0.2, 0.8, 1. , 1. ])
    """
    contract.check_calibrator(calibrator)
    check_option("uncovered", uncovered, ("raise", "nan"))
    fits_by_passes = contract.is_built_in(calibrator) and contract.tags_of(calibrator).passes_only
    routes = PASSES if fits_by_passes and splits_parts(cv) else ARRAYS_OR_PASSES
    in_parts = choose_route(X, routes) == "passes"
    if in_parts and not fits_by_passes:
        raise NotDistributedError(f"Fitting {calibrator!r}")
    if in_parts:
        cast(Any, calibrator)._check_parameters()  # before the first pass
    data = Data(X, y, sample_weight, groups, segments, names=("X", "y"))
    with _rows_for([calibrator], data, routes) as rows:
        be, source = rows.backend, rows.source
        trial = CrossFit(rows, build_folds(rows, cv, random_state))
        positions = trial.held_positions
        if positions is not None:
            _check_coverage(positions, len(rows), uncovered)
        values = trial.predict(calibrator, progress)
        if positions is not None:
            values = be.scatter(be.from_host(positions), values, len(rows))
        if rows.has_other_class:
            values = source.map(without_other_class, values, width=rows.n_classes - 1)
        if not in_parts and (stream := source_in_parts(X)) is not None:  # it was gathered
            return stream.like(X, source.export(values))
        return source.export(values)


def _combinations(param_grid: Any) -> list[dict[str, Any]]:
    if not isinstance(param_grid, Mapping) or not param_grid:
        raise ValueError(f"param_grid must be a non-empty dict of lists, found {param_grid!r}.")
    axes = []
    for name, values in param_grid.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        listed = list(values) if is_list else []
        if not listed:
            raise ValueError(f"param_grid[{name!r}] must be a non-empty list, found {values!r}.")
        axes.append(listed)
    return [dict(zip(param_grid, values, strict=True)) for values in itertools.product(*axes)]


def select_by_cv(
    calibrator_factory: Callable[..., AnyCalibrator],
    param_grid: Mapping[str, Iterable[Any]],
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    cv: CV = 5,
    scoring: Scoring = "log_loss",
    max_cv_samples: int | None = 20000,
    random_state: Seed = 0,
    groups: Labels | None = None,
    progress: bool | None = None,
    segments: Labels | Mapping[Any, Labels] | None = None,
) -> dict[str, Any]:
    """Return the parameters with the lowest weighted mean held-out loss; the first wins a tie.

    All candidates see the same folds, and the winner is not fitted. One that fails or scores NaN
    is skipped with a warning. Shuffled folds assume independent, exchangeable rows: pass
    ``groups=ids`` for related rows, or ``cv=TimeSeriesSplit()`` for rows in time order.

    Parameters
    ----------
    calibrator_factory : callable
        Takes one combination as keywords and returns a calibrator; a class will do.
    param_grid : dict of lists
        Every combination is tried.
    X, y : array-like
        Scores, shaped (n,) or (n, k), and targets.
    sample_weight : array-like, optional
        The counts of :func:`frequency_weights` are divided among the folds.
    cv : int, splitter, iterable of index pairs or array of fold numbers
        As in :func:`make_folds`.
    scoring : {"log_loss", "brier", "auto"}
        ``"auto"`` is log loss for targets in [0, 1], and otherwise squared error.
    max_cv_samples : int or None
        Search on a subsample of about this size, which keeps row order, whole groups and enough
        of a rare class, reweighted so that the base rate holds. If a candidate takes no weights,
        the classes keep their shares instead.
    random_state, groups : object
        As in :func:`make_folds`.
    progress : bool, optional
        Show a bar over the candidates. By default a terminal gets one after two seconds.
    segments : array-like, frame or dict of columns, optional
        For a :class:`SegmentedCalibrator`: each row's segment.

    Returns
    -------
    dict
        The best combination.

    Raises
    ------
    ValueError
        If the grid is empty, or every candidate fails.

    Examples
    --------
    >>> from calibre import IsotonicCalibrator
    >>> x, y = [0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [1, 1, 1, 0, 0, 0]
    >>> select_by_cv(IsotonicCalibrator, {"increasing": [True, False]}, x, y)
    {'increasing': False}
    """
    if not callable(calibrator_factory):
        raise ValueError(
            f"calibrator_factory must be a class or function, found {calibrator_factory!r}."
        )
    check_scoring_name(scoring)
    candidates = _combinations(param_grid)

    def make(candidate: dict[str, Any]) -> Any:
        calibrator = calibrator_factory(**candidate)
        contract.check_calibrator(calibrator)
        return calibrator

    def predict(trial: CrossFit, candidate: dict[str, Any]) -> Array:
        with withheld(FALLS), withheld(RISES):  # the direction may be what is searched for
            return trial.predict(make(candidate))

    usable = []
    for candidate in candidates:
        with suppress(Exception):  # it fails again in the search, which reports it
            usable.append(make(candidate))
    data = Data(X, y, sample_weight, groups, segments, names=("X", "y"))
    with _rows_for(usable, data, ARRAYS_OR_PASSES) as rows:
        return search(
            predict,
            candidates,
            rows,
            cv=cv,
            scoring=scoring,
            max_cv_samples=max_cv_samples,
            random_state=random_state,
            progress=progress,
            reweight=all(contract.tags_of(calibrator).weights for calibrator in usable),
        )


def resolve_auto(
    parameter_value: float | Auto,
    parameter_name: str,
    parameter_grid: Iterable[float],
    calibrator_factory: Callable[..., AnyCalibrator],
    X: ArrayLike,
    y: ArrayLike,
    *,
    cv: CV = 5,
    scoring: Scoring = "log_loss",
    random_state: Seed = 0,
    minimum_value: float = 0.0,
    sample_weight: ArrayLike | None = None,
    groups: Labels | None = None,
    max_cv_samples: int | None = 20000,
    progress: bool | None = None,
    segments: Labels | Mapping[Any, Labels] | None = None,
) -> float:
    """Return a numeric parameter as a float, or search ``parameter_grid`` if it is ``"auto"``.

    This is for writing calibrators: store the result as ``name_``, and leave the constructor's
    argument alone. The search is that of :func:`select_by_cv`.

    Parameters
    ----------
    parameter_value : float or "auto"
        A number is returned without touching the data.
    parameter_name : str
        The keyword that the factory takes.
    parameter_grid : iterable of float
        The values to try.
    calibrator_factory : callable
        Takes that keyword and returns a calibrator.
    X, y, cv, scoring, random_state : object
        As in :func:`select_by_cv`.
    minimum_value : float
        The least value allowed.
    sample_weight, groups, max_cv_samples, progress, segments : object
        As in :func:`select_by_cv`.

    Returns
    -------
    float
        The value given, or the best one.

    Raises
    ------
    ValueError
        If the value is other text, not finite or under ``minimum_value``.

    Examples
    --------
    >>> from calibre import NearlyIsotonicCalibrator
    >>> x, y = [0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 0, 1, 1, 1]
    >>> resolve_auto("auto", "lam", [2, 1], NearlyIsotonicCalibrator, x, y)
    2.0
    """
    if not is_auto(parameter_name, parameter_value):
        return check_number(parameter_name, parameter_value, minimum_value)
    grid = [check_number(parameter_name, value, minimum_value) for value in parameter_grid]
    best = select_by_cv(
        calibrator_factory,
        {parameter_name: grid},
        X,
        y,
        sample_weight=sample_weight,
        cv=cv,
        scoring=scoring,
        max_cv_samples=max_cv_samples,
        random_state=random_state,
        groups=groups,
        progress=progress,
        segments=segments,
    )
    return float(best[parameter_name])
