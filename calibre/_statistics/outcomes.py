"""Totals of a classifier's outputs from one fused pass, which builds no matrix of probabilities.

The pass, ``Backend.tally``, sums the losses, the bins of equal width and the predicted classes.
Bins of equal mass cannot be cut until all the rows are known, so a ``Summary`` of the top label's
confidence is kept as well. An ``Accumulator`` gathers both on a device, and ``Outcomes`` holds them
on the host. The pass returns *signed confidences*: negated for a miss, and NaN for a skipped row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._inputs.forecasts import Forecasts
from .._inputs.kind import PROBABILITY_MARGIN, exponentials, sum_tolerance
from .._inputs.rows import Rows
from .._sources.memory import RowSource
from .._sources.summary.cells import EXACT_FACTOR, Cells, Entries, added, budget_for
from .._sources.summary.summary import Summary, Weighting, summary_of
from .._types import Array, ScoreKind
from .._utils.cached import cached_property
from ..backends._api import (
    CELL_EDGES,
    EPS,
    HOST,
    Backend,
    Floats,
    Tally,
    TallyRules,
    joined,
    tally_size,
    with_three_axes,
)
from .bins import Bins, bin_edges
from .ordered import Ordered

MOST_EXACT = 1 << 16
"""Up to this many rows, no different confidences are pooled, so bins of equal mass are exact."""
MOST_PENDING = 1 << 21
"""Rows wait on their device until they are this many, and are then summarised."""
_CROWDED_SHARE = 0.02
"""A fixed cell with more of the weight than this would displace the edges of bins of equal mass."""
_SUM_SLACK = sum_tolerance(bits=8)
"""The tolerance of row sums is bfloat16's, since batches have often been widened from it."""
_MOST_LOGIT = float(np.finfo(np.float32).max)
"""Replaces an infinite logit in a summary, since no measure takes infinity as a single logit."""


def tally_rules(
    kind: ScoreKind, width: int, eps: float = EPS, ignored: int | None = None
) -> TallyRules:
    """Return the options of the pass. The default ``eps`` does not clip finite logits' losses."""
    logits = kind in ("logit", "log_probability")
    clip = -math.log(eps) if eps else math.inf
    most_loss = math.inf if logits and eps <= EPS else clip
    slack = math.inf if kind == "logit" else _SUM_SLACK if width > 1 else PROBABILITY_MARGIN
    skipped = math.nan if ignored is None else float(ignored)
    return TallyRules(logits, skipped, slack, most_loss, clip, has_cells=True)


def tally_edges(n_bins: int, bits: int) -> Floats:
    """Return each bin's upper edge."""
    return np.append(bin_edges(n_bins, bits), np.inf)


def _of_confidences(cells: Cells) -> Summary:
    return Summary("probability", cells, Weighting(), _is_of_top_label=True)


def exact_summary(signed: Floats, w: Floats | None = None) -> Summary | None:
    """Summarise signed confidences on the host, with a cell for each distinct confidence."""
    is_used = ~np.isnan(signed)
    if not is_used.any():
        return None
    bits = signed[is_used].view(np.uint64)
    keys = bits << 1 | bits >> 63  # in order of confidence, and then of the sign
    if w is None:
        keys, count = np.unique(keys, return_counts=True)
        weight: Any = count.astype(np.float64)
        size = weight
    else:
        keys, entry, count = np.unique(keys, return_inverse=True, return_counts=True)
        weight = np.bincount(entry, w[is_used])
        with np.errstate(under="ignore"):
            size = np.clip(1 / np.bincount(entry, (w[is_used] / weight[entry]) ** 2), 1, count)
    confidence = (keys >> 1).view(np.float64)
    is_new = np.append(True, confidence[1:] > confidence[:-1])
    cell = np.cumsum(is_new) - 1
    hit = 1 - (keys & 1).view(np.int64)
    entries = Entries(cell, hit, 0 * cell, 0 * cell, weight, confidence, count.astype(float), size)
    distinct = confidence[is_new]
    return _of_confidences(Cells(distinct, distinct, entries))


