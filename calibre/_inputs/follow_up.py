"""Validate censored outcomes: each row's time, and the event that ended its follow-up."""

import datetime
import re
from dataclasses import replace
from typing import Any

import numpy as np

from .._sources.memory import RowSource
from .._utils.messages import warn
from .checks import check_rows
from .columns import finite_range, refuse_values
from .options import check_integer, check_number
from .rows import Rows, is_whole


def _in_days(durations: Any) -> Any:
    array = np.asarray(durations)
    return array / (datetime.timedelta(1) if array.dtype == object else np.timedelta64(1, "D"))


def as_numbers(time: Any, horizon: Any) -> tuple[Any, float, str]:
    """Return the times and the horizon as numbers, and the text of their unit, if that is known."""
    dtype = str(getattr(time, "dtype", getattr(time, "type", "")))  # Arrow says "type"
    if re.match("(?i)date|timestamp", dtype):
        raise ValueError("time must hold durations, found dates. Subtract each row's start.")
    are_durations = re.match("(?i)timedelta|duration", dtype)
    if not (are_durations or isinstance(horizon, datetime.timedelta | np.timedelta64)):
        return time, check_number("horizon", horizon, 0, exclusive=True), ""
    try:
        time, horizon = _in_days(time), float(_in_days(horizon))
    except TypeError:
        rule = "must both be numbers, or both be durations in weeks or a finer unit"
        raise ValueError(f"time and horizon {rule}; found the horizon {horizon!r}.") from None
    return time, check_number("horizon", horizon, 0, exclusive=True), " days"


def check_follow_up(source: RowSource, time: Any, event: Any, cause: Any, weights: Any) -> Rows:
    """Return rows whose ``x`` is the time, in float64, and whose ``y`` is the event."""
    if 0 not in (time := source.column("time", time)).shape:
        finite_range(source, "time", time, " For a row with no event, give its time of follow-up.")
    try:
        event = source.column("event", event)
    except ValueError as error:  # its advice for labels would turn competing events into censoring
        found = str(error).partition(" Convert it")[0]
        raise ValueError(f"{found} Write 0 for censored, and number the events.") from None
    rows = check_rows(source, time, event, weights, names=("time", "event"))
    low, high = rows.y_range
    if rows.x_range[0] < 0:
        refuse_values(source, "time", "must not be negative", rows.x, lambda xp, a: a < 0)
    if not rows.binary and (low < 0 or not is_whole(source, rows.y)):
        rule = "must be 0 for a censored row, or the whole number of an event"
        refuse_values(source, "event", rule, rows.y, lambda xp, a: (a < 0) | (a != xp.floor(a)))
    is_plain = check_integer("cause", cause, 1) == 1 and rows.binary
    if not is_plain and (cause > high or not source.backend.count_nonzero(rows.y == cause)):
        raise ValueError(f"The cause is {cause}, but no row has that event.")
    if (low, high) == (1, 2):  # as in R's survival package, where 1 is censored
        raise ValueError(
            "event holds only 1 and 2, and so no censored row. If 1 means censored, subtract 1. "
            "If no row is censored, the labels are (event == cause) & (time <= horizon), and "
            "need no weights."
        )
    if 0 < low < high:
        warn(f"No row is censored, since no event is 0. If {low:g} means censored, recode it as 0.")
    if rows.weight_kind in ("frequency", "unclear"):
        warn(
            "sample_weight may count rows, but under censoring each row is one observation, so "
            "intervals will be too wide. Repeat the rows instead, or pass sampling_weights."
        )
    return replace(rows, x=source.backend.widen(rows.x))
