"""The table of calibration by segment or period."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs.forecasts import Forecasts, as_forecasts
from .._inputs.labels import objects
from .._inputs.options import check_flag_or_auto, check_level
from .._inputs.segments import (
    Segments,
    bin_labels,
    binning_notes,
    check_edges,
    combined,
    thresholds_of,
)
from .._inputs.weights import check_weights_are_clear
from .._sources.routing import ARRAYS_OR_SUMMARY, open_forecasts
from .._sources.summary.summary import Summary
from .._statistics.results import FIGURES, FrameParts, Plottable, Result
from .._statistics.scores import LOG_LOSS
from .._types import Array, ArrayLike, Auto, Labels, ScoreKind
from .._utils.messages import warn
from .._utils.tables import label_text, significant
from ..backends._api import Floats, Integers
from ._ratio import holm, segment_figures

_COLUMNS = """count events base_rate mean_prediction bias observed_expected lower upper log_loss
    p_value flagged jeffreys_p_value"""
_JEFFREYS = (
    "Jeffreys' p is for too low a forecast, in each segment alone, and assumes independent rows."
)
_MOVED = "A summary's cells each go whole to one grade, so an edge can move by up to a cell."
_MOST_PRINTED = 40
_MOST_NAMED = 5
_ALWAYS_COMBINED = 3
_FEWEST_IN_A_COMBINATION = 30
"""More than three columns are combined only if their combinations average this many rows."""


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationTable(Result, Plottable):
    """The result of :func:`calibration_table`. ``plot()`` calls :func:`plot_calibration_table`.

    The arrays are NumPy's, with an entry for each segment. ``to_frame()`` is indexed by them.

    Attributes
    ----------
    segments : tuple
        The labels in their natural order; tuples, where ``segments`` had several columns. Those are
        combinations, or else pairs of a column and a label, with the column that is most off first.
    count, events : ndarray of int
        Observations, and the events among them. Sampling weights do not enter these two.
    base_rate, mean_prediction : ndarray
        The share of events, and the mean forecast.
    bias : ndarray
        ``mean_prediction - base_rate``: positive where the forecasts are too high.
    observed_expected : ndarray
        ``base_rate / mean_prediction``: under 1 where the forecasts are too high.
    lower, upper : ndarray
        The interval of that ratio, for each segment on its own.
    log_loss : ndarray
        As :func:`log_loss` gives it.
    p_value : ndarray
        For a ratio of 1, adjusted for the number of segments by Holm's method.
    flagged : ndarray of bool
        Whether ``p_value`` is at most ``1 - level``, and the interval leaves out 1.
    jeffreys_p_value : ndarray
        One-sided, for forecasts that are too low, and not adjusted: the distribution function of
        ``Beta(events + 1/2, count - events + 1/2)`` at ``mean_prediction``. It assumes independent
        rows, and so ignores ``groups``. It is NaN under weights that are not counts. It is printed
        for ``grades``, and for any segments of rows without ``groups``.
    level : float
        The confidence level of the intervals and the flags.
    ordered : bool
        Whether the order of the segments means something, as for dates.
    names : tuple
        The name of each column of ``segments``, or ``None`` for one that had none. It is
        ``("column", "segment")`` for such pairs.
    bin_edges : dict
        By name, the edges of each column that was cut into bins.
    error_bound : float or None
        The :attr:`Summary.error_bound`, if rows were pooled. Counts and ratios stay exact.

    Examples
    --------
    >>> from calibre import calibration_table
    >>> table = calibration_table([1, 0, 0, 0], [0.5, 0.5, 0.1, 0.3], segments=["a", "a", "b", "b"])
    >>> table.segments, table.bias.tolist()
    (('a', 'b'), [0.0, 0.2])
    """

    segments: tuple[Hashable, ...]
    count: Integers
    events: Integers
    base_rate: Floats
    mean_prediction: Floats
    bias: Floats
    observed_expected: Floats
    lower: Floats
    upper: Floats
    log_loss: Floats
    p_value: Floats
    flagged: NDArray[np.bool_]
    jeffreys_p_value: Floats = field(kw_only=True)
    level: float
    ordered: bool
    names: tuple[Hashable, ...]
    bin_edges: dict[Hashable, tuple[float, ...]] = field(default_factory=dict)
    _notes: tuple[str, ...] = ()
    error_bound: float | None = None
    _shows_jeffreys: bool = field(default=False, kw_only=True)

    _dict_keys = "segments", *_COLUMNS.split(), "level", "ordered", "names", "bin_edges"
    _plot_function = "plot_calibration_table"

    def __len__(self) -> int:
        return len(self.segments)

    def _frame_parts(self) -> FrameParts:
        names = ("segment",) if self.names == (None,) else self.names
        return names, list(self.segments), {name: getattr(self, name) for name in _COLUMNS.split()}

    def _by_notability(self) -> Integers:
        """Order the segments: flagged first, then by p-value, then by their margins from 1."""
        with np.errstate(all="ignore"):
            ratio = self.observed_expected
            margin = np.where(ratio > 1, self.lower, self.upper) - ratio
            distance = np.nan_to_num((1 - ratio) / margin)
        return np.lexsort((-distance, self.p_value, ~self.flagged))

    def _most_notable(self, most: int) -> Integers:
        return np.sort(self._by_notability()[:most])

    def _heading(self) -> str:
        return ", ".join(label_text(name) for name in self.names if name is not None) or "segment"

    def _title(self) -> str:
        return f"Calibration by {self._heading()}"

    def _lines(self) -> list[list[str]]:
        def line(at: int) -> list[str]:
            direction = "too high" if self.bias[at] > 0 else "too low"
            return [
                label_text(self.segments[at]),
                f"{self.count[at]:,}",
                f"{self.events[at]:,}",
                significant(self.mean_prediction[at]),
                significant(self.bias[at], "+"),
                f"{self.observed_expected[at]:.3f}".replace("nan", "-"),
                f"[{self.lower[at]:.3f}, {self.upper[at]:.3f}]".replace("nan", "-"),
                significant(self.log_loss[at]),
                *[f"{self.jeffreys_p_value[at]:.2g}"] * self._shows_jeffreys,
                direction if self.flagged[at] else "",
            ]

        ratio = FIGURES["observed_expected"].title, f"{100 * self.level:g}% interval"
        figures = "count", "events", "forecast", "bias", *ratio, LOG_LOSS.title
        head = [self._heading(), *figures, *["Jeffreys p"] * self._shows_jeffreys, "flag"]
        return [head, *map(line, self._most_notable(_MOST_PRINTED).tolist())]

    def _closing_paragraphs(self) -> list[str]:
        paragraphs = [*[_JEFFREYS] * self._shows_jeffreys, self._verdict(), *self._notes]
        if len(self) > _MOST_PRINTED:
            shown = f"These are the {_MOST_PRINTED} most clearly off of {len(self):,} segments"
            paragraphs.insert(0, f"{shown}; to_frame() has all.")
        return paragraphs

    def _verdict(self) -> str:
        if not self.flagged.any():
            return (
                "No segment is off beyond noise, allowing for their number. The intervals show "
                "how far off each could still be."
            )
        n_high = np.count_nonzero(self.flagged & (self.bias > 0))
        counts = {"high": n_high, "low": np.count_nonzero(self.flagged) - n_high}
        faults = " and ".join(f"too {side} in {n:,}" for side, n in counts.items() if n)
        segments = f"{len(self):,} segment{'s' * (len(self) > 1)}"
        return f"The forecasts are {faults} of {segments}, allowing for their number."


def _figures(rows: Forecasts, segments: Segments, level: float) -> dict[str, Any]:
    """Return the table's columns for the segments that have weight, each tested on its own."""
    if rows.has_weightless:
        rows = replace(rows, segments=(segments,)).weighted_only()
        (segments,) = rows.segments or ()
    figures = segment_figures(rows, segments.codes, len(segments), level)
    occurs = figures["count"] > 0
    figures["segments"] = objects(segments.labels)
    figures = {name: column[occurs] for name, column in figures.items()}
    if n_untested := np.count_nonzero(figures.pop("in_one_group")):
        warn(
            f"{n_untested:,} of {np.count_nonzero(occurs):,} segments lie within one group, which "
            "is too few to judge them by, so they cannot be flagged. groups names the independent "
            "units, such as patients, of which each segment needs several."
        )
    return figures


