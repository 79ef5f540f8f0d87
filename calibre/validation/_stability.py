"""Whether new scores are distributed as old ones were, which needs no labels."""

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .._inputs.batch import n_axes
from .._inputs.checks import Data
from .._inputs.kind import KIND_IN_WORDS, check_input
from .._inputs.options import check_integer
from .._inputs.rows import UNCLEAR_WEIGHTS
from .._inputs.segments import Combinations, declared_columns
from .._sources.routing import given_summary
from .._sources.summary.building import summarised, width_of
from .._sources.summary.cells import LOWEST
from .._sources.summary.summary import Summary, unite_segments
from .._statistics.bins import at_precision
from .._statistics.results import FrameParts, Plottable, Result
from .._types import ArrayLike, Labels, ScoreKind
from .._utils.messages import warn
from .._utils.tables import label_text, significant
from ..backends._api import Floats, Integers
from ._ratio import holm
from ._two_samples import Sample, compare

_FIGURES = "n_old n_new psi least_psi p_value old_mean new_mean mean_change outside_share"
_HEADINGS = ",old rows,new rows,PSI,at least,p-value,old mean,new mean,change,outside"
_ARGUMENT = "(^|(?<=scores and ))(sample_)?(?=weight|groups|segments)"
_ALL = "(all)"
_MOST_PRINTED = 40
_NO_BINS = partial(np.empty, 0)


@dataclass(frozen=True, eq=False, repr=False)
class ScoreStability(Result, Plottable):
    """The result of :func:`score_stability`. ``plot()`` calls :func:`plot_score_stability`.

    ``to_frame()`` has a row for all the scores, and then one for each segment.

    Attributes
    ----------
    n_old, n_new : int
        The observations. One is 0 for a segment that is new or gone, whose ``psi`` is NaN.
    old_mean, new_mean, mean_change : float
        The mean scores on the scale given, and the new one minus the old.
    psi : float
        The population stability index, ``sum((new_share - old_share) * log(new_share /
        old_share))``. An empty bin counts as half an observation, but no more than the other share.
    least_psi : float
        With 99% confidence, jointly with the segments, the true index over these bins is at least
        this. It is NaN where a side has under 10 effective groups.
    p_value : float
        For no change. With segments, all the p-values are adjusted together by Holm's method.
    outside_share : float
        The share of the new scores that lie outside the range of the old. Of a summary, it is exact
        to within one cell.
    bin_edges, old_share, new_share, bin_psi : ndarray
        The edges between the bins; each bin's shares; and its term of ``psi``.
    segments : tuple of ScoreStability
        The same figures for each segment, over its own bins.
    segment : hashable or None
        The label, if this is one of ``segments``.

    Examples
    --------
    >>> from calibre import score_stability
    >>> score_stability([0.25, 0.75], [0.75] * 4).new_share
    array([0., 1.])
    """

    n_old: int
    n_new: int
    old_mean: float
    new_mean: float
    mean_change: float
    psi: float = math.nan
    least_psi: float = math.nan
    p_value: float = math.nan
    outside_share: float = math.nan
    bin_edges: Floats = field(default_factory=_NO_BINS)
    old_share: Floats = field(default_factory=_NO_BINS)
    new_share: Floats = field(default_factory=_NO_BINS)
    bin_psi: Floats = field(default_factory=_NO_BINS)
    segments: tuple["ScoreStability", ...] = ()
    segment: Hashable = None

    _plot_function = "plot_score_stability"

    def _frame_parts(self) -> FrameParts:
        parts = self, *self.segments
        columns = {name: [getattr(part, name) for part in parts] for name in _FIGURES.split()}
        return ["segment"], [_ALL, *(part.segment for part in self.segments)], columns

    def _title(self) -> str:
        return "Stability of scores"

    def _edge_texts(self) -> list[str]:
        """Return the edges with the fewest digits that tell them apart."""
        texts = ([f"{edge:.{digits}g}" for edge in self.bin_edges] for digits in range(3, 18))
        return next(text for text in texts if len(set(text)) == len(text))

    def _name(self) -> str:
        return _ALL if self.segment is None else label_text(self.segment)

    def _line(self) -> list[str]:
        texts = [
            f"{self.n_old:,}",
            f"{self.n_new:,}",
            *map(significant, (self.psi, self.least_psi)),
        ]
        texts += f"{self.p_value:.2g}", significant(self.old_mean), significant(self.new_mean)
        texts += significant(self.mean_change, "+"), f"{self.outside_share:.2%}"
        return [self._name(), *("-" if "nan" in text else text for text in texts)]

    def _lines(self) -> list[list[str]]:
        shown = sorted(np.argsort([part.p_value for part in self.segments])[:_MOST_PRINTED])
        return [_HEADINGS.split(","), self._line(), *(self.segments[at]._line() for at in shown)]

    def _closing_paragraphs(self) -> list[str]:
        ends = ["-inf", *self._edge_texts(), "inf"]
        old, new = self.old_share, self.new_share
        moves = ", ".join(
            f"{ends[at]} to {ends[at + 1]} ({old[at]:.1%}, now {new[at]:.1%})"
            for at in np.argsort(-self.bin_psi)[:3]
        )
        paragraphs = ["Overall, no change is beyond noise."] * (self.p_value > 0.05)
        if self.p_value <= 0.05:
            paragraphs = ["The scores changed beyond noise.", f"Bins that moved most: {moves}."]
        parts = self.segments
        for words, found in {
            "Changed beyond noise": [s for s in parts if s.p_value <= 0.05],
            "New, so not compared": [s for s in parts if not s.n_old],
            "Gone, so not compared": [s for s in parts if not s.n_new],
            "Too few groups for a bound": [
                s for s in parts if s.psi >= 0 and np.isnan(s.least_psi)
            ],
        }.items():
            names = "; ".join(s._name() for s in found[:5]) + "; ..." * (len(found) > 5)
            if found:
                paragraphs.append(f"{words}: {len(found):,} of {len(parts):,} segments ({names}).")
        if len(parts) > _MOST_PRINTED:
            paragraphs.append(f"The {_MOST_PRINTED} clearest are shown; to_frame() has all.")
        return paragraphs


