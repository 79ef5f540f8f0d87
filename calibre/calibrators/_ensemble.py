"""A mixture of calibrators, weighted out of fold."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._crossfit.contract import CalibratorTags, check_calibrator
from .._crossfit.counts import divided
from .._crossfit.fitting import fit_clone, model_of
from .._crossfit.models import Model
from .._crossfit.out_of_fold import CrossFit
from .._crossfit.splitting import is_count
from .._data.checks import check_unit_targets
from .._data.losses import each_loss
from .._data.options import check_seed
from .._data.rows import Rows
from .._solvers.mixture import mixture_weights
from .._solvers.training_sets import TrainingSets
from .._types import CV, AnyCalibrator, Array, Seed
from ..backends._api import Backend, Floats, add_all
from ._base import BaseCalibrator
from ._core import Input, Learned, TakesInput
from ._learned import read_calibrators, read_floats
from ._logistic import PlattCalibrator
from ._scaling import VectorScaler
from ._uncalibrated import Uncalibrated
from ._venn_abers import VennAbersCalibrator


class Mixture(NamedTuple):
    models: Sequence[Model]
    weights: Floats

    def apply(self, backend: Backend, x: Array) -> Array:
        pairs = zip(self.weights.tolist(), self.models, strict=True)
        return add_all([weight * model.apply(backend, x) for weight, model in pairs])


class EnsembleCalibrator(TakesInput, BaseCalibrator):
    """Average several calibrators and the scores themselves, with weights fitted out of fold.

    Parameters
    ----------
    calibrators : list, optional
        The members. By default they depend on the rows and classes.
    input : {"probability", "logit", "clipped"}
        What the scores are.
    cv : int, splitter, iterable of index pairs or array of fold numbers
        The folds on which the weights are fitted.
    random_state : int, Generator, RandomState or None
        For the folds.

    Attributes
    ----------
    calibrators_ : list
        The fitted members, of which the first leaves the scores uncalibrated.
    weights_ : ndarray
        One for each member. They sum to 1.

    Examples
    --------
    >>> scores, labels = [0.01] * 200 + [0.99] * 200, [0, 0, 0, 1] * 50 + [0, 1] * 100
    >>> model = EnsembleCalibrator().fit(scores, labels)
    >>> model.transform([0.01, 0.99]).round(1)
    array([0.2, 0.5])
    """

    _learned_rules: ClassVar = {"calibrators_": read_calibrators, "weights_": read_floats}
    _tags = CalibratorTags(matrix=None)
    calibrators_: list[Any]
    weights_: Floats

    def __init__(
        self,
        calibrators: Sequence[AnyCalibrator] | None = None,
        *,
        input: Input = "probability",
        cv: CV = 5,
        random_state: Seed = 0,
    ) -> None:
        self.calibrators = calibrators
        self.input = input
        self.cv = cv
        self.random_state = random_state

    def _check_parameters(self) -> None:
        super()._check_parameters()
        is_count(self.cv)
        check_seed(copy.deepcopy(self.random_state))
        for member in self.calibrators or ():
            check_calibrator(member)

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "EnsembleCalibrator")

    def _searches(self) -> bool:
        return True

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows = sets.rows
        members: list[Any] = [Uncalibrated(input=self.input, matrix=rows.n_classes > 0)]
        if self.calibrators is not None:
            members += self.calibrators
        elif rows.n_classes:
            members += [VectorScaler(input=self.input)]
        else:
            members += [PlattCalibrator(input=self.input), VennAbersCalibrator()]
        trial = CrossFit(*divided(rows, self.cv, self.random_state))
        held, be = trial.held, rows.backend
        losses = [be.to_host(each_loss("log_loss", held, trial.predict(m))) for m in members]
        counts = np.ones(len(held)) if held.w is None else be.to_host(held.w)
        counts = counts * (held.observations() / held.total_weight)
        prior = np.full(len(members), 2 / len(members))
        weights = mixture_weights(np.exp(-np.column_stack(losses)), counts, prior)
        return [{"calibrators_": [fit_clone(m, rows) for m in members], "weights_": weights}]

    def _build_model(self) -> Model:
        return Mixture([model_of(member) for member in self.calibrators_], self.weights_)