def _flagged_table(parts: Sequence[dict[str, Any]], level: float, **about: Any) -> CalibrationTable:
    """Join sets of segments into one table, and adjust the tests for their total number."""
    figures: dict[str, Any] = {key: np.concatenate([p[key] for p in parts]) for key in parts[0]}
    figures |= {"segments": tuple(figures["segments"]), "p_value": holm(figures["p_value"])}
    excludes_one = (figures["lower"] > 1) | (figures["upper"] < 1)
    flagged = (figures["p_value"] <= 1 - level) & excludes_one
    return CalibrationTable(**figures, flagged=flagged, level=level, **about)


def _column_by_column(rows: Forecasts, names: list[Hashable], level: float) -> CalibrationTable:
    """Tabulate each column of segments on its own, with the columns that are most off first."""
    parts = [_figures(rows, column, level) for column in rows.segments or ()]
    for name, part in zip(names, parts, strict=True):
        part["segments"] = objects([(name, label) for label in part["segments"]])
    about = {"ordered": False, "names": ("column", "segment")}
    table = _flagged_table(parts, level, **about)
    column_of = np.repeat(range(len(parts)), [len(part["count"]) for part in parts])
    order = dict.fromkeys(column_of[table._by_notability()].tolist())
    note = "Each column was taken on its own."
    if most_off := [names[at] for at in order if table.flagged[column_of == at].any()]:
        note += f" Most off: {', '.join(map(label_text, most_off[:_MOST_NAMED]))}."
    return _flagged_table([parts[at] for at in order], level, _notes=(note,), **about)


