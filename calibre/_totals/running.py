"""A meter's totals: those that are still on a device, and those that have come to the host."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from .._data.rest import MOST_LISTED, labels_with_rest, lack_mass, with_rest
from .._data.rows import Rows
from .._data.source import InMemory
from .._summary.cells import Cells, Entries
from .._summary.summary import Summary, sum_of, summary_of
from .._summary.weighting import Weighting
from .._types import Array
from ..backends._api import CELL_EDGES, HOST, Backend, Floats, TallyRules, joined
from .outcomes import Kept, Outcomes, tally_with_rest

MOST_WAITING = 1 << 21
"""Single scores wait on their device until they are this many, and are then summarised."""


def _summary(
    be: Backend, signed: Array, w: Array | None, weighting: Weighting, bits: int = 53
) -> Summary:
    """Summarise confidences that are negated for a miss, none of which is NaN."""
    hits = be.xp.astype(~be.xp.signbit(signed), be.xp.uint8)
    x = be.xp.abs(signed)
    extent = weighting.least, weighting.greatest
    rows = Rows(InMemory(be), x, hits, be.extent(x), (0.0, 1.0), w, weight_range=extent)
    return replace(summary_of(rows, "probability", bits=bits), _weighting=weighting)


def binned_summary(sums: Floats, edges: Floats, weighting: Weighting) -> Summary:
    """Return the summary of a tally's bins or cells, which lie between these inner edges."""
    (occupied,) = np.nonzero(sums[:, 0] > 0)
    weight, hits, confidence, squares = sums[occupied].T
    low = np.append(0.0, edges)[occupied]
    high = np.append(np.nextafter(edges, 0), 1.0)[occupied]
    by_label = np.column_stack([weight - hits, hits])
    cell, label = np.nonzero(by_label > 1e-12 * weight[:, None])
    own = by_label[cell, label]
    size = np.maximum(own if weighting.are_counts else own * (weight / squares)[cell], 1.0)
    mean = np.clip(confidence / weight, low, high)[cell]
    entries = Entries(cell, label, 0 * cell, 0 * cell, own, mean, size, size)
    return Summary("probability", Cells(low, high, entries), weighting)


class Found(NamedTuple):
    """On the host. These add with ``+``."""

    outcomes: Outcomes
    weighting: Weighting
    n_elements: int
    """Those that counted."""
    summary: Summary | None = None
    """Of one score an element, whose outcomes then have neither cells nor kept elements."""

    def __add__(self, other: "Found") -> "Found":  # type: ignore[override]
        summaries = [each for each in (self.summary, other.summary) if each is not None]
        return Found(
            self.outcomes + other.outcomes,
            Weighting.shared_by([self.weighting, other.weighting]),
            self.n_elements + other.n_elements,
            sum_of(summaries) if summaries else None,
        )

    def top_label(self) -> Summary:
        """Return the summary of several scores an element."""
        kept = self.outcomes.kept
        if kept is None:
            return binned_summary(self.outcomes.tally.cells, CELL_EDGES, self.weighting)
        return _summary(HOST, kept.confidence, kept.weight, self.weighting)


@dataclass(eq=False)
class Running:
    """A table that stays on one device, and that one queue of work adds to."""

    backend: Backend
    edges: Array
    table: Array
    width: int
    bits: int
    keeps: bool
    """Whether it keeps each element's signed confidence. If not, the table has cells."""
    weighting: Weighting
    n_weighted: int = 0
    """The elements that counted, if they had weights."""
    _signed: list[Array] = field(default_factory=list)
    _weights: list[Array] = field(default_factory=list)
    _n_waiting: int = 0
    _summary: Summary | None = None

    def _short_rows(self, rules: TallyRules, x: Array) -> Array | None:
        """Return a block as a matrix, if it holds log-probabilities of only the top few classes."""
        if self.width == 1 or not rules.logits or rules.slack == math.inf:
            return None
        be = self.backend
        if self.width > MOST_LISTED and be.extent(be.decoded(x[:1, :, :1]))[0] > -math.inf:
            return None
        rows = be.xp.reshape(be.xp.moveaxis(be.decoded(x), 1, -1), (-1, self.width))
        return (
            rows if lack_mass(InMemory(be), rows, be.extent(rows), bits=8, is_batch=True) else None
        )

    def add(self, rules: TallyRules, x: Array, y: Array, w: Array | None) -> None:
        """Add a block. Either all have weights, or none."""
        rules = rules._replace(has_cells=not self.keeps)
        be = self.backend
        if (short := self._short_rows(rules, x)) is None:
            self.table, signed = be.tally(self.table, rules, self.edges, x, y, w, self.keeps)
        else:
            labels = be.widen(y)
            labels = be.xp.where(
                labels == rules.ignored, labels, labels_with_rest(be, labels, short)
            )
            rows = with_rest(be, short), labels, w
            table, signed = tally_with_rest(be, rules, self.edges, *rows, self.keeps)
            self.table = self.table + table
        if signed is None:
            return
        self._signed.append(signed)
        self._weights += [] if w is None else [self.backend.xp.asarray(w, copy=True)]
        self._n_waiting += signed.shape[0]
        if self.width == 1 and self._n_waiting >= MOST_WAITING:
            self._summarise()

    def _waiting(self) -> tuple[Array, Array | None]:
        """Return the waiting elements' signed confidences, NaN where skipped, and weights."""
        signed = joined(self._signed) if self._signed else self.backend.full(0, 0.0)
        return signed, joined(self._weights) if self._weights else None

    def _summarise(self) -> None:
        be = self.backend
        signed, w = self._waiting()
        are_skipped = be.xp.isnan(signed)
        if be.count_nonzero(are_skipped):
            index = be.xp.nonzero(~are_skipped)[0]
            signed, w = be.take(signed, index), be.take(w, index)
        if signed.shape[0]:
            new = _summary(self.backend, signed, w, self.weighting, self.bits)
            self._summary = new if self._summary is None else self._summary + new
        self._signed.clear()
        self._weights.clear()
        self._n_waiting = 0

    def on_host(self) -> Found:
        be = self.backend
        with be.scope():
            be.wait()
            kept = None
            if self.width == 1:
                self._summarise()
            elif self.keeps:
                signed, w = self._waiting()
                kept = Kept.of(be.to_host(signed), None if w is None else be.to_host(w))
            table = np.array(be.to_host(self.table))
        outcomes = Outcomes(table, self.edges.shape[0], self.width, kept)
        n_elements = self.n_weighted or round(outcomes.bins.weight.sum())
        return Found(outcomes, self.weighting, n_elements, self._summary)