def _cut_like(data: Data, other: Summary | None) -> Data:
    """Return one side, with its amounts to be cut into segments at the ``other`` side's edges."""
    if data.segments is None or other is None:
        return data
    columns = declared_columns(data.segments)
    named = {known.names[0]: known for known in other._segments if known.names[0] is not None}
    for at, (column, known) in enumerate(zip(columns, other._segments, strict=False)):
        if column.bins == "auto" or isinstance(column.bins, int):
            columns[at] = replace(column, bins=named.get(column.name, known).edges)
    return data._replace(segments=columns)


def _summary(data: Data, kind: ScoreKind | None, other: Summary | None) -> Summary:
    """Return one side's summary. An error names that side's own arguments."""
    if n_axes(data.scores) == 2 and (width := width_of(data.scores)) > 1:
        raise ValueError(
            f"{data.names[0]} must be one column, found {width}. Pass one class's scores, or each "
            "row's greatest."
        )
    try:
        summary = given_summary(data, kind, "This call")
        summary = summary or summarised(_cut_like(data, other), kind or "logit")  # any real scores
        if summary._weighting.kind == "unclear":
            raise ValueError(UNCLEAR_WEIGHTS)
    except ValueError as error:
        side = data.names[0].removesuffix("scores")
        message = re.sub(_ARGUMENT, side, str(error))
        if kind and other and "input=" in message:
            message += f" But the other side holds {KIND_IN_WORDS[other.input]}."
        raise ValueError(message) from None
    return summary


def _samples(summary: Summary, bits: int, codes: Integers | None, count: int) -> list[Sample]:
    """Return all of a summary's entries, and then those of each of ``count`` segments."""
    cells, weighting = summary._cells, summary._weighting
    entries = cells.entries
    exact = np.clip([cells.low, cells.high], -1e300, 1e300)
    rounded = at_precision(exact, bits)
    # Rounding matches the two sides' ties. A wider cell stays, or it would touch its neighbours.
    ends = np.where(rounded[0] == rounded[1], rounded, exact)
    sizes = (entries.weight,) * 2 if weighting.are_counts else (entries.size, entries.count)
    means = np.where(entries.mean == LOWEST, -math.inf, entries.mean)
    groups = entries.shard - (summary._n_shards == 1)
    columns = *ends[:, entries.cell], means, entries.weight, *sizes, groups
    heaviest = (entries.weight / sizes[0]).max()
    parts: list[Any] = [slice(None)]
    if codes is not None:
        segment = codes[entries.segment]
        stops = np.cumsum(np.bincount(segment, minlength=count))
        parts += np.split(np.argsort(segment), stops[:-1])
    return [Sample._make([*(column[part] for column in columns), heaviest]) for part in parts]


def _compared(
    old: Sample, new: Sample, label: Hashable, n_bins: int, risk: float
) -> ScoreStability:
    n_old, n_new = (round(side.observations.sum()) for side in (old, new))
    means = [
        float(s.mean @ (s.weight / s.weight.sum())) if s.mean.size else math.nan for s in (old, new)
    ]
    figures = compare(old, new, n_bins, risk) if n_old and n_new else {}
    return ScoreStability(
        n_old, n_new, means[0], means[1], means[1] - means[0], segment=label, **figures
    )


