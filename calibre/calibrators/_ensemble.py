"""A mixture of calibrators, weighted out of fold."""

import copy
import math
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _operations as op
from .._crossfit import contract
from .._crossfit.contract import Calibrators, CalibratorTags, Model
from .._crossfit.out_of_fold import CrossFit
from .._crossfit.search import OuterFold, search_folds
from .._crossfit.splitting import is_count
from .._inputs.kind import SCORE_KINDS
from .._inputs.options import check_flag, check_option, check_seed
from .._inputs.rows import Rows
from .._inputs.saved import Flag, Floor, Numbers
from .._solvers import logistic
from .._solvers.mixture import mixture_weights
from .._solvers.training_sets import TrainingSets
from .._sources.summary.pooling import pooled_again
from .._types import CV, AnyCalibrator, Array, Auto, ScoreKind, Seed
from .._utils.messages import tracked, warn
from .._utils.public import set_module
from ..backends._api import EPS, LOG_ODDS, Backend, Floats, Integers, map_pieces
from ..exceptions import TooFewRowsError
from ._applying import AsProbabilities, in_blocks
from ._base import BaseCalibrator
from ._fitting import Learned, is_increasing, must_fall, with_direction
from ._isotonic import VennAbersCalibrator
from ._logistic import BetaCalibrator, PlattCalibrator
from ._members import QuietTemperature, members_for_a_matrix
from ._one_vs_rest import described_normalised, normalised
from ._scaling import Scaler

_PSEUDO_ROWS = 2.0
"""The size of a Dirichlet prior on the weights, so that no member gets none by chance."""
_UNCALIBRATED_SHARE = 0.3
"""The uncalibrated member's prior weight, where others have 1. Cross-validation favours it."""
_FLOOR_ROWS = 0.01
_LEAST_FLOOR = 1e-12
_WEIGHING_ROWS = 100_000
_WEIGHING_VALUES = 1 << 21
_FEWEST_WEIGHING_ROWS = 200
"""Limits on the sample that fits the weights."""


def _as_forecasts(backend: Backend, values: Array, x: Array) -> Array:
    """Clip a member's values to [0, 1], and scale a matrix's unmasked classes to sum to 1."""
    values = backend.clamp(values, 0.0, 1.0)
    return values if x.ndim == 1 else normalised(backend, values, backend.widen(x > -math.inf))


def _is_formula(model: Model) -> bool:
    return hasattr(model, "formula") or isinstance(model, AsProbabilities)


class MixtureModel(NamedTuple):
    """``(1 - floor) * sum(weights[m] * models[m](x)) + floor * the uniform forecast``.

    Each model's values are first clipped to [0, 1]. For a matrix, masked classes are then set to 0,
    in the uniform forecast too, and rows are scaled to sum to 1; a row of zeros becomes uniform.
    """

    models: Sequence[Model]
    weights: Floats
    floor: float
    matrix: bool

    def _describe(self, x: op.Node) -> op.Node:
        possible = op.if_less(-math.inf, x, 1.0, 0.0)

        def as_forecasts(values: op.Node) -> op.Node:
            values = op.clip(values, 0, 1)
            if not self.matrix:
                return values
            return described_normalised(values, possible, may_allow_none=False)

        total = (as_forecasts(possible) if self.matrix else op.constant(0.5)) * self.floor
        for weight, model in zip(self.weights.tolist(), self.models, strict=True):
            total = total + as_forecasts(model._describe(x)) * ((1 - self.floor) * weight)
        return total

    def _mixed(self, be: Backend, x: Array, *computed: Array | None) -> Array:
        total: Any = self.floor / 2
        if self.matrix:
            possible = be.widen(x > -math.inf)
            total = possible * (self.floor / be.xp.sum(possible, axis=1, keepdims=True))
        for weight, model, values in zip(self.weights.tolist(), self.models, computed, strict=True):
            values = model.apply(be, x) if values is None else values
            # A formula gives forecasts, but a matrix of scores need not sum to exactly 1.
            if not (hasattr(model, "formula") if self.matrix else _is_formula(model)):
                values = _as_forecasts(be, values, x)
            total += (1 - self.floor) * weight * values
        return total

    def _block(self, backend: Backend, x: Array) -> Array:
        # Closed-form members are evaluated piece by piece, in cache; the others once a block.
        computed = (
            None if _is_formula(model) else model.apply(backend, x) for model in self.models
        )
        return map_pieces(backend, self._mixed, x, *computed)

    def apply(self, backend: Backend, x: Array) -> Array:
        return in_blocks(backend, partial(self._block, backend), x, backend.xp.float64)


