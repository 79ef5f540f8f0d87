"""Temperature scaling."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from .._crossfit.contract import CalibratorTags
from .._crossfit.models import Model
from .._data.options import check_number
from .._data.rows import Rows
from .._solvers.temperature import fit_temperature, softmax
from .._solvers.training_sets import TrainingSets
from .._types import Array, ScoreKind
from .._utils.messages import warn
from ..backends._api import Backend, map_pieces
from ._base import BaseCalibrator
from ._core import Learned, TakesInput
from ._learned import read_positive


class Temperature(NamedTuple):
    temperature: float
    logits: bool

    def apply(self, backend: Backend, x: Array) -> Array:
        return map_pieces(backend, lambda be, x: softmax(be, x, self.logits, self.temperature), x)


class TemperatureScaler(TakesInput, BaseCalibrator):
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

    _learned_rules: ClassVar = {"temperature_": read_positive}
    _tags = CalibratorTags(matrix=True, passes_only=True)
    temperature_: float

    def __init__(
        self, *, max_log_temperature: float = 3.0, input: ScoreKind = "probability"
    ) -> None:
        self.max_log_temperature = max_log_temperature
        self.input = input

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("max_log_temperature", self.max_log_temperature, 0, 300, exclusive=True)

    def _fit_one(self, rows: Rows) -> Learned:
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
        return {"temperature_": found.temperature}

    def _build_model(self) -> Model:
        return Temperature(self.temperature_, self.input == "logit")

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        return sets.each_subset(self._fit_one)
