"""The one rule by which the library selects a parameter."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._data.folds import moved
from .._data.options import check_integer, fixed_seed
from .._data.rows import Rows
from .._scores.means import mean_loss
from .._scores.registry import check_scoring
from .._summary.pooling import SEARCH_CELLS, pooled_again
from .._types import Array, Seed
from .._utils.messages import tracked, warn
from .by_parts import gathered_sample
from .counts import divided
from .out_of_fold import CrossFit
from .splitting import build_folds, is_count
from .subsample import restrict, subsample


def is_better(loss: float, lowest: float) -> bool:
    """Losses that differ by rounding alone are a tie, so that every device picks the same."""
    return loss < lowest * (1 - 1e-12)


def check_budget(max_cv_samples: Any) -> int | None:
    return None if max_cv_samples is None else check_integer("max_cv_samples", max_cv_samples, 2)


def search_folds(
    rows: Rows, cv: Any, budget: int | None, random_state: Seed, reweight: bool
) -> CrossFit:
    """Return about ``budget`` of the rows, in memory, with their folds. A summary's all count."""
    if rows.pooled is not None:
        return CrossFit(*divided(pooled_again(rows, SEARCH_CELLS), cv, random_state))
    if not rows.source.in_memory:
        seed = fixed_seed(random_state)
        sample, cv = gathered_sample(rows, cv, budget, seed, reweight)
        return CrossFit(*divided(sample, cv, seed))
    if budget is None or len(rows) <= budget:
        return CrossFit(*divided(rows, cv, random_state))
    seed = fixed_seed(random_state)
    if is_count(cv):
        sample, _ = subsample(rows, budget, int(cv), seed, reweight)
        return CrossFit(*divided(sample, cv, seed))
    folds = build_folds(rows, cv, seed)
    sample, positions = subsample(rows, budget, folds.count, seed, reweight)
    return CrossFit(sample, folds if positions is None else restrict(rows, folds, positions))


def search(
    predict: Callable[[CrossFit, dict[str, Any]], Array],
    candidates: Sequence[dict[str, Any]],
    rows: Rows,
    *,
    cv: Any,
    scoring: Any,
    max_cv_samples: Any,
    random_state: Seed,
    progress: bool = False,
    movable: bool = False,
    reweight: bool = True,
) -> dict[str, Any]:
    """Return the candidate with the lowest held-out loss.

    ``predict`` gives a candidate's out-of-fold values.
    ``movable`` candidates work on any backend, so a small sample may go to the host for them.
    Unless they take weights, a sample cannot favour a rare class and ``reweight`` it.
    """
    score = check_scoring(scoring, rows)
    trial = search_folds(rows, cv, check_budget(max_cv_samples), random_state, reweight)
    if movable:
        sample = trial.rows.for_small_steps()
        trial = CrossFit(sample, moved(trial.folds, trial.rows.backend, sample.backend))
    trial.check_held_weight()
    best, lowest = None, math.inf
    failures: list[tuple[dict[str, Any], Exception]] = []
    for candidate in tracked(candidates, progress, "candidates"):
        try:
            loss = mean_loss(score, trial.held, predict(trial, candidate))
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
