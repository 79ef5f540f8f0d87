"""One calibrator for each class."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from .._crossfit.contract import CalibratorTags, check_calibrator, is_built_in, tags_of
from .._crossfit.fitting import fit_sets, model_of
from .._crossfit.models import Model
from .._data.columns import Range
from .._data.folds import moved
from .._data.source import RowSource
from .._solvers.training_sets import TrainingSets
from .._types import AnyCalibrator, Array
from ..backends._api import HOST, Backend, tuning
from ._base import BaseCalibrator
from ._core import Calibrator, Learned
from ._learned import read_calibrators


class OneVsRest(NamedTuple):
    models: Sequence[Model]
    movable: bool = False
    """Whether the models work on any backend, so that a few rows may go to the host."""

    def apply(self, backend: Backend, x: Array) -> Array:
        if self.movable and 0 < x.shape[0] <= min(
            backend.tuning.host_values, tuning.HOST_COLUMN_ROWS
        ):
            return backend.receive(HOST, self.apply(HOST, backend.to_host(x)))
        xp = backend.xp
        columns = (m.apply(backend, backend.compact(x[:, k])) for k, m in enumerate(self.models))
        values = xp.stack([backend.clamp(column, 0.0, 1.0) for column in columns], axis=1)
        values += backend.widen(xp.sum(values, axis=1, keepdims=True) == 0)
        values /= xp.sum(values, axis=1, keepdims=True)
        return values


class OneVsRestCalibrator(BaseCalibrator):
    """Calibrate each column against the other classes, then rescale the rows to sum to 1.

    A row whose columns all come out as zero becomes uniform.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``transform``
        A one-dimensional calibrator, which is cloned for each column.

    Attributes
    ----------
    calibrators_ : list
        The fitted clones.

    Examples
    --------
    >>> from calibre import IsotonicCalibrator
    >>> model = OneVsRestCalibrator(IsotonicCalibrator()).fit([[0.9, 0.1]] * 4, [0, 0, 0, 1])
    >>> model.transform([[0.9, 0.1]])
    array([[0.75, 0.25]])
    """

    _learned_rules: ClassVar = {"calibrators_": read_calibrators}
    _tags = CalibratorTags(matrix=True)
    calibrators_: list[Any]

    def __init__(self, calibrator: AnyCalibrator) -> None:
        self.calibrator = calibrator

    def _check_parameters(self) -> None:
        check_calibrator(self.calibrator)
        if tags_of(self.calibrator).matrix:
            raise ValueError(f"calibrator must take one column, found {self.calibrator!r}.")

    def _current_tags(self) -> CalibratorTags:
        member = tags_of(self.calibrator)
        return CalibratorTags(score_kind=member.score_kind, matrix=True, weights=member.weights)

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        if isinstance(self.calibrator, Calibrator):
            self.calibrator._check_scores(source, x[:, 0], extent)

    def _check_learned(self) -> None:
        if [member.n_features_in_ for member in self.calibrators_] != [1] * self.n_features_in_:
            raise ValueError(
                f"calibrators_ must hold one for each of {self.n_features_in_} classes."
            )

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows = sets.rows.for_small_steps() if is_built_in(self.calibrator) else sets.rows
        folds = moved(sets.folds, sets.rows.backend, rows.backend)
        columns = map(rows.column, range(rows.n_classes))
        by_class = [fit_sets(self.calibrator, TrainingSets(column, folds)) for column in columns]
        return [{"calibrators_": list(members)} for members in zip(*by_class, strict=True)]

    def _build_model(self) -> Model:
        members = self.calibrators_
        return OneVsRest(list(map(model_of, members)), all(map(is_built_in, members)))