def _spelt_like(summary: Summary, other: Summary) -> Combinations:
    """Return the segments, as text where the other side's column of that name is text.

    One label such as 7a makes a file's whole column text.
    """
    texts = {c.names for c in other._segments if set(map(type, c.labels)) == {str}} - {(None,)}
    return tuple(
        replace(c, labels=tuple(map(str, c.labels))) if c.names in texts else c
        for c in summary._segments
    )


def _stability(old: Summary, new: Summary, n_bins: int) -> ScoreStability:
    labels: list[Hashable] = []
    codes: Any = None, None
    if old._segments and new._segments:
        columns, codes = unite_segments([_spelt_like(old, new), _spelt_like(new, old)])
        rows = zip(*([c.labels[at] for at in np.asarray(c.codes)] for c in columns), strict=True)
        labels = [row if len(row) > 1 else row[0] for row in rows]
    bits = min(old._bits, new._bits, 24)
    sides = (_samples(s, bits, at, len(labels)) for s, at in zip((old, new), codes, strict=True))
    compared = partial(_compared, n_bins=n_bins, risk=0.01 / (1 + len(labels)))
    parts = [part for part in map(compared, *sides, [None, *labels]) if part.n_old or part.n_new]
    adjusted = iter(holm(np.array([part.p_value for part in parts if part.bin_psi.size])).tolist())
    whole, *parts = (replace(p, p_value=next(adjusted)) if p.bin_psi.size else p for p in parts)
    return replace(whole, segments=tuple(parts))


def score_stability(
    old_scores: ArrayLike | Summary,
    new_scores: ArrayLike | Summary,
    *,
    old_segments: Labels | Mapping[Any, Labels] | None = None,
    new_segments: Labels | Mapping[Any, Labels] | None = None,
    old_weight: ArrayLike | None = None,
    new_weight: ArrayLike | None = None,
    old_groups: Labels | None = None,
    new_groups: Labels | None = None,
    n_bins: int = 10,
    input: ScoreKind | None = None,
) -> ScoreStability:
    """Compare new scores with old ones, before the new ones' labels are known.

    Parameters
    ----------
    old_scores, new_scores : array-like of shape (n,) and (m,), or Summary
        Real scores on one scale: on any device, as Dask arrays or as streams. They are compared at
        the precision of float32, or at the coarser side's.
    old_segments, new_segments : array-like, frame, or dict of columns, optional
        Each combination of labels is compared too. Amounts are cut at the same edges on both sides.
    old_weight, new_weight : array-like, optional
        See :func:`frequency_weights` and :func:`sampling_weights`.
    old_groups, new_groups : array-like, optional
        Labels of related rows within a side, such as a customer's loans.
    n_bins : int, default=10
        The bins of ``psi``, at quantiles of the old scores. Ties make them fewer.
    input : {"probability", "logit", "log_probability", "clipped"}, optional
        What the scores must be. By default they are a summary's kind, or else any real numbers.

    Returns
    -------
    ScoreStability
        The index, its test and the shares of the bins.

    Raises
    ------
    ValueError
        If a side breaks a rule, or the two differ in their kind of scores or columns of segments.

    References
    ----------
    Yurdakul and Naranjo (2020), "Statistical properties of the population stability index".

    Examples
    --------
    >>> result = score_stability([0.1] * 500 + [0.3] * 500, [0.1] * 300 + [0.3] * 700)
    >>> round(result.psi, 3), round(result.mean_change, 3), result.p_value < 0.001
    (0.169, 0.04, True)
    """
    n_bins = check_integer("n_bins", n_bins, 2, 100)
    kind = None if input is None else check_input(input)
    old = Data(old_scores, None, old_weight, old_groups, old_segments, ("old_scores", "y"), False)
    new = Data(new_scores, None, new_weight, new_groups, new_segments, ("new_scores", "y"), False)
    alone = (side._replace(weights=None, groups=None, segments=None) for side in (old, new))
    before, after = (given_summary(side, None, "This call") for side in alone)
    kinds = {side.input for side in (before, after) if side}
    if len(kinds) > 1 and kinds != {"probability", "clipped"}:
        raise ValueError(f"The summaries must have the same input, found {sorted(kinds)}.")
    kind = kind or min(kinds, default=None)
    before = _summary(old, kind, after)
    after = _summary(new, kind, before)
    if bool(before._segments) != bool(after._segments):
        if old_segments is not None or new_segments is not None:
            raise ValueError("Both sides must have segments, or neither; found them on one.")
        warn("Only one side has segments, so the scores were compared as a whole.")
    return _stability(before, after, n_bins)
