"""Fit a calibrator on each training set and apply it to the rows held out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Self, TypeVar

import numpy as np

from .._curve import Curve, pack
from .._inputs.folds import Folds, Partition, Splits, moved, small_integers
from .._inputs.rows import Rows
from .._solvers.training_sets import TrainingSets
from .._sources.summary.pooling import COMPARED_ROWS, is_large, pooled_by_fold
from .._types import Array
from .._utils.messages import tracked
from ..backends._api import Backend, Integers, tuning
from . import contract
from .contract import Model, fit_models, fit_sets, is_built_in, tags_of, takes_segments

T = TypeVar("T")

_FOLDS_AT_ONCE = 10
_SEARCHED_ROWS = 512
_NESTED_FOLDS = (4, 5)
"""With fewer folds a search has too few rows to train on, and with more there are many pairs."""


def _apply_each(models: Sequence[Model], backend: Backend, x: Array, which: Array) -> Array:
    """Apply to each row the model that ``which`` names; curves share one pass."""
    if not x.shape[0]:
        return backend.widen(x)
    curves = [model for model in models if isinstance(model, Curve)]
    if len(curves) == len(models):
        return backend.evaluate(pack(curves), x, which)
    xp = backend.xp
    indexes = [xp.nonzero(which == number)[0] for number in range(len(models))]
    used = [(model, index) for model, index in zip(models, indexes, strict=True) if index.shape[0]]
    values = (model.apply(backend, backend.take(x, index)) for model, index in used)
    if not backend.writable:
        return backend.scatter(xp.concat(indexes), xp.concat(list(values)), x.shape[0])
    out = xp.full(x.shape, np.nan)
    for _, index in used:
        out[index] = next(values)
    return out


class CrossFit:
    """Rows and their folds, on which any number of calibrators can be tried.

    ``held`` are the held-out rows, fold after fold, and ``held_positions`` their positions. For a
    partition, they are all the rows in their own order, and the positions are ``None``.
    """

    def __init__(self, rows: Rows, folds: Folds) -> None:
        self.rows, self.folds = rows, folds
        self.sets = TrainingSets(rows, folds)
        self.held_positions: Integers | None = None
        if isinstance(folds, Partition):
            self.held, self._held_folds = rows, folds.numbers
        else:
            held = [positions for _, positions in folds.indices]
            self.held_positions = np.concatenate(held)
            self.held = rows.take(rows.backend.from_host(self.held_positions))
            numbers = np.arange(folds.count, dtype=small_integers(np, folds.count))
            self._held_folds = rows.backend.from_host(np.repeat(numbers, list(map(len, held))))

    def for_small_steps(self) -> "CrossFit":
        """Return the same rows and folds on the host, if many small fits are quicker there."""
        rows = self.rows.for_small_steps()
        if rows is self.rows:
            return self
        return CrossFit(rows, moved(self.folds, self.rows.backend, rows.backend))

    def pooled(self, for_search: bool = False) -> "CrossFit":
        """Return a summary of each fold, if one column of 0/1 labels is long enough to gain."""
        rows = replace(self.rows, segments=None) if for_search else self.rows
        if for_search:
            gains = rows.binary and not rows.n_classes and len(rows) > _SEARCHED_ROWS
        else:
            gains = is_large(rows, COMPARED_ROWS)
        if not (gains and isinstance(self.folds, Partition)):
            return self
        pooled = pooled_by_fold(rows, self.folds, for_search)
        return self if pooled is None else CrossFit(*pooled)

    def fitted_to(self, other: "CrossFit") -> Self:
        """Train on another form of the same folds, such as their summaries; hold out these rows."""
        self.sets = other.sets
        return self

    def nest(self) -> None:
        """Have the searches inside these shuffled folds use :class:`InnerFolds`."""
        self.sets.is_nested = self.folds.count in _NESTED_FOLDS

    def solved(self, key: Any, solve: Callable[[TrainingSets], Sequence[T]]) -> Sequence[T]:
        """Return a fit for each training set. The ``key`` names it, so that it can be reused."""
        return solve(self.sets)

    def check_held_weight(self) -> None:
        if not self.held.total_weight > 0:
            raise ValueError("cv must hold out a row of positive weight, found none.")

    def apply(self, models: Sequence[Model]) -> Array:
        """Return, for each of ``held``, the value of the model that did not train on it."""
        return self.rows.source.map(partial(_apply_each, models), self.held.x, self._held_folds)

    def predict(self, calibrator: Any, progress: bool | None = None) -> Array:
        """Return the calibrator's out-of-fold value for each of ``held``."""
        be, fold, built_in = self.rows.backend, self._held_folds, is_built_in(calibrator)
        xp, places, values = be.xp, [], []
        # A model may have a knot for each row, so a limited number are kept at a time.
        has_few_knots = self.rows.binary and built_in and tags_of(calibrator).passes_only
        most = tuning.MOST_SHARED_FOLDS if has_few_knots else _FOLDS_AT_ONCE
        if takes_segments(calibrator):
            if not built_in:
                raise ValueError(
                    "A subclass that overrides fit or transform cannot take segments here: "
                    f"{calibrator!r}."
                )
            for number, fitted in enumerate(fit_sets(calibrator, self.sets, progress)):
                places.append(xp.nonzero(fold == number)[0])
                held = replace(self.held, groups=None).take(places[-1])
                values.append(fitted._model_for(be, held.segments).apply(be, held.x))
        elif self.sets.is_nested:
            fitted = contract.fit_once(calibrator, self.sets, self.sets.numbers)
            return self.apply(list(map(contract.model_of, fitted)))
        elif not (windows := self.sets.windows(most)):
            return self.apply(fit_models(calibrator, self.sets, progress))
        else:
            for window in tracked(windows, progress, "folds"):
                models = fit_models(calibrator, self.sets.window(window))
                places.append(xp.nonzero((fold >= window[0]) & (fold <= window[-1]))[0])
                x, which = be.take(self.held.x, places[-1]), be.take(fold, places[-1])
                values.append(_apply_each(models, be, x, which - window[0]))
        return be.scatter(xp.concat(places), xp.concat(values), len(self.held))

    def without_each_fold(self) -> list["InnerFolds"]:
        """Return the folds for a search inside each training set of a partition.

        Each search uses the other outer folds. A fit that leaves out folds j and k predicts j for
        one search and k for the other, so with five folds 10 fits replace 25.
        """
        numbers = self.rows.backend.to_host(self._held_folds)
        pairs = list(combinations(range(self.folds.count), 2))
        masks = ((numbers == first) | (numbers == second) for first, second in pairs)
        sets = TrainingSets(self.rows, Splits([(*(~m).nonzero(), *m.nonzero()) for m in masks]))
        return [InnerFolds(self, fold, sets, pairs) for fold in range(self.folds.count)]


class InnerFolds(CrossFit):
    """One training set of a partition, which is split again by the partition's other folds.

    A fit that leaves out folds j and k predicts j for the search that must not see k, and k for the
    one that must not see j. So five searches need 10 fits, and none sees its held-out labels.
    """

    def __init__(
        self, outer: CrossFit, fold: int, sets: TrainingSets, pairs: list[tuple[int, int]]
    ) -> None:
        be = outer.rows.backend
        index = be.xp.nonzero(outer._held_folds != fold)[0]
        numbers = be.take(outer._held_folds, index)
        numbers = numbers - be.xp.astype(numbers > fold, numbers.dtype)
        super().__init__(outer.rows.take(index), Partition(numbers, outer.folds.count - 1))
        self._pair_sets = sets
        self._own_pairs = [number for number, pair in enumerate(pairs) if fold in pair]

    def solved(self, key: Any, solve: Callable[[TrainingSets], Sequence[T]]) -> Sequence[T]:
        return self._pair_sets.shared_fits(key, solve, self._own_pairs)

    def predict(self, calibrator: Any, progress: bool | None = None) -> Array:
        key = contract.settings_of(calibrator)
        return self.apply(self.solved(key, partial(fit_models, calibrator)))