def _outcomes(held: Rows) -> tuple[Integers, Floats]:
    """Return the outcomes, as positions in the flattened (rows, classes), and their counts."""
    be = held.backend
    n_classes = max(2, held.n_classes)
    y = be.to_host(held.y)
    w = np.ones(len(held)) if held.w is None else be.to_host(held.w)
    if held.has_classes:
        positions = np.arange(len(held)) * n_classes + y
        counts = w
    else:
        shares = y if held.has_soft_labels else np.column_stack([1 - y, y])
        positions = np.arange(shares.size)
        counts = (shares * w[:, None]).ravel()
    kept = counts > 0
    return positions[kept], counts[kept] * (held.observations() / held.total_weight)


def _chances(trial: CrossFit, member: Any, positions: Integers) -> Floats:
    """Return the probability that a member gives each outcome, out of fold."""
    be = trial.rows.backend
    xp = be.xp
    is_scaler = isinstance(member, Scaler) and contract.is_built_in(member)
    values = trial.predict(member._copy(_is_rough=True) if is_scaler else member)
    if not all(map(math.isfinite, be.extent(values))):
        raise ValueError(f"calibrators must give finite values, found others from {member!r}.")
    p = values if is_scaler else _as_forecasts(be, values, trial.held.x)
    p = xp.stack([1 - p, p], axis=1) if p.ndim == 1 else p
    return be.to_host(be.take(xp.reshape(p, (-1,)), be.from_host(positions)))


def _weights(trial: CrossFit | None, members: list[Any], floor: float) -> Floats:
    if trial is None:
        return np.append(0.5, np.full(len(members) - 1, 0.5 / (len(members) - 1)))
    shares = np.array([_UNCALIBRATED_SHARE] + [1.0] * (len(members) - 1))
    positions, counts = _outcomes(trial.held)
    members_in_turn = tracked(members, None, "members")
    chances = np.column_stack([_chances(trial, member, positions) for member in members_in_turn])
    chances = (1 - floor) * chances + floor / max(2, trial.rows.n_classes)
    return mixture_weights(chances, counts, _PSEUDO_ROWS * shares / shares.sum())


