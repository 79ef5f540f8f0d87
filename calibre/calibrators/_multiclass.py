"""Calibrators for an (n, k) matrix of class scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._crossfit import check_calibrator, fit_clone, fit_sets, is_built_in
from .._curve import Model
from .._folds import moved
from .._messages import warn
from .._rows import Rows
from .._solvers.points import TrainingSets
from .._solvers.temperature import fit_temperature, softmax
from .._validation import Range, check_number
from ..backends._api import HOST, Array, Backend
from ._base import BaseCalibrator, Fitted, TakesInput

_HOST_ROWS = 1 << 13
"""The host applies a model to a column this long in the time of the launches that it takes."""


class Temperature(NamedTuple):
    temperature: float
    logits: bool

    def apply(self, backend: Backend, x: Array) -> Array:
        return backend.map_rows(lambda be, x: softmax(be, x, self.logits, self.temperature), x)


class OneVsRest(NamedTuple):
    models: Sequence[Model]
    movable: bool = False
    """Whether the models work on any backend, so that a few rows may go to the host."""

    def apply(self, backend: Backend, x: Array) -> Array:
        if self.movable and 0 < x.shape[0] <= min(backend.host_rows, _HOST_ROWS):
            return backend.from_host(self.apply(HOST, backend.to_host(x)))
        xp = backend.xp
        columns = (m.apply(backend, backend.compact(x[:, k])) for k, m in enumerate(self.models))
        values = xp.stack([backend.clamp(column, 0.0, 1.0) for column in columns], axis=1)
        values += backend.widen(xp.sum(values, axis=1, keepdims=True) == 0)
        values /= xp.sum(values, axis=1, keepdims=True)
        return values


class TemperatureScaler(TakesInput):
    """Divide all logits by the one temperature that minimises the log loss.

    No row's order of classes changes. Small probabilities are not floored; rows with zero on their
    true class, whose loss no temperature changes, are left out with a warning.

    Parameters
    ----------
    max_log_temperature : float
        The log of the temperature stays within plus or minus this. Stopping there draws a warning.
    input : {"probability", "logit"}

    Attributes
    ----------
    temperature_ : float

    Examples
    --------
    >>> scaler = TemperatureScaler().fit([[0.9, 0.1]] * 4, [0, 0, 0, 1])
    >>> round(scaler.temperature_, 6), scaler.transform([[0.9, 0.1]]).round(6)
    (2.0, array([[0.75, 0.25]]))
    """

    _takes_matrix = _distributes = True

    def __init__(self, *, max_log_temperature: float = 3.0, input: str = "probability") -> None:
        self.max_log_temperature = max_log_temperature
        self.input = input

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("max_log_temperature", self.max_log_temperature, 0, 300, exclusive=True)

    def _fit_one(self, rows: Rows) -> Fitted:
        logits = self.input == "logit"
        found = fit_temperature(rows, logits, float(self.max_log_temperature))
        if found is None:
            raise ValueError(
                "X must give some row's true class a positive probability, found none."
            )
        if found.n_left_out:
            warn(
                f"{found.n_left_out} row(s) have a probability of zero on their true class, which "
                "no temperature changes, and were left out. Pass logits, with input='logit'."
            )
        if found.at_bound:
            warn(
                f"The temperature stopped at its bound, {found.temperature:.4g}. Raise "
                "max_log_temperature to let it go further."
            )
        return Fitted(Temperature(found.temperature, logits), {"temperature_": found.temperature})

    def _solve(self, sets: TrainingSets) -> Sequence[Fitted]:
        return sets.each_subset(self._fit_one)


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

    _takes_matrix = True

    def __init__(self, calibrator: Any) -> None:
        self.calibrator = calibrator

    def _check_parameters(self) -> None:
        check_calibrator(self.calibrator)
        if isinstance(self.calibrator, BaseCalibrator) and self.calibrator._takes_matrix:
            raise ValueError(f"calibrator must take one column, found {self.calibrator!r}.")

    def _score_kind(self) -> str | None:
        return (
            self.calibrator._score_kind() if isinstance(self.calibrator, BaseCalibrator) else None
        )

    def _check_scores(self, backend: Backend, x: Array, extent: Range) -> None:
        if isinstance(self.calibrator, BaseCalibrator):
            self.calibrator._check_scores(backend, x[:, 0], extent)

    def _solve(self, sets: TrainingSets) -> Sequence[Fitted]:
        movable = is_built_in(self.calibrator)
        rows = sets.rows.for_small_steps() if movable else sets.rows
        folds = moved(sets.folds, sets.rows.backend, rows.backend)
        columns = map(rows.column, range(rows.n_classes))
        if folds is None:
            clones, models = zip(*(fit_clone(self.calibrator, c) for c in columns), strict=True)
            return [Fitted(OneVsRest(models, movable), {"calibrators_": list(clones)})]
        by_class = [fit_sets(self.calibrator, TrainingSets(c, folds)) for c in columns]
        return [Fitted(OneVsRest(models, movable)) for models in zip(*by_class, strict=True)]
