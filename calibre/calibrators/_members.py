"""The default members of an ensemble of a matrix. docs/evidence/arena.md says why these."""

import math
from typing import Any

from .._crossfit.search import OuterFold
from .._inputs.rows import Rows
from .._solvers.leverage import without_far_labels
from .._solvers.scaling import SharedFits, tempered_start
from .._solvers.temperature import Tempered
from .._types import ScoreKind
from ._isotonic import VennAbersCalibrator
from ._one_vs_rest import OneVsRestCalibrator
from ._scaling import MatrixScaler, TemperatureScaler, VectorScaler

_LIGHT_PENALTY = 0.03
"""One scaler has this penalty and another the default, so the weights choose between them."""
_SMOOTH: dict[str, Any] = {"smoothing": 0.03, "penalty": 0.01}
"""Heavy smoothing, with which a scaler uses the leading classes and ignores tiny probabilities."""
_MOST_MATRIX_CLASSES = 100
_MOST_TEMPERATURE_CLASSES = 500
"""Beyond this the weights' sample has too few rows a class to show what vector scaling gains,
so the temperature is left out. That was seen at 1,000 classes; 102 to 999 were not simulated."""
_MOST_FLEXIBLE_CLASSES = 32
"""Beyond this the light penalties and the fits by class take most of the time, for little gain."""
_MOST_SORTED_VALUES = 1 << 24
"""Venn-Abers sorts each column: measured at about 0.3 s a million values."""


class QuietTemperature(TemperatureScaler):
    def _warn_about(self, fit: Tempered) -> None:
        """Say nothing: the user cannot raise the bound, and the other scaler warns of lost rows."""


def members_for_a_matrix(rows: Rows, input: ScoreKind, outer: OuterFold | None) -> list[Any]:
    k, logits = rows.n_classes, input == "logit"
    fits = SharedFits(True) if outer is None else SharedFits.of(outer.sets, outer.number, True)
    near = without_far_labels(rows) if logits else rows
    smoothing = tempered_start(near, logits, k <= _MOST_MATRIX_CLASSES, "auto", fits)[0].smoothing
    if k > _MOST_MATRIX_CLASSES:
        kinds = (
            [VectorScaler, QuietTemperature] if k <= _MOST_TEMPERATURE_CLASSES else [VectorScaler]
        )
        return [kind(input=input, smoothing=smoothing) for kind in kinds]
    members: list[Any] = [MatrixScaler(input=input, smoothing=smoothing)]
    if k > _MOST_FLEXIBLE_CLASSES:
        return members
    members.append(MatrixScaler(input=input, smoothing=smoothing, penalty=_LIGHT_PENALTY))
    members.append(MatrixScaler(input=input, **_SMOOTH))
    if math.prod(rows.x.shape) <= _MOST_SORTED_VALUES and rows.label_weights(k).all():
        by_class = OneVsRestCalibrator(
            VennAbersCalibrator(), input="logit" if logits else "columns"
        )
        members.append(by_class)
    return members
