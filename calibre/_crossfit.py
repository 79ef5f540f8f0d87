"""Fit a calibrator on each training set and apply it to the rows held out.

Calibrators are known by protocol. One that offers ``_fit_sets`` fits all sets from shared passes;
any other is cloned and driven through its own ``fit`` and ``transform``.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ._cached import cached_property
from ._chunked_folds import gathered_sample
from ._curve import Model, apply_each
from ._folds import Folds, Partition, build_folds, is_count, moved, small_integers
from ._messages import once_each, tracked, warn
from ._rows import Rows
from ._scoring import check_scoring, mean_loss
from ._solvers.points import TrainingSets
from ._subsample import restrict, subsample
from ._validation import Seed, check_integer, fixed_seed
from .backends._api import Array, Backend, Integers, NotDistributedError, ingest


def _for_caller(be: Backend, x: Array, as_column: bool) -> Any:
    return be.export(be.xp.reshape(x, (-1, 1)) if as_column else x)


class _Foreign:
    """A fitted clone of someone else's calibrator."""

    def __init__(self, calibrator: Any, rows: Rows) -> None:
        from sklearn.base import clone

        be = rows.backend
        self.as_column = rows.was_column
        self.fitted = clone(calibrator, safe=False)
        extra: dict[str, Any] = {}
        if rows.w is not None or rows.weight_unit != 1:
            w = be.full(len(rows), 1.0) if rows.w is None else rows.w
            extra["sample_weight"] = be.export(w * rows.weight_unit)
        if rows.groups is not None and "groups" in inspect.signature(self.fitted.fit).parameters:
            extra["groups"] = rows.groups
        y = rows.y if rows.n_classes else be.widen(rows.y)
        self.fitted.fit(_for_caller(be, rows.x, self.as_column), be.export(y), **extra)

    def apply(self, backend: Backend, x: Array) -> Array:
        result = self.fitted.transform(_for_caller(backend, x, self.as_column))
        values = backend.widen(ingest(backend, "The calibrator's output", result))
        if tuple(values.shape) not in (tuple(x.shape), (*x.shape, 1)):
            raise ValueError(
                f"The calibrator's transform must return shape {tuple(x.shape)}, found "
                f"{tuple(values.shape)}."
            )
        return backend.xp.reshape(values, x.shape)


def check_calibrator(calibrator: Any) -> None:
    methods = (getattr(calibrator, name, None) for name in ("fit", "transform"))
    if isinstance(calibrator, type) or not all(map(callable, methods)):
        raise ValueError(
            f"calibrator must be an instance with fit and transform methods, found {calibrator!r}."
        )


def is_built_in(calibrator: Any) -> bool:
    return hasattr(calibrator, "_fit_sets") and calibrator._is_unmodified()


def check_distributed(calibrator: Any) -> None:
    if not is_built_in(calibrator):
        raise NotDistributedError(f"Fitting {type(calibrator).__name__}")
    calibrator._check_parameters()
    calibrator._check_distributed()


def fit_clone(calibrator: Any, rows: Rows) -> tuple[Any, Model]:
    """Return a clone of the calibrator fitted on all the rows, and its model."""
    from sklearn.base import clone

    if is_built_in(calibrator):
        fitted = clone(calibrator)._fit_rows(rows)
        return fitted, fitted._fitted_model()
    model = _Foreign(calibrator, rows.weighted_only())
    return model.fitted, model


def fit_sets(calibrator: Any, sets: TrainingSets, progress: bool = False) -> Sequence[Model]:
    """Return one fitted model for each training set."""
    if is_built_in(calibrator):
        with once_each():
            models: Sequence[Model] = calibrator._fit_sets(sets, progress)
        return models
    check_calibrator(calibrator)
    numbers = tracked(range(len(sets)), progress, "folds")
    return [_Foreign(calibrator, sets.subset(number)) for number in numbers]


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

    def predict(self, calibrator: Any, progress: bool = False) -> Array:
        """Return the calibrator's out-of-fold value for each of ``held``."""
        models = fit_sets(calibrator, self.sets, progress)
        return self.rows.backend.map_parts(
            partial(apply_each, models), self.held.x, self._held_folds
        )


def is_better(loss: float, lowest: float) -> bool:
    """Losses that differ by rounding alone are a tie, so that every device picks the same."""
    return loss < lowest * (1 - 1e-12)


def check_budget(max_cv_samples: Any) -> int | None:
    return None if max_cv_samples is None else check_integer("max_cv_samples", max_cv_samples, 2)


def _search_folds(rows: Rows, cv: Any, budget: int | None, random_state: Seed) -> CrossFit:
    if rows.backend.distributed:
        seed = fixed_seed(random_state)
        sample, cv = gathered_sample(rows, cv, budget, seed)
        return CrossFit(sample, build_folds(sample, cv, seed))
    if budget is None or len(rows) <= budget:
        return CrossFit(rows, build_folds(rows, cv, random_state))
    seed = fixed_seed(random_state)
    if is_count(cv):
        sample, _ = subsample(rows, budget, int(cv), seed)
        return CrossFit(sample, build_folds(sample, cv, seed))
    folds = build_folds(rows, cv, seed)
    sample, positions = subsample(rows, budget, folds.count, seed)
    return CrossFit(sample, folds if positions is None else restrict(rows, folds, positions))


def search(
    factory: Callable[..., Any],
    candidates: Sequence[dict[str, Any]],
    rows: Rows,
    *,
    cv: Any,
    scoring: Any,
    max_cv_samples: Any,
    random_state: Seed,
    progress: bool = False,
    movable: bool = False,
) -> dict[str, Any]:
    """Return the candidate with the lowest held-out loss. This is the library's one rule.

    ``movable`` candidates work on any backend, so a small sample may go to the host for them.
    """
    kind = check_scoring(scoring, rows)
    trial = _search_folds(rows, cv, check_budget(max_cv_samples), random_state)
    if movable:
        sample = trial.rows.for_small_steps()
        trial = CrossFit(sample, moved(trial.folds, trial.rows.backend, sample.backend))
    trial.check_held_weight()
    best, lowest = None, math.inf
    failures: list[tuple[dict[str, Any], Exception]] = []
    for candidate in tracked(candidates, progress, "candidates"):
        try:
            loss = mean_loss(kind, trial.held, trial.predict(factory(**candidate)))
            if math.isnan(loss):
                raise ValueError("its held-out loss is NaN")
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 - reported below, whatever the calibrator raised
            failures.append((candidate, error))
            continue
        if best is None or is_better(loss, lowest):
            best, lowest = candidate, loss
    if best is None:
        candidate, cause = failures[0]
        raise ValueError(f"Every candidate failed; {candidate} did so with: {cause}") from cause
    for candidate, cause in failures:
        warn(f"Candidate {candidate} was skipped: {cause}")
    return dict(best)