def _combinations(rows: Forecasts, combine: bool | Auto) -> Segments | None:
    """Return the combinations of the columns of segments, unless each is tabulated on its own."""
    columns = rows.segments or ()
    if len(columns) == 1 or combine is True:
        return combined(rows.backend, columns)
    if combine is False or any(column.was_binned_automatically for column in columns):
        return None
    segments = combined(rows.backend, columns)
    are_sparse = len(segments) * _FEWEST_IN_A_COMBINATION > rows.observations()
    return None if are_sparse and len(columns) > _ALWAYS_COMBINED else segments


def _kept_grades(rows: Forecasts, edges: tuple[float, ...]) -> Array | None:
    """Return the codes of a summary's column of segments that cuts its forecasts at these edges."""
    ends, means = np.array([0, *edges, 1]), np.asarray(rows.as_probabilities().x)
    for column in (column for column in rows.segments or () if column.edges == edges):
        if np.allclose(means.clip(ends[column.codes], ends[column.codes + 1]), means, 1e-6, 0):
            return column.codes
    return None


def grade_table(
    rows: Forecasts,
    grades: Any,
    level: float,
    others: Sequence[Segments] = (),
    combine: bool | Auto = "auto",
) -> CalibrationTable:
    """Compute the table whose segments are the grades, after any ``others``."""
    edges = check_edges("grades", grades)
    if not edges or edges[0] < 0 or edges[-1] > 1:
        raise ValueError(f"grades must hold probabilities from 0 to 1, found {grades!r}.")
    edges = tuple(edge for edge in edges if 0 < edge < 1)
    be, ranked, summary = rows.backend, rows, rows.summary
    codes = _kept_grades(rows, edges) if summary else None
    notes = [_MOVED] if edges and codes is None and rows.error_bound is not None else []
    if codes is None:
        if summary:  # a cell goes whole to one grade, or its labels would decide
            ranked = as_forecasts(summary._as_rows(by_segment=True), summary.input, rows.bits)
        codes = be.digitize(thresholds_of(edges), be.widen(ranked.as_probabilities().x))
    labels = tuple(text.replace("(-inf", "[0").replace("inf)", "1]") for text in bin_labels(edges))
    column = Segments(labels, True, be.xp.astype(codes, be.xp.int32), ("grade",), edges)
    table = compute_table(replace(rows, segments=(*others, column)), level, combine)
    are_counts = rows.count_unit is not None
    return replace(table, _notes=(*table._notes, *notes), _shows_jeffreys=are_counts)


