"""Fit a calibrator on each training set and apply it to the rows held out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._data.folds import Folds, Partition, small_integers
from .._data.rows import Rows
from .._solvers.training_sets import TrainingSets
from .._types import Array
from .._utils.cached import cached_property
from ..backends._api import Integers
from .fitting import fit_models
from .models import Model, apply_each


class CrossFit:
    """Rows and their folds, on which any number of calibrators can be tried."""

    def __init__(self, rows: Rows, folds: Folds) -> None:
        self.rows = rows
        self.folds = folds
        self.sets = TrainingSets(rows, folds)

    @cached_property
    def held_positions(self) -> Integers | None:
        """The rows held out, fold after fold; ``None`` if that is each row once, in its place."""
        if isinstance(self.folds, Partition):
            return None
        return np.concatenate([held for _, held in self.folds.indices])

    @cached_property
    def held(self) -> Rows:
        positions = self.held_positions
        if positions is None:
            return self.rows
        return self.rows.take(self.rows.backend.from_host(positions))

    @cached_property
    def _held_folds(self) -> Array:
        if isinstance(self.folds, Partition):
            return self.folds.numbers
        numbers = np.arange(self.folds.count, dtype=small_integers(np, self.folds.count))
        sizes = [held.size for _, held in self.folds.indices]
        return self.rows.backend.from_host(np.repeat(numbers, sizes))

    def check_held_weight(self) -> None:
        if not self.held.total_weight > 0:
            raise ValueError("cv must hold out a row of positive weight, found none.")

    def apply(self, models: Sequence[Model]) -> Array:
        """Return, for each of ``held``, the value of the model that did not train on it."""
        return self.rows.source.map(partial(apply_each, models), self.held.x, self._held_folds)

    def predict(self, calibrator: Any, progress: bool = False) -> Array:
        """Return the calibrator's out-of-fold value for each of ``held``."""
        return self.apply(fit_models(calibrator, self.sets, progress))