def binned_summary(sums: Floats, edges: Floats) -> Summary:
    """Summarise a tally's bins or fixed cells, which lie between these inner edges."""
    (occupied,) = np.nonzero(sums[:, 0] > 0)
    weight, hits, confidence, squares = sums[occupied].T
    low = np.append(0.0, edges)[occupied]
    high = np.append(np.nextafter(edges, 0), 1.0)[occupied]
    by_label = np.column_stack([weight - hits, hits])
    cell, label = np.nonzero(by_label > 1e-12 * weight[:, None])
    mass = by_label[cell, label]
    size = np.maximum(mass * (weight / np.where(squares > 0, squares, weight))[cell], 1.0)
    mean = np.clip(confidence / weight, low, high)[cell]
    entries = Entries(cell, label, 0 * cell, 0 * cell, mass, mean, size, size)
    return _of_confidences(Cells(low, high, entries))


def _in_fixed_cells(cells: Cells) -> Floats:
    """Total a summary in the fixed cells, laid out as the pass would."""
    _, hit, _, _, weight, mean, _, size = cells.entries
    terms = np.stack([weight, weight * hit, weight * mean, weight**2 / size])
    return HOST.bin_sum(np.searchsorted(CELL_EDGES, mean, "right"), terms, CELL_EDGES.size + 1).T


def _is_crowded(sums: Floats) -> bool:
    """Say whether a fixed cell is too heavy. The first and the last hold just 0 and 1."""
    return bool((sums[1:-1, 0] > _CROWDED_SHARE * sums[:, 0].sum()).any())


def _sum_of_summaries(summaries: Sequence[Summary | None]) -> Summary | None:
    """Add summaries into the cells that one accumulator of all their rows would have."""
    present = [summary for summary in summaries if summary is not None]
    if len(present) < 2:
        return present[0] if present else None
    parts = [summary._cells for summary in present]
    budget = budget_for(1)
    are_confidences = present[0]._is_of_top_label
    n_rows = sum(part.entries.count.sum() for part in parts)
    if are_confidences and n_rows <= MOST_EXACT and all(part.is_exact for part in parts):
        budget = MOST_EXACT // EXACT_FACTOR
    elif are_confidences:
        ends = (np.searchsorted(CELL_EDGES, [part.low, part.high], "right") for part in parts)
        sums = np.sum([_in_fixed_cells(part) for part in parts], axis=0)
        if all((low == high).all() for low, high in ends) and not _is_crowded(sums):
            return binned_summary(sums, CELL_EDGES)
    bits = min(summary._bits for summary in present)
    return replace(present[0], _cells=added(parts, budget), _bits=bits)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A summary of the confidences, and the sums that a summary cannot give exactly."""

    summary: Summary | None
    """``None`` if no row counted."""
    sums: Floats
    """A tally's table without its cells: the losses, and the sums by bin and by class."""
    n_bins: int
    width: int
    count_unit: float | None = 1.0
    """How many observations a weight of 1 stands for, or ``None`` if weights are not counts."""
    is_coarse: bool = False
    """Whether the summary was knowingly made from bins alone, so that no warning is due."""

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.sums, self.n_bins, self.width)

    @property
    def mean_losses(self) -> dict[str, float]:
        """The log loss and the Brier score, by name."""
        log_loss, brier, _, _ = self.tally.totals / self.bins.weight.sum()
        return {"log_loss": float(log_loss), "brier": max(0.0, float(brier))}

    @cached_property
    def bins(self) -> Bins:
        """Every bin of equal width, empty or not."""
        weight, events, forecast, squares = self.tally.bins.T
        if self.count_unit is not None:
            return Bins(weight, events, forecast, weight * self.count_unit)
        bins = Bins(weight, events, forecast, weight, squares)
        return bins._replace(observations=bins.size)

    @cached_property
    def ordered(self) -> Ordered:
        """The summary's cells in order of confidence, from which bins of equal mass are cut."""
        assert self.summary is not None
        cells = self.summary._cells
        mean = cells.low if cells.is_exact else cells.mean
        order = np.argsort(mean, kind="stable")
        weight, events, mean = cells.weight[order], cells.events[order], mean[order]
        if self.count_unit is None:
            count = cells.total(cells.entries.count)[order]
            squares = cells.total(cells.entries.weight**2 / cells.entries.size)[order]
            return Ordered(HOST, Bins(weight, events, weight * mean, count, squares), None)
        # As whole counts, so that the rounding of a share cannot move a bin's edge.
        count, events = np.round(weight * self.count_unit), np.round(events * self.count_unit)
        return Ordered(HOST, Bins(count, events, count * mean, count), 1.0)

    def pooled_summary(self) -> Summary:
        """Return the summary with no more cells than ``summarize`` would give it."""
        assert self.summary is not None
        cells = self.summary._cells
        if len(cells) <= EXACT_FACTOR * budget_for(1):
            return self.summary
        return replace(self.summary, _cells=cells.within(budget_for(1)))

    @property
    def error_bound(self) -> float | None:
        """The summary's error bound, or ``None`` if it pools no different confidences."""
        return None if self.summary is None or self.summary.is_exact else self.summary.error_bound


