"""The baseline of a comparison, which is also what it returns when nothing beats it."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from .. import _operations as op
from .._crossfit.contract import CalibratorTags
from .._crossfit.models import Model
from .._data.kind import SCORE_KINDS
from .._data.options import check_flag, check_option
from .._solvers.training_sets import TrainingSets
from .._types import Array, ScoreKind
from ..backends._api import Backend, Softmax, map_pieces, sigmoid
from ._base import BaseCalibrator
from ._core import Learned


class Unchanged(NamedTuple):
    input: str
    matrix: bool = False

    def apply(self, backend: Backend, x: Array) -> Array:
        def piece(be: Backend, x: Array) -> Array:
            x = be.widen(x)
            if self.input == "logit":
                return sigmoid(be.xp, x) if x.ndim == 1 else Softmax(logits=True).values(be, x)
            return be.clamp(x, 0.0, 1.0) if self.input != "value" else x + 0.0

        return map_pieces(backend, piece, x)

    def _describe(self, x: op.Node) -> op.Node:
        if self.input == "logit":
            return op.softmax(x) if self.matrix else op.sigmoid(x)
        return x + 0.0 if self.input == "value" else op.clip(x, 0, 1)


class Uncalibrated(BaseCalibrator):
    """Returns scores as they are, but logits as probabilities."""

    def __init__(self, *, input: str = "probability", matrix: bool = False) -> None:
        self.input = input
        self.matrix = matrix

    def _check_parameters(self) -> None:
        check_option("input", self.input, self._task_kinds)
        check_flag("matrix", self.matrix)

    def _current_tags(self) -> CalibratorTags:
        kind = cast(ScoreKind, self.input) if self.input in SCORE_KINDS else None
        return CalibratorTags(score_kind=kind, matrix=self.matrix)

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        return [{}] * len(sets)

    def _build_model(self) -> Model:
        return Unchanged(self.input, self.matrix)
