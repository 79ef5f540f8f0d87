"""The table of calibration by segment or period."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._data.forecasts import Forecasts
from .._data.segments import Segments, combined
from .._data.weights import warn_if_undeclared
from .._drawing.table import draw_table
from .._scores.log_loss import LOG_LOSS
from .._scores.means import each_loss
from .._statistics.ratio import holm, ratios
from .._totals.segments import EVENTS, OTHERS, GroupSums, LabelSums, group_sums, label_sums
from .._totals.units import Units
from .._utils.messages import warn
from .._utils.tables import label_text, pandas, significant
from ..backends._api import Floats, Integers
from .base import Result
from .figures import FIGURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame  # type: ignore[import-untyped]

_COLUMNS = """count events base_rate mean_prediction bias observed_expected lower upper log_loss
    p_value flagged"""
_MOST_PRINTED = 40


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationTable(Result):
    """What :func:`calibration_table` found. Print it, plot it, or call :meth:`to_frame`.

    Each column is a NumPy array with an entry a segment, wherever the rows were.

    Attributes
    ----------
    segments : tuple
        The labels in their natural order; tuples, where ``by`` had several columns.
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
    level : float
        Of the intervals and the flags.
    ordered : bool
        Whether the order of the segments means something, as for dates.
    names : tuple
        The name of each column of ``by``, or ``None`` for one that had none.

    Examples
    --------
    >>> from calibre import calibration_table
    >>> table = calibration_table([1, 0, 0, 0], [0.5, 0.5, 0.1, 0.3], by=["a", "a", "b", "b"])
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
    level: float
    ordered: bool
    names: tuple[Hashable, ...]

    def __len__(self) -> int:
        return len(self.segments)

    def to_dict(self) -> dict[str, Any]:
        """Return the table as plain Python values.

        Returns
        -------
        dict
            A list for ``segments`` and for each column, and ``level``, ``ordered`` and ``names``.
        """
        columns = {name: getattr(self, name).tolist() for name in _COLUMNS.split()}
        about = {"level": self.level, "ordered": self.ordered, "names": list(self.names)}
        return {"segments": list(self.segments), **columns, **about}

    def to_frame(self) -> "DataFrame":
        """Return the table. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            Indexed by segment, with a level for each column of ``by``.
        """
        pd = pandas()
        if len(self.names) > 1:
            index = pd.MultiIndex.from_tuples(self.segments, names=self.names)
        else:
            name = "segment" if self.names[0] is None else self.names[0]
            index = pd.Index(list(self.segments), name=name, tupleize_cols=False)
        return pd.DataFrame({name: getattr(self, name) for name in _COLUMNS.split()}, index=index)

    def plot(
        self, *, ax: "Axes | None" = None, ordered: bool | None = None, max_segments: int = 40
    ) -> "Axes":
        """Draw each segment's ratio with its interval; for periods, that is a drift chart.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, on a new figure.
        ordered : bool, optional
            Whether to draw a drift chart; see :func:`~calibre.plot_calibration_table`.
        max_segments : int, default=40
            The most to list, choosing those most clearly off. A drift chart has all.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return draw_table(self, ax, ordered, max_segments)

    def _most_notable(self, most: int) -> Integers:
        """Return, in order, the flagged segments and then those whose intervals most avoid 1."""
        with np.errstate(all="ignore"):
            ratio = self.observed_expected
            margin = np.where(ratio > 1, self.lower, self.upper) - ratio
            distance = np.nan_to_num((1 - ratio) / margin)
        return np.sort(np.lexsort((-distance, self.p_value, ~self.flagged))[:most])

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
                direction if self.flagged[at] else "",
            ]

        ratio = FIGURES["observed_expected"].title, f"{100 * self.level:g}% interval"
        figures = "count", "events", "forecast", "bias", *ratio, LOG_LOSS.title
        head = [self._heading(), *figures, "flag"]
        return [head, *map(line, self._most_notable(_MOST_PRINTED).tolist())]

    def _closing(self) -> list[str]:
        notes = []
        if len(self) > _MOST_PRINTED:
            notes.append(
                f"These are the {_MOST_PRINTED} most clearly off of {len(self):,} segments; "
                "to_frame() has all."
            )
        if not self.flagged.any():
            return [
                *notes,
                "No segment is off beyond noise, allowing for their number. The intervals show "
                "how far off each could still be.",
            ]
        n_high = np.count_nonzero(self.flagged & (self.bias > 0))
        counts = {"high": n_high, "low": np.count_nonzero(self.flagged) - n_high}
        found = " and ".join(f"too {side} in {n:,}" for side, n in counts.items() if n)
        segments = f"{len(self):,} segment{'s' * (len(self) > 1)}"
        return [*notes, f"The forecasts are {found} of {segments}, allowing for their number."]


def _warn_of_lone_groups(groups: GroupSums) -> None:
    if n_lone := np.count_nonzero(groups.n_effective <= 1 + 1e-6):
        warn(
            f"{n_lone:,} of {groups.n_effective.size:,} segments lie within one group, which is "
            "too few to judge them by, so they cannot be flagged. groups names the independent "
            "units, such as patients, of which each segment needs several."
        )


def table_of(given: Forecasts, columns: Sequence[Segments], level: float) -> CalibrationTable:
    be = given.backend
    segments = combined(be, columns)
    warn_if_undeclared(given)
    codes = segments.codes
    if given.has_weightless and given.w is not None:
        codes = be.take(codes, be.xp.nonzero(given.w > 0)[0])
        given = given.weighted_only()
    rows = given.as_probabilities()
    sums, loss = label_sums(rows, codes, len(segments))
    if given.logits:  # whose loss needs no clip
        losses = each_loss(LOG_LOSS, given, given.x, logits=True) * Units.of(given, None).w
        loss = be.to_host(be.bin_sum(codes, losses, len(segments)))
    by_group = None if rows.groups is None else group_sums(rows, codes, sums)
    present = sums.n_observations.sum(axis=0) > 0
    sums = LabelSums(*(column[:, present] for column in sums))
    if by_group is not None:
        by_group = GroupSums(*(column[present] for column in by_group))
        _warn_of_lone_groups(by_group)
    found = ratios(sums, by_group, level)
    weight = sums.w.sum(axis=0)
    p_value = holm(found.p_value)
    return CalibrationTable(
        segments=tuple(compress(segments.labels, present.tolist())),
        count=sums.n_observations.sum(axis=0).round().astype(np.int64),
        events=sums.n_observations[EVENTS].round().astype(np.int64),
        base_rate=sums.w[EVENTS] / weight,
        mean_prediction=sums.expected / weight,
        bias=(sums.wq[OTHERS] - sums.wq[EVENTS]) / weight,
        observed_expected=found.estimate,
        lower=found.lower,
        upper=found.upper,
        log_loss=loss[present] / weight,
        p_value=p_value,
        flagged=(p_value <= 1 - level) & ((found.lower > 1) | (found.upper < 1)),
        level=level,
        ordered=segments.ordered,
        names=segments.names,
    )
