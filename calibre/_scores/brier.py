"""The Brier score: ``(p - y)**2``."""

from typing import Any

from .._types import Array
from .base import Score


class Brier(Score):
    name = "brier"
    field = "brier_score"
    title = "Brier score"
    needs_unit_targets = False

    def loss(self, xp: Any, y: Array, p: Array) -> Array:
        return (p - y) ** 2


BRIER = Brier()
