"""Move calibrated probabilities to a new base rate."""

import copy
import reprlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from .. import _operations as op
from .._crossfit.contract import CalibratorTags, Model, fit_clone, is_built_in, read_calibrator
from .._inputs.batch import n_axes
from .._inputs.checks import Data
from .._inputs.columns import Range, check_column_order
from .._inputs.options import check_integer, check_level
from .._inputs.rows import Rows
from .._inputs.saved import optional
from .._solvers.prior import (
    likeliest_ratio,
    mean_forecast,
    priors_for_mean,
    row_likelihood,
    shifted,
    shrunk_prior,
)
from .._sources.memory import RowSource
from .._sources.routing import ARRAYS_OR_SUMMARY, Routes, open_rows
from .._sources.summary.building import width_of
from .._sources.summary.pooling import pooled_if_large
from .._sources.summary.summary import Summary
from .._statistics.bins import in_old_quantile_bins
from .._statistics.variance import Units
from .._types import Array, ArrayLike, Labels, ScoreKind
from ..backends._api import Backend, Floats, frames, is_lazy, map_pieces, on_host
from ._applying import AsProbabilities
from ._base import BaseCalibrator, SegmentLabels
from ._fitting import Learned
from ._segmented import BySegment

_SUM_SLACK = 0.011
"""Shares that were written with two decimals, such as three of 0.33, still pass."""
_LEAST_SHARE = 1e-100
_DEVIATIONS = 4.0
_MOST_MISFIT = 0.02
_MOST_UNEXPLAINED = 0.1
"""Imperfect calibration may leave ``_MOST_MISFIT``, plus this share of the change, at any size."""
_VANISHED = 1e-6
_MOST_BIAS = 0.15
"""How far the old scores' mean may be from the prior, as a share of the rarer outcome."""


def _check_prior(name: str, value: Any) -> float | Floats:
    """Return a base rate, or the shares of the classes."""
    index = frames.index_of(value)
    if index is not None and not index.is_monotonic_increasing:
        raise ValueError(
            f"{name} must be in the order of the columns, found a Series whose index is not "
            "sorted, as value_counts() leaves it. Call .sort_index(), or pass .to_numpy()."
        )
    shares = on_host(name, value).astype(np.float64)
    if shares.ndim == 1 and name.startswith("new"):  # where a class may be absent
        shares[shares == 0] = _LEAST_SHARE
    if shares.ndim > 1 or not shares.size or not ((shares >= _LEAST_SHARE) & (shares < 1)).all():
        raise ValueError(
            f"{name} must be a base rate, or a share for each class, above 0 and below 1; found "
            f"{reprlib.repr(value)}."
        )
    if not shares.ndim:
        return float(shares)
    if abs(shares.sum() - 1) > _SUM_SLACK:
        raise ValueError(f"{name} must sum to 1 over the classes, found {shares.sum():g}.")
    return shares


def _shares(prior: float | Floats) -> Floats:
    """Return the share of every class, which for a base rate is two of them."""
    return np.array([1 - prior, prior]) if isinstance(prior, float) else prior / np.sum(prior)


def _independent_rows(rows: Rows) -> float:
    """Return the observations, or Kish's effective number, over the groups' design effect."""

    def squares(be: Backend, w: Array) -> float:
        return float(be.xp.sum(rows.per_observation((w / heaviest) ** 2)))

    heaviest = rows.weight_range[1]
    if rows.count_unit is None:
        total = rows.source.reduce(sum, squares, rows.w, whole=True)
        count = (rows.total_weight / heaviest) ** 2 / total
    else:
        count = rows.observations()
    if rows.groups is None or not rows.source.in_memory:
        return count
    residuals = (rows.x[:, -1] if rows.n_classes else rows.x) - float(mean_forecast(rows)[-1])
    grouped, plain = (Units.of(rows, by).spread(residuals).variance for by in (rows.groups, None))
    return count * (plain / grouped if grouped > plain else 1.0)


def _check_mean(prior: Floats, means: Floats, n_old: float) -> None:
    """Refuse old scores that are far from calibrated to the prior."""
    variances = prior * (1 - prior)
    excess = np.abs(means - prior) - _DEVIATIONS * np.sqrt(variances / n_old)
    if np.maximum(excess, 0).sum() > 2 * _MOST_BIAS * (1 - prior.max()):
        worst = prior.size - 1 if prior.size == 2 else excess.argmax()
        raise ValueError(
            f"old_scores must be calibrated to old_prior, found a mean of {means[worst]:.3g} for "
            f"class {worst}, whose share is {prior[worst]:.3g}. Calibrate the scores first, and "
            "give the base rate of the rows that old_scores are from."
        )


