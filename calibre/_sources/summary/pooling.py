"""Replace many rows in memory by a summary, if that loses under a tenth of a standard error."""

import math
from dataclasses import fields, replace

import numpy as np

from ..._inputs.folds import Partition
from ..._inputs.forecasts import Forecasts
from ..._inputs.rows import R, Rows
from ..._types import Array
from ...backends._api import tuning
from .cells import EXACT_FACTOR, MOST_STRATA, budget_for
from .summary import N_SHARDS, Summary, summary_of

FITTED_ROWS = 16_384
"""Beyond this many rows, a calibrator that searches is fitted to a summary of them."""
COMPARED_ROWS = 5_000
"""The same for a comparison, which has many fits to repay the pooling."""
_SHARDS_A_FOLD = 12
_MOST_FOLDS = 32


def search_cells(rows: Rows) -> int:
    """Return the cells on which to rank candidates: few, since pooling affects them all alike."""
    return min(max(128, 2 * math.isqrt(rows.observations())), 512)


def _replace_rows(rows: R, pooled: Rows) -> R:
    """Return the pooled rows, with the class and column names of the original ones."""
    if rows.is_approximate and pooled.pooled is not None:
        pooled = replace(pooled, pooled=pooled.pooled._replace(is_exact=False))
    taken = (field.name for field in fields(pooled) if field.name not in ("was_column", "names"))
    return replace(rows, **{name: getattr(pooled, name) for name in taken})


def _summary(rows: Rows, budget: int | None = None) -> Summary:
    """Summarise without segments. No other part will be added, so groups need no hashing."""
    rows = replace(rows, segments=None)
    if rows.groups is None:
        return summary_of(rows, "logit", budget=budget)
    shards = rows.backend.from_host((rows.groups % N_SHARDS).astype(np.int32))
    return summary_of(rows, "logit", shards, N_SHARDS, budget=budget)


def is_large(rows: Rows, least: int | None = None) -> bool:
    """Say whether these are one column in memory with 0/1 labels, and worth a summary."""
    is_long = rows.source.in_memory and len(rows) > (least or tuning.POOLED_ROWS)
    return is_long and rows.binary and not rows.n_classes and rows.pooled is None


def pooled_if_large(rows: R, least: int | None = None) -> R:
    """Return pooled rows on the host if the rows are many and that is safe; or else the rows."""
    if not is_large(rows, least):
        return rows
    summary = _summary(rows)
    if summary._may_mislead:
        return rows
    if isinstance(rows, Forecasts) and not summary.is_exact:
        rows = replace(rows, error_bound=summary.error_bound)
    return _replace_rows(rows, summary._as_rows())


def pooled_again(rows: Rows, budget: int | None = None) -> Rows:
    """Merge pooled rows that were divided among folds or segments, into about ``budget`` cells.

    Other rows are pooled if they are many.
    """
    if rows.pooled is None:
        return pooled_if_large(rows, FITTED_ROWS)
    return _replace_rows(rows, _summary(rows, budget)._as_rows())


def pooled_by_fold(
    rows: Rows, folds: Partition, for_search: bool = False
) -> tuple[Rows, Partition] | None:
    """Return pooled rows that keep these folds and any segments, or ``None`` if that is unsafe.

    The cells grow as the root of the rows, so that their width shrinks with the standard error.
    Each fold has shards of its own. All folds share the cells, which depend on no label.
    """
    be = rows.backend
    per_fold = 1 if rows.groups is None else _SHARDS_A_FOLD
    n_shards = folds.count * per_fold
    most_segments = np.prod([float(len(column)) for column in rows.segments or ()])
    if folds.count > _MOST_FOLDS or n_shards * most_segments > MOST_STRATA:
        return None
    shards: Array = folds.numbers
    if rows.groups is not None:
        within = be.from_host((rows.groups % per_fold).astype(np.int32))
        shards = be.xp.astype(shards, be.xp.int32) * per_fold + within
    most = budget_for(int(n_shards * most_segments))
    budget = most if is_large(rows) else min(8 * math.isqrt(rows.observations()), most)
    budget = search_cells(rows) if for_search else budget
    summary = summary_of(rows, "logit", shards, n_shards, budget=budget)
    if not for_search and summary._may_mislead_at(budget):
        return None
    pooled = summary._as_rows(by_segment=True)
    assert pooled.groups is not None
    numbers = (pooled.groups // per_fold).astype(np.int8)
    if rows.groups is None:
        pooled = replace(pooled, groups=None)
    return _replace_rows(rows, pooled), Partition(numbers, folds.count)


def in_rank_cells(rows: R) -> R:
    """Move each score to the mean of its cell, with cells cut by rank on the arcsine scale.

    Models that rank the rows alike then share their cells, so that pooling's errors cancel in a
    paired difference. The cells are few enough for any later summary to keep them all.

    In 96 simulated pairs of models, this moved the calibrated difference by at most 0.35 standard
    errors, except for one design of steps, at 0.72.
    """
    be = rows.backend
    scores = be.widen(rows.x)
    x, order = be.to_host(scores), be.to_host(be.order(scores))
    ascending = x[order]
    shares = np.searchsorted(ascending, ascending) / x.size  # tied scores have one rank
    cells = np.empty(x.size, np.int64)
    cells[order] = np.arcsin(np.sqrt(shares)) * (2 / np.pi) * EXACT_FACTOR * search_cells(rows)
    means = np.bincount(cells, x) / np.maximum(np.bincount(cells), 1)
    return replace(rows, x=be.from_host(means[cells].clip(*rows.x_range)))


def without_groups(rows: Rows) -> Rows:
    """Merge a summary's groups, for a fit that makes no folds. Other rows stay as they are."""
    return rows if rows.pooled is None else pooled_again(replace(rows, groups=None))