class EnsembleCalibrator(BaseCalibrator):
    """Average several calibrators and the scores themselves, with weights fitted out of fold.

    This is the calibrator to use if you want one answer. The weights maximise the likelihood of the
    held-out outcomes, and each member is then refitted on all rows. Since the uncalibrated scores
    are a member, it is rarely much worse than doing nothing. It never forecasts exactly 0 or 1,
    except for a class that is masked by a logit of -inf.

    Parameters
    ----------
    calibrators : list of calibrators, optional
        The members, which are cloned; each must take the scores that it gets. By default, for one
        column: a temperature, Venn-Abers, and beta calibration (for logits, Platt's), whose mixture
        never falls as the score rises. For a matrix: :class:`MatrixScaler`, or above 100 classes
        :class:`VectorScaler` and up to 500 :class:`TemperatureScaler`; and up to 32 classes also
        two lightly penalised matrix scalers and, if all classes occur and there are at most 2**24
        scores, Venn-Abers for each class.
    input : {"probability", "logit", "log_probability", "clipped"}
        ``"logit"`` takes any real score, whose sigmoid or softmax is the uncalibrated member.
        ``"clipped"`` takes probabilities that may stray outside [0, 1], and clips them.
        ``"log_probability"`` takes their natural logarithms, and the members get ``exp(X)``.
    cv : int, splitter, iterable of index pairs or array of fold numbers
        The folds for the weights, as in :func:`~calibre.make_folds`; ``groups`` are kept whole.
        Under shuffled folds, all the rows of one column take part, pooled into a few hundred cells;
        beyond 16,384 the members are fitted to a :class:`Summary`. Otherwise at most about 100,000
        rows, or 2**21 scores, take part. If the rows are too few to split, the weights are set
        without them, with a warning.
    random_state : int, Generator, RandomState or None
        For the folds and that subsample.
    increasing : bool or "auto", optional
        For one column, as in :class:`IsotonicCalibrator`. It is passed to every member.
    y_min, y_max : float, optional
        For one column, a floor and a cap on the mixture, as in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    calibrators_ : list
        The fitted members. The first leaves the scores uncalibrated, or for a falling fit only
        reverses them. The temperature of one column is a :class:`PlattCalibrator` whose intercept
        is 0.
    weights_ : ndarray
        One for each member. They are positive, and sum to 1.
    floor_ : float
        The weight of the uniform forecast in the mixture: 0.01 over the number of observations.
    increasing_ : bool
        The direction used.

    Examples
    --------
    >>> scores, labels = [0.01] * 200 + [0.99] * 200, [0, 0, 0, 1] * 50 + [0, 1] * 100
    >>> model = EnsembleCalibrator().fit(scores, labels)
    >>> model.transform([0.01, 0.99]).round(1)
    array([0.3, 0.5])
    >>> [type(member).__name__ for member in model.calibrators_]
    ['Uncalibrated', 'PlattCalibrator', 'VennAbersCalibrator', 'BetaCalibrator']
    """

    _tags = CalibratorTags(matrix=None)
    _needs_kind = True
    _outer: OuterFold | None = None
    calibrators_: Calibrators
    weights_: Numbers
    floor_: Floor
    increasing_: Flag

    def __init__(
        self,
        calibrators: Sequence[AnyCalibrator] | None = None,
        *,
        input: ScoreKind = "probability",
        cv: CV = 5,
        random_state: Seed = 0,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self.y_min = y_min
        self.y_max = y_max
        self.increasing = increasing
        self.calibrators = calibrators
        self.input = input
        self.cv = cv
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        is_count(self.cv)
        check_seed(copy.deepcopy(self.random_state))
        members = self.calibrators
        if members is not None and not (isinstance(members, list | tuple) and members):
            raise ValueError(
                f"calibrators must be None or a non-empty list, found {reprlib.repr(members)}."
            )
        for member in members or ():
            contract.check_calibrator(member)
            if self.input == "logit" and contract.tags_of(member).score_kind == "probability":
                raise ValueError(
                    f"calibrators must take logits when input='logit', found {member!r}. Give it "
                    "input='logit' too, or pass probabilities."
                )

    def _current_tags(self) -> CalibratorTags:
        members = self.calibrators if isinstance(self.calibrators, list | tuple) else ()
        weights = all(
            contract.tags_of(member).weights for member in members if hasattr(member, "fit")
        )
        return replace(super()._current_tags(), weights=weights)

    def _for_probabilities(self) -> Self:
        members = self.calibrators and list(map(contract.for_probabilities, self.calibrators))
        return self._copy(input="probability", calibrators=members)

    def _check_learned(self) -> None:
        weights = self.weights_
        n_columns = self.n_features_in_ + self.has_rest_
        widths = [member.n_features_in_ for member in self.calibrators_]
        if widths != [n_columns] * weights.size:
            raise ValueError(
                f"calibrators_ must hold one for each of {weights.size} weights, each for "
                f"{n_columns} column(s), found columns {reprlib.repr(widths)}."
            )
        if (weights < 0).any() or abs(weights.sum() - 1) > 1e-13:
            raise ValueError(
                f"weights_ must be non-negative and sum to 1, found {reprlib.repr(weights)}."
            )

    def _check_targets(self, rows: Rows) -> None:
        super()._check_targets(rows)
        if rows.n_classes and self.increasing not in (None, True):
            raise ValueError(
                f"increasing={self.increasing!r} is for one column, found {rows.n_classes}. Negate "
                "scores that fall with their class's chance, and pass input='logit'."
            )

    def _members(self, rows: Rows, trial: CrossFit | None, increasing: bool) -> list[Any]:
        """Return the unfitted members. The first gives the scores as they are, or reversed."""
        if self.calibrators is not None:
            direction = None if self.increasing is None else increasing
            others = [with_direction(member, direction) for member in self.calibrators]
        elif rows.n_classes:
            others = members_for_a_matrix(rows, self.input, self._outer)
        else:
            searched = rows if trial is None or trial.rows.counts is None else trial.rows
            others = _members_for_a_column(searched, self.input, increasing)
        if increasing:
            return [Uncalibrated(input=self.input, matrix=rows.n_classes > 0), *others]
        return [_Reversed(input=self.input, smoothing=0.0, increasing=False), *others]

    def _solves_sets_apart(self) -> bool:
        return True

    def _pools_well(self) -> bool:
        return super()._pools_well() and all(map(contract.pools_well, self.calibrators or ()))

    def _folds(self, rows: Rows) -> CrossFit | None:
        """Return the folds for the weights, or warn that the rows are too few to split."""
        # Every class of a soft label is an outcome, for which each member's chance is stored.
        width = max(1, rows.n_classes) * (8 if rows.has_soft_labels else 1)
        budget = max(_FEWEST_WEIGHING_ROWS, min(_WEIGHING_ROWS, _WEIGHING_VALUES // width))
        if self._outer is not None:
            return self._outer.inner_folds(budget, self.random_state)
        reweight, pools = self._current_tags().weights, self._pools_well()
        try:
            trial = search_folds(rows, self.cv, budget, self.random_state, reweight, pools)
        except TooFewRowsError as error:
            warn(
                "There are too few rows to fit weights, so EnsembleCalibrator gives the "
                f"uncalibrated scores a weight of 0.5, and the others equal weights. {error}"
            )
            return None
        trial.check_held_weight()
        are_built_in = all(map(contract.is_built_in, self.calibrators or ()))
        return trial.for_small_steps() if are_built_in else trial

    def _fitted(self, member: Any, rows: Rows) -> Any:
        if self._outer is None or rows.backend is not self._outer.rows.backend:
            return contract.fit_clone(member, rows)
        return contract.fit_once(member, self._outer.sets, [self._outer.number])[0]

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows = replace(sets.rows, was_column=False)
        if self._pools_well() and self._outer is None:
            rows = pooled_again(rows)
        if self.calibrators is None:
            rows = rows.for_small_steps()
        increasing = is_increasing(self.increasing, rows)
        if not rows.n_classes and self.increasing != "auto" and must_fall(self.increasing, rows):
            increasing = False
        trial = self._folds(rows)
        members = self._members(rows, trial, increasing)
        floor = max(_FLOOR_ROWS / rows.observations(), _LEAST_FLOOR)
        weights = _weights(trial, members, floor)
        fitted = [self._fitted(member, rows) for member in members]
        for member in fitted:
            if isinstance(member, _BinaryTemperature | _Reversed | QuietTemperature):
                member.__class__ = type(member).__mro__[1]  # its public base, which can be saved
        learned = {"calibrators_": fitted, "weights_": weights, "floor_": floor}
        return [learned | {"increasing_": increasing, "pooled_": rows.is_approximate}]

    def _build_model(self) -> Model:
        models = list(map(contract.model_of, self.calibrators_))
        return MixtureModel(models, self.weights_, self.floor_, self.n_features_in_ > 1)


# The default members. docs/evidence/arena.md says how they were chosen. On its tuning sets, the
# ensemble gains nothing from splines, centered isotonic regression, smoothed or bagged Venn-Abers,
# logistic fits on ranks or with a floor and a ceiling, or the base rate.


@set_module("calibre.calibrators")
class Uncalibrated(BaseCalibrator):
    """The baseline: convert scores to probabilities, and do not calibrate them."""

    def __init__(
        self,
        *,
        input: str = "probability",
        matrix: bool = False,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self.y_min = y_min
        self.y_max = y_max
        self.input = input
        self.matrix = matrix

    def _check_parameters(self) -> None:
        check_option("input", self.input, (*SCORE_KINDS, "value", "percent"))
        check_flag("matrix", self.matrix)
        self._bounds()

    def _current_tags(self) -> CalibratorTags:
        return replace(super()._current_tags(), matrix=self.matrix)

    def _conversion(self) -> None:
        """Convert nothing first, since the conversion is the whole model."""

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        return [{}] * len(sets)

    def _build_model(self) -> Model:
        return AsProbabilities(self.input, self.matrix)


class _BinaryTemperature(PlattCalibrator):
    """Platt scaling with no intercept. Only probabilities are smoothed."""

    def _may_be_flat(self, learned: Learned) -> bool:
        return False

    def _form(self, floor: float | None) -> logistic.Form:
        # Platt's label smoothing, at 1% of its strength, keeps a separable fit finite.
        return super()._form(floor)._replace(lower=np.zeros(1), platt=0.01)

    def _fit_one(self, rows: Rows, solved: Floats | None = None) -> Learned:
        floor, smoothing = None if self.input == "logit" else EPS, float(self.smoothing)
        if solved is None:
            solved = self._form(floor).fit(rows.tightened(), smoothing)[0]
        learned = {"intercept_": 0.0, "floor_": floor, "smoothing_": smoothing}
        return learned | {"slope_": float(solved[1])}


class _Reversed(PlattCalibrator):
    """Return ``1 - p``. It replaces the uncalibrated member in a decreasing ensemble."""

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        floor = None if self.input == "logit" else EPS
        return [{"slope_": -1.0, "intercept_": 0.0, "floor_": floor, "smoothing_": 0.0}] * len(sets)


def _members_for_a_column(rows: Rows, input: ScoreKind, increasing: bool) -> list[Any]:
    """Return unfitted members. They share one smoothing, which is searched for here, once."""
    floor = None if input == "logit" else logistic.log_floor(rows)
    free = logistic.Form(LOG_ODDS, floor, np.full(2, -np.inf), platt=1.0)
    # Floats come far nearer to 0 than to 1. A smoothing of at least EPS treats both ends alike.
    smoothing = 0.0 if floor is None else logistic.best_smoothing(rows.tightened(), free, EPS)
    shared: dict[str, Any] = {"input": input, "increasing": increasing}
    members = [
        _BinaryTemperature(smoothing=smoothing, **shared),
        VennAbersCalibrator(increasing=increasing),
    ]
    if input != "logit":
        return [*members, BetaCalibrator(smoothing=smoothing, **shared)]
    return [*members, PlattCalibrator(**shared)]