def _distance(a: Floats, b: Floats) -> float:
    return float(4 * np.sum((np.sqrt(a) - np.sqrt(b)) ** 2))


def _as_column(rows: Rows, score: Callable[..., Array] | None) -> Rows:
    return replace(rows, x=rows.source.map(score, rows.x, ndim=1, sampled=True)) if score else rows


def _check_misfit(old: Rows, new: Rows, ratio: Floats, n_old: float, n_new: float) -> None:
    """Refuse new scores that the ratios do not explain.

    If only the classes' shares change, by the ratios ``r``, then the old rows weighted by ``p @ r``
    are distributed as the new ones. Over bins with shares ``a`` of those and ``b`` of these,

        misfit = 4 * sum((sqrt(a) - sqrt(b)) ** 2)

    which is close to the population stability index, and stays finite where a bin has emptied.
    """
    weight = partial(row_likelihood, ratio / ratio.max())
    old = replace(old, y=old.source.map(weight, old.x, ndim=1, sampled=True))
    change = 0.0
    # A matrix is binned along the shift, and then by its top probability.
    for score in (weight, lambda be, p: be.xp.max(p, axis=1)) if old.n_classes else (None,):
        before, after = in_old_quantile_bins(_as_column(old, score), _as_column(new, score))
        original, expected, observed = (
            v / v.sum() for v in (before.weight, before.events, after.weight)
        )
        change = max(change, _distance(original, observed))
        variances = 1 / n_new + expected / np.maximum(original, 1e-300) / n_old
        noise = _DEVIATIONS * np.sqrt(2 * variances @ variances)
        allowed = np.hypot(noise, _MOST_MISFIT + _MOST_UNEXPLAINED * change)
        if _distance(expected, observed) > variances.sum() + allowed:
            worst = np.abs(expected**0.5 - observed**0.5).argmax()
            raise ValueError(
                "The mix of rows changed, not just the base rate: one range of scores holds "
                f"{observed[worst]:.1%} of the new rows, where old_scores at the likeliest new "
                f"rate put {expected[worst]:.1%}. Calibrated scores need no shift for a new mix. "
                "Otherwise pass new_prior, or calibrate on new labels."
            )


def _checked_prior(old: Rows, new: Rows, prior: Floats) -> Floats:
    """Estimate the new shares from old and new probabilities, and check that they explain both."""
    n_old = _independent_rows(old)
    n_new = _independent_rows(new)
    means = mean_forecast(old)
    _check_mean(prior, means, n_old)
    # Measured from the old scores' own mean, a bias that all the scores share is no shift.
    ratio, trust = likeliest_ratio(new, means, 1 / (1 / n_old + 1 / n_new))
    _check_misfit(old, new, ratio, n_old, n_new)
    favoured = mean_forecast(new)
    if trust and favoured.max() > 0.5 and ratio[favoured.argmax()] < _VANISHED:
        raise ValueError(
            "The mix of rows changed, not just the base rate: the scores moved so far that class "
            f"{favoured.argmax()} would have to be gone, yet they give it {favoured.max():.0%}. "
            "Calibrated scores need no shift for a new mix. Otherwise pass new_prior."
        )
    # Where the old scores show no bias, the prior is that mean without its noise.
    if trust and not likeliest_ratio(old, prior, n_old)[1]:
        ratio, _ = likeliest_ratio(new, prior, n_new)
    return shrunk_prior(prior, ratio, trust)


class ShiftedModel(NamedTuple):
    """``p * ratio / sum(p * ratio)``, where ``inner`` gives p; for one column it gives p[1]."""

    inner: Model
    ratio: Floats
    matrix: bool

    def _piece(self, be: Backend, p: Array) -> Array:
        p = be.widen(p)
        if self.matrix:
            moved = p * be.from_host(self.ratio)
            return moved / be.xp.sum(moved, axis=1, keepdims=True)
        return shifted(p, float(self.ratio[0] / self.ratio[1]))

    def apply(self, backend: Backend, x: Array) -> Array:
        return map_pieces(backend, self._piece, self.inner.apply(backend, x))

    def _describe(self, x: op.Node) -> op.Node:
        p = self.inner._describe(x)
        if self.matrix:
            moved = p * self.ratio
            return moved / op.row_sum(moved)
        moved = p * float(self.ratio[1] / self.ratio[0])
        return moved / (moved + (1 - p))