def compute_table(rows: Forecasts, level: float, combine: bool | Auto = "auto") -> CalibrationTable:
    """Compute the table of checked forecasts that have segments."""
    check_weights_are_clear(rows)
    columns = rows.segments or ()
    names = [at if c.names[0] is None else c.names[0] for at, c in enumerate(columns)]
    if (segments := _combinations(rows, combine)) is None:
        table = _column_by_column(rows, names, level)
    else:
        figures = _figures(rows, segments, level)
        table = _flagged_table([figures], level, ordered=segments.ordered, names=segments.names)
    notes = *table._notes, *binning_notes(columns, rows.observations())
    edges = {name: c.edges for name, c in zip(names, columns, strict=True) if c.edges is not None}
    table = replace(table, _shows_jeffreys=rows.count_unit is not None and rows.groups is None)
    return replace(table, bin_edges=edges, _notes=notes, error_bound=rows.error_bound)


def calibration_table(
    y_true: ArrayLike | Summary,
    y_pred: ArrayLike | None = None,
    *,
    segments: Labels | Mapping[Any, Labels] | None = None,
    level: float = 0.95,
    groups: Labels | None = None,
    sample_weight: ArrayLike | None = None,
    input: ScoreKind = "probability",
    combine: bool | Auto = "auto",
    grades: ArrayLike | None = None,
) -> CalibrationTable:
    """Compare the forecasts with the outcomes in each segment or period.

    A segment is flagged if its mean forecast is off beyond noise. If none is truly off, the chance
    of any flag is at most about ``1 - level``, however many segments there are.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        0/1 labels and probabilities, or a :class:`Summary` alone.
    segments : array-like of shape (n,) or (n, k), frame, or dict of columns
        Any hashable labels, or amounts, which are cut into bins; see :func:`numeric_segments`.
        Required, unless they are in a summary or there are ``grades``.
    level : float, default=0.95
        The confidence level of the intervals and the flags.
    groups : array-like of shape (n,), optional
        Labels of related rows, such as a patient's visits. They change only the intervals and
        flags, which are far too confident without them.
    sample_weight : array-like of shape (n,), optional
        See :func:`frequency_weights` and :func:`sampling_weights`. A segment without weight is
        left out.
    input : {"probability", "logit", "log_probability", "clipped"}, default="probability"
        What ``y_pred`` holds.
    combine : bool or "auto", default="auto"
        Whether several columns make a segment of each combination that occurs, or are each taken
        on their own, with those most off first. ``"auto"`` combines them, unless one was cut into
        bins unasked, or there are four or more and their combinations average under 30 rows.
    grades : array-like, optional
        Rising probabilities that cut the forecasts into grades; one on an edge is in the upper.
        They follow any ``segments``, and replace a summary's, whose cells each go to one grade.
        A summary with ``numeric_segments`` of its forecasts at these edges gives exact counts.

    Returns
    -------
    CalibrationTable
        A row for each segment.

    Raises
    ------
    ValueError
        If a label is missing, the lengths differ, or the outcomes or forecasts are out of range.

    See Also
    --------
    validation_statistics : The slope and other figures, for all the rows together.

    Notes
    -----
    Where a segment's forecasts and weights are all equal, its test is the exact binomial test and
    its interval is Clopper and Pearson's. Both extend to other rows through a gamma approximation.

    References
    ----------
    Fay and Feuer (1997), "Confidence intervals for directly standardized rates: a method based on
    the gamma distribution". Holm (1979), "A simple sequentially rejective multiple test procedure".

    Examples
    --------
    These forecasts are right overall, and wrong in two of three countries.

    >>> country = ["de"] * 100 + ["fr"] * 100 + ["uk"] * 100
    >>> y = [1] * 10 + [0] * 90 + [1] * 30 + [0] * 70 + [1] * 50 + [0] * 50
    >>> table = calibration_table(y, [0.3] * 300, segments=country)
    >>> table.observed_expected.round(2).tolist(), table.flagged.tolist()
    ([0.33, 1.0, 1.67], [True, False, True])
    """
    level = check_level(level)
    combine = check_flag_or_auto("combine", combine)
    options: dict[str, Any] = {"input": input, "routes": ARRAYS_OR_SUMMARY, "keep_logits": True}
    data = y_true, y_pred, sample_weight, groups, segments
    with open_forecasts(*data, by_segment=True, **options) as rows:
        if grades is not None:
            others = () if segments is None else rows.segments or ()
            return grade_table(rows, grades, level, others, combine)
        if rows.segments is None:
            raise ValueError(
                "calibration_table needs segments, found none. Pass segments= here or to "
                "summarize, or pass grades=."
            )
        return compute_table(rows, level, combine)