def add_outcomes(parts: Sequence[Outcomes]) -> Outcomes:
    """Add the outcomes of different rows: of batches, chunks, devices, meters or ranks."""
    summary = _sum_of_summaries([part.summary for part in parts])
    sums = np.sum([part.sums for part in parts], axis=0)
    return replace(parts[0], summary=summary, sums=sums, is_coarse=any(p.is_coarse for p in parts))


@dataclass(eq=False)
class Accumulator:
    """Running totals that stay on one device, so that adding a block need not wait for it.

    The confidences wait there to be summarised. Beyond ``MOST_EXACT`` rows it is much quicker for
    the pass itself to total them in fixed cells, so it does, unless they crowd into a few of those.
    Keeping them instead took 41 MB against 1.2 on 8 x 19 x 512 x 512 logits, and would make a GPU
    wait once per two million rows.
    With a ``score_kind``, the summary is always of the single scores as they were given.
    """

    backend: Backend
    rules: TallyRules
    n_bins: int
    width: int
    bits: int
    """The precision of the scores, to which the edges of the bins are rounded."""
    score_kind: ScoreKind | None = None

    def __post_init__(self) -> None:
        self.rules = self.rules._replace(has_cells=False)
        self._edges = self.backend.from_host(tally_edges(self.n_bins, self.bits))
        self._n_sums = tally_size(self.n_bins, self.width, False)
        self._table = self.backend.full(self._n_sums, 0.0)
        self._pending: list[tuple[Array | None, ...]] = []
        """Each block's signed confidences, weights and single scores."""
        self._n_pending = 0
        self._is_exact = self.score_kind is None
        self._summary: Summary | None = None

    def _tally(
        self, table: Array, rules: TallyRules, x: Array, y: Array, w: Array | None, keep: bool
    ) -> tuple[Array, Array | None]:
        """Run the pass. An extra last column of log-probabilities is that of the other class.

        That class enters the losses, but it is never the top label, so it takes a second pass.
        """
        be = self.backend
        if x.ndim == 1 or x.shape[1] == self.width:
            scores = x if x.ndim == 3 else with_three_axes(be.xp, x)
            return be.tally(table, rules, self._edges, scores, y, w, keep)

        def with_other_class(rules: TallyRules, scores: Array) -> tuple[Array, Array | None]:
            empty = be.full(table.shape[0] + 3, 0.0)
            return be.tally(empty, rules, self._edges, with_three_axes(be.xp, scores), y, w, keep)

        losses, _ = with_other_class(rules, x)
        listed = exponentials(be, x) * be.widen(be.arange(self.width + 1) < self.width)
        top, signed = with_other_class(rules._replace(logits=False, slack=math.inf), listed)
        n_totals = tally_size(0, 0, False)
        parts = [losses[:n_totals], top[n_totals : self._n_sums]]
        if rules.has_cells:
            parts.append(top[self._n_sums + 3 :])
        return table + be.xp.concat(parts), signed

    def add(self, x: Array, y: Array, w: Array | None, scores: Array | None = None) -> None:
        """Add a block, as ``Backend.tally`` takes it or as rows. All have weights, or none."""
        if self._is_exact and self._n_pending + y.shape[0] > MOST_EXACT:
            self._is_exact = False
            if self._try_fixed_cells(x, y, w):
                return
        keep = not self.rules.has_cells
        self._table, signed = self._tally(self._table, self.rules, x, y, w, keep)
        if keep:
            xp = self.backend.xp
            copies = (None if kept is None else xp.asarray(kept, copy=True) for kept in (w, scores))
            self._pending.append((signed, *copies))
            self._n_pending += y.shape[0]
        if self._n_pending >= MOST_PENDING:
            self._summarise_pending()

    def add_sums(self, x: Array, y: Array, w: Array | None) -> None:
        """Add a block to the sums alone, which is enough for the mean losses."""
        self._table, _ = self._tally(self._table, self.rules, x, y, w, keep=False)

    def _pending_columns(self) -> list[Any]:
        columns = zip(*self._pending, strict=True)
        return [None if blocks[0] is None else joined(list(blocks)) for blocks in columns]

    def _exact_summary(self) -> Summary | None:
        columns = (column for column in self._pending_columns() if column is not None)
        return exact_summary(*map(self.backend.to_host, columns)) if self._pending else None

    def _try_fixed_cells(self, x: Array, y: Array, w: Array | None) -> bool:
        """Total this block and the pending rows in fixed cells, if no cell is then too heavy."""
        be = self.backend
        rules = self.rules._replace(has_cells=True)
        pending = self._exact_summary()
        cells = _in_fixed_cells(pending._cells) if pending else np.zeros((CELL_EDGES.size + 1, 4))
        table = be.xp.concat([self._table, be.from_host(cells.ravel())])
        table, _ = self._tally(table, rules, x, y, w, keep=False)
        if _is_crowded(be.to_host(table)[self._n_sums :].reshape(-1, 4)):
            return False
        self.rules, self._table = rules, table
        self._pending, self._n_pending = [], 0
        return True

    def _summarise_pending(self) -> None:
        be = self.backend
        xp = be.xp
        signed, w, scores = self._pending_columns()
        self._pending, self._n_pending = [], 0
        is_skipped = xp.isnan(signed)
        if be.count_nonzero(is_skipped):
            index = xp.nonzero(~is_skipped)[0]
            signed, w, scores = (be.take(column, index) for column in (signed, w, scores))
        if not signed.shape[0]:
            return
        x = xp.abs(signed) if scores is None else scores
        if self.score_kind == "logit":
            x = be.clamp(x, -_MOST_LOGIT, _MOST_LOGIT)
        hits = xp.astype(~xp.signbit(signed), xp.uint8)
        extent = (1.0, 1.0) if w is None else be.extent(w)
        rows = Rows(RowSource(be), x, hits, be.extent(x), (0.0, 1.0), w, weight_range=extent)
        summary = summary_of(rows, self.score_kind or "probability", bits=self.bits)
        summary = summary if self.score_kind else _of_confidences(summary._cells)
        self._summary = _sum_of_summaries([self._summary, summary])

    def outcomes(self, count_unit: float | None = 1.0) -> Outcomes:
        """Bring all that was added to the host. More may be added afterwards."""
        table = np.array(self.backend.to_host(self._table))
        sums, cells = table[: self._n_sums], table[self._n_sums :].reshape(-1, 4)
        if self._pending and not self._is_exact:
            self._summarise_pending()
        summary = self._exact_summary() if self._is_exact else self._summary
        if cells.any():
            summary = binned_summary(cells, CELL_EDGES)
        return Outcomes(summary, sums, self.n_bins, self.width, count_unit)


def share_unit(rows: Rows) -> float | None:
    """Return how many observations the heaviest weight stands for, if weights are counts."""
    return None if rows.count_unit is None else rows.count_unit * rows.weight_range[1]


def tally_outcomes(rows: Forecasts, n_bins: int | None = None, eps: float = EPS) -> Outcomes:
    """Total checked rows, with their weights as shares of the heaviest.

    Without ``n_bins`` only the mean losses are wanted, and there is no summary.
    """
    width = max(1, rows.n_classes - rows.has_other_class)
    rules = tally_rules("logit" if rows.logits else "probability", width, eps)
    bits = rows.bits
    heaviest = rows.weight_range[1]
    unit = share_unit(rows)

    def part(be: Backend, x: Array, y: Array, w: Array | None) -> Outcomes:
        accumulator = Accumulator(be, rules, n_bins or 1, width, bits)
        add = accumulator.add_sums if n_bins is None else accumulator.add
        add(x, y, None if w is None else w / heaviest)
        return accumulator.outcomes(unit)

    return rows.source.reduce(add_outcomes, part, rows.x, rows.y, rows.w, whole=True)