class PriorShift(BySegment):
    """Move calibrated probabilities to a new base rate, which is given or found without labels.

    Each class's probability is multiplied by its new share over its old one, and the row is scaled
    to sum to 1. That undoes down-sampling, class weights or a case-control design. It is right
    where only the shares of the classes have changed, and not what each class looks like.

    Parameters
    ----------
    old_prior : float, or array-like of shape (k,), optional
        The base rate that the probabilities are calibrated to, or for a matrix each class's share.
        After resampling or class weights, that is the share of the training weight.
    new_prior : float, or array-like of shape (k,), optional
        The same for the rows on which they will be used. By default ``fit`` estimates it from old
        and new scores, and shrinks it towards the old one as far as the change could be noise.
    calibrator : calibrator, optional
        A built-in one that the scores go through first, and that is saved and exported with the
        shift. A fitted one is used as it is; any other is fitted on ``X`` and ``y``. With a
        :class:`SegmentedCalibrator`, every method takes ``segments``.
    calibration_size : int, optional
        How many rows the probabilities were calibrated on, for an estimate without ``old_scores``.
        Nothing then checks that only the base rate has changed.
    input : {"probability", "logit", "log_probability", "clipped"}
        What the scores are. With a ``calibrator``, that one's own setting holds.
    target_mean : float, optional
        In place of both priors, for one column: ``fit`` finds the shift in log-odds at which the
        results for ``X`` have this weighted mean, after any floor and cap.
    y_min, y_max : float, optional
        For one column, a floor and a cap on the results. By default, those of ``calibrator``.

    Attributes
    ----------
    old_prior_, new_prior_ : float or ndarray
        The values used. For a ``target_mean``, the mean before the shift, and that number shifted.
    calibrator_ : calibrator or None
        The fitted ``calibrator``.

    References
    ----------
    Saerens, Latinne and Decaestecker (2002). Adjusting the outputs of a classifier to new a priori
    probabilities.

    Examples
    --------
    A model was trained on balanced classes, and one case in ten is really an event:

    >>> PriorShift(0.5, 0.1).fit().transform([0.5, 0.9]).round(3)
    array([0.1, 0.5])
    >>> old, new = [0.01, 0.99] * 500, [0.01] * 900 + [0.99] * 100
    >>> round(PriorShift(0.5).fit(new, old_scores=old).new_prior_, 1)
    0.1
    """

    _needs_kind = True
    _array_parameters = ("old_prior", "new_prior")
    old_prior_: Annotated[float | Floats, _check_prior]
    new_prior_: Annotated[float | Floats, _check_prior]
    calibrator_: Annotated[Any, optional(read_calibrator)]
    segments_: Any = property(attrgetter("calibrator_.segments_"), doc="As in ``calibrator_``.")
    segment_names_: Any = property(attrgetter("calibrator_.segment_names_"), doc=segments_.__doc__)
    bin_edges_: Any = property(attrgetter("calibrator_.bin_edges_"), doc=segments_.__doc__)

    def __init__(
        self,
        old_prior: float | ArrayLike | None = None,
        new_prior: float | ArrayLike | None = None,
        *,
        calibrator: BaseCalibrator | None = None,
        calibration_size: int | None = None,
        input: ScoreKind = "probability",
        target_mean: float | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self.target_mean = target_mean
        self.y_min = y_min
        self.y_max = y_max
        self.old_prior = old_prior
        self.new_prior = new_prior
        self.calibrator = calibrator
        self.calibration_size = calibration_size
        self.input = input

    def fit(  # type: ignore[override]
        self,
        X: ArrayLike | Summary | None = None,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: Labels | None = None,
        *,
        old_scores: ArrayLike | Summary | None = None,
        segments: SegmentLabels = None,
        old_segments: SegmentLabels = None,
    ) -> Self:
        """Set up the shift, estimating the new prior if it was not given.

        Parameters
        ----------
        X : array-like of shape (n,) or (n, k), or Summary, optional
            Scores of the new rows: on any device, as a Dask array or as a stream. With both priors
            none are needed.
        y : array-like of shape (n,), optional
            Used only to fit a ``calibrator`` that is not fitted yet, and never for the prior.
        sample_weight : array-like of shape (n,), optional
            Frequency or sampling weights.
        groups : array-like of shape (n,), optional
            Labels of related rows, for the noise of an estimate and the folds of a ``calibrator``.
        old_scores : array-like of shape (m,) or (m, k), or Summary, optional
            Scores like ``X``, of rows whose base rate is ``old_prior``. An estimate needs them for
            its noise, and to check that a new base rate explains ``X``. A summary may be weighted.
        segments, old_segments : array-like, frame, or dict of columns, optional
            For a segmented ``calibrator``, those of ``X`` and of ``old_scores``.

        Returns
        -------
        self
            Fitted.

        Raises
        ------
        ValueError
            If data that are needed were left out, a parameter or the input breaks a rule, or the
            scores differ from ``old_scores`` in a way that no new base rate explains.
        """
        self._forget()
        self._check_parameters()
        if self._must_fit_inner and y is None and not isinstance(X, Summary):
            raise ValueError("calibrator is not fitted. Fit it first, or pass X and y here.")
        names = getattr(self.calibrator, "feature_names_in_", self._class_names())
        if X is not None:
            if n_axes(X) > 2:
                raise ValueError("X must have one or two axes, found more. Reshape it to (n, k).")
            if names is not None and len(names) > 1:
                check_column_order(X, names)
            if not is_lazy(X) and not isinstance(X, Summary):
                self._check_width(self._old_prior(), width_of(X), "X")
            labels = y if self._must_fit_inner else None
            segments = self._declared(segments, self.calibrator)
            data = Data(
                X, labels, sample_weight, groups, segments, ("X", "y"), self._must_fit_inner
            )
            old = Data(old_scores, None, None, None, old_segments, ("old_scores", "y"), False)
            fit_one = None if old_scores is None else partial(self._fit_one, old_data=old)
            return self._fit_data(data, fit_one)
        if self.target_mean is not None:
            raise ValueError("target_mean needs the scores that are to have it, found no X.")
        if self.new_prior is None:
            raise ValueError("Pass new_prior, or X and old_scores to estimate it; found neither.")
        extent = getattr(self.calibrator, "training_range_", None)
        self._set_learned(self._fit_one(None), np.size(self._old_prior()), names, extent)
        return self

    @property
    def shift_(self) -> float | Floats:
        """What is added to the log-odds; for a matrix, to each class's logit."""
        logs = np.log(self._build_model().ratio)
        return logs if self.n_features_in_ > 1 else float(logs[1] - logs[0])

    @property
    def _takes_segments(self) -> bool:  # type: ignore[override]
        return getattr(self._inner, "_takes_segments", False)

    def _reads(self, segments: SegmentLabels, has_layout: bool = False) -> bool:
        """Ignore segments where there is no calibrator, as a Pipeline may route them here too."""
        return self._inner is not None and super()._reads(segments, has_layout)

    def _declared(self, segments: SegmentLabels, inner: Any) -> Any:
        """Return the segments that a fit reads: for a fitted ``inner``, with its bins."""
        if not self._reads(segments) or segments is None:
            return None
        return inner._as_fitted(segments) if hasattr(inner, "n_features_in_") else segments

    def _class_names(self) -> list[str] | None:
        """Return the index of a prior that is a Series indexed by class names."""
        for prior in (self.old_prior, self.new_prior):
            index = frames.index_of(prior)
            if index is not None and all(isinstance(name, str) for name in index):
                return list(index)
        return None

    def _old_prior(self) -> float | Floats:
        """Return the checked ``old_prior``; for a ``target_mean``, a number of the same shape."""
        has_target = self.target_mean is not None
        if has_target == (self.old_prior is not None or self.new_prior is not None):
            found = "both" if has_target else "neither"
            raise ValueError(f"Pass either priors or target_mean, found {found}.")
        if has_target:
            return check_level(self.target_mean, "target_mean")
        return _check_prior("old_prior", self.old_prior)

    @property
    def _must_fit_inner(self) -> bool:
        return self.calibrator is not None and not hasattr(self.calibrator, "n_features_in_")

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.calibration_size is not None:
            check_integer("calibration_size", self.calibration_size, 1)
        old = self._old_prior()
        new = old if self.new_prior is None else _check_prior("new_prior", self.new_prior)
        self._check_together(old, new, self.calibrator)
        self._bounds(np.size(old))

    def _check_learned(self) -> None:
        self._check_together(self.old_prior_, self.new_prior_, self.calibrator_)
        self._check_width(self.old_prior_, self.n_features_in_, "n_features")

    def _check_width(self, prior: float | Floats, width: int, name: str) -> None:
        if self.target_mean is not None and width > 1:
            raise ValueError(f"target_mean needs one column, found {width} in {name}.")
        if np.size(prior) != width:
            raise ValueError(
                f"{name} has {width} column(s), so old_prior must have as many values, found "
                f"{np.size(prior)}."
            )

    def _check_together(self, old: float | Floats, new: float | Floats, inner: Any) -> None:
        if np.shape(old) != np.shape(new):
            raise ValueError(
                f"old_prior and new_prior must have one shape, found {np.shape(old)} and "
                f"{np.shape(new)}."
            )
        if inner is None:
            return
        if not is_built_in(inner) or inner._is_multilabel:
            raise ValueError(
                f"calibrator must be built in, and not for several labels; found {inner!r}. "
                "Leave it out, and shift its results."
            )
        if inner.has_rest_ or not getattr(inner, "clip_output", True):
            raise ValueError(f"calibrator must return whole probabilities, found {inner!r}.")
        if self.input != "probability" and self.input != inner.input:
            raise ValueError(
                f"Give input={self.input!r} to the calibrator, which takes the scores."
            )
        self._check_width(old, getattr(inner, "n_features_in_", np.size(old)), "calibrator")

    def _score_kind(self) -> ScoreKind | None:
        return super()._score_kind() if self._inner is None else self._inner._score_kind()

    def _current_tags(self) -> CalibratorTags:
        inner = self._inner
        tags = super()._current_tags() if inner is None else inner.calibrator_tags()
        passes_only = tags.passes_only or not (self._must_fit_inner or self._takes_segments)
        return replace(tags, matrix=np.ndim(self._old_prior()) > 0, passes_only=passes_only)

    def _conversion(self) -> None:
        """Convert nothing first, since the model does."""

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        if self._inner is None:
            super()._check_scores(source, x, extent)
        else:
            self._inner._check_scores(source, x, extent)

    def _model_before(self, inner: Any, matrix: bool) -> Model:
        return AsProbabilities(self.input, matrix) if inner is None else inner._fitted_model()

    def _chances(self, rows: Rows, inner: Any) -> Rows:
        """Return the rows with their probabilities before the shift."""
        if not self._takes_segments:
            return rows.with_scores(self._model_before(inner, rows.n_classes > 0).apply)
        if rows.segments is None:
            raise ValueError("The calibrator needs each row's segments=, found none.")
        model = inner._model_for(rows.backend, rows.segments, may_warn=True)
        return rows.with_scores(model.apply)

    def _estimate(self, rows: Rows, inner: Any, data: Data | None) -> Floats:
        """Return the new shares of all the classes. ``data`` are the old rows."""
        if data is None and self.calibration_size is None:
            raise ValueError(
                "Estimating new_prior needs the old rows' scores, found none. Call "
                "fit(X, old_scores=...), or pass new_prior if it is known."
            )
        prior = _shares(self._old_prior())
        new = pooled_if_large(self._chances(rows, inner))
        if data is None:
            n_rows = 1 / (1 / _independent_rows(new) + 1 / (self.calibration_size or 1))
            return shrunk_prior(prior, *likeliest_ratio(new, prior, n_rows))
        data = data._replace(segments=self._declared(data.segments, inner))
        by_segment = self._takes_segments
        routes: Routes = ARRAYS_OR_SUMMARY if by_segment else ("passes", "summary")
        kind = self._score_kind()
        with open_rows(data, routes, kind, "PriorShift", by_segment, matrix=None) as old:
            self._check_width(self._old_prior(), max(1, old.n_classes), "old_scores")
            try:
                check_column_order(data.scores, rows.names if old.n_classes else None)
                self._check_scores(old.source, old.x, old.x_range)
                old = self._chances(old, inner)
            except ValueError as error:
                raise ValueError(f"old_scores must follow the rules of X: {error}") from error
            return _checked_prior(pooled_if_large(old), new, prior)

    def _fit_one(self, rows: Rows | None, old_data: Data | None = None) -> Learned:
        old = self._old_prior()
        inner = copy.deepcopy(self.calibrator)
        if rows is not None:
            self._check_width(old, max(1, rows.n_classes), "X")
            inner = fit_clone(inner, rows) if self._must_fit_inner else inner
        if self.new_prior is not None:
            new = _check_prior("new_prior", self.new_prior)
        elif rows is not None and self.target_mean is not None:
            chances = self._chances(rows, inner)
            old, new = priors_for_mean(chances, float(self.target_mean), self._bounds())
        else:
            assert rows is not None
            shares = self._estimate(rows, inner, old_data)
            new = shares if rows.n_classes else float(shares[1])
        return {"old_prior_": old, "new_prior_": new, "calibrator_": inner}

    def _build_model(self) -> ShiftedModel:
        matrix = self.n_features_in_ > 1
        ratio = _shares(self.new_prior_) / _shares(self.old_prior_)
        return ShiftedModel(self._model_before(self.calibrator_, matrix), ratio, matrix)

    def _model_for(self, be: Backend, columns: Any, may_warn: bool = False) -> Model:
        inner = self.calibrator_._model_for(be, columns, may_warn)
        return self._bounded(self._build_model()._replace(inner=inner))
