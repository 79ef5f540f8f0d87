"""Choose how a public call reads its data, and give it checked rows.

Arrays in memory stay rows, and a long computation may pool them later. A Dask array or a stream is
either summarised in one pass (of a matrix, its top label), or read in as many passes as the
algorithm asks for. Each call lists the routes that it can take, and :func:`choose_route` picks one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np

from .._inputs.checks import NAMES, Data, check_rows, with_segments
from .._inputs.forecasts import Forecasts, as_forecasts, binary_rows, check_forecasts
from .._inputs.kind import KIND_IN_WORDS, check_input
from .._inputs.rows import Rows
from .._inputs.weights import with_inferred_weight_kind
from .._utils.messages import once_each
from ..backends._api import is_cached_stream, is_lazy
from ..exceptions import NotDistributedError
from .memory import opened
from .summary.building import summarised, width_of
from .summary.summary import Summary

Route: TypeAlias = Literal["arrays", "summary", "top_label", "passes"]
"""``"top_label"`` is the summary of a matrix's top label."""
Routes: TypeAlias = tuple[Route, ...]

ARRAYS: Routes = ("arrays",)
PASSES: Routes = ("passes",)
ARRAYS_OR_PASSES: Routes = ("arrays", "passes")
ARRAYS_OR_SUMMARY: Routes = ("arrays", "summary")


def choose_route(scores: Any, routes: Routes) -> Route:
    """Return the first of a call's routes that suits its scores.

    Scores in memory are always arrays. Lazy ones can be arrays only if they are a stream that is
    held in memory, and a summary only if they are one column. Where no route suits them, opening
    them as arrays raises ``NotDistributedError``.
    """
    for route in routes if is_lazy(scores) else ():
        if route == "arrays" and not is_cached_stream(scores):
            continue
        if route != "summary" or width_of(scores) == 1:
            return route
    return "arrays"


def given_summary(data: Data, kind: str | None, user: object) -> Summary | None:
    """Return a summary that is the call's first argument, after checking that it is alone."""
    first = data.names[1] if data.names == NAMES and data.has_labels else data.names[0]
    others = data.by_name | {"segments": data.segments}
    summary = others.pop(first)
    if not isinstance(summary, Summary):
        if isinstance(data.scores, Summary):
            raise ValueError(
                "A Summary must be the first argument, and the only data; found it second."
            )
        return None
    for name, value in others.items():
        if value is not None:
            raise ValueError(
                f"{name} must be left out when {first} is a Summary, which holds all that "
                "is known of the rows. Give labels, weights, groups and segments to summarize."
            )
    if kind not in (None, summary.input) and {kind, summary.input} != {"probability", "clipped"}:
        raise ValueError(
            f"{user} takes {KIND_IN_WORDS[str(kind)]}, found a summary of "
            f"{KIND_IN_WORDS[summary.input]}. Pass input={summary.input!r}."
        )
    return summary


def summary_for(data: Data, input: Any, routes: Routes = ARRAYS_OR_SUMMARY) -> Summary | None:
    """Return the summary that a metric was given or must make, or ``None`` if it takes rows."""
    kind = check_input(input)
    declared = None if kind == "probability" else kind  # the default declares nothing
    if "summary" in routes and (summary := given_summary(data, declared, "This call")):
        return summary
    needs_one = choose_route(data.scores, routes) in ("summary", "top_label")
    return summarised(data, kind) if needs_one else None


@contextmanager
def open_rows(
    data: Data,
    routes: Routes,
    kind: str | None = None,
    user: object = "This call",
    by_segment: bool = False,
    **options: Any,
) -> Iterator[Rows]:
    """Yield checked rows for a fit, with the scores as they were given.

    ``kind`` is what the scores must be, if that is known. ``user`` names the caller in errors.
    A summary's segments are merged unless ``by_segment``. ``options`` go to :func:`check_rows`.
    """
    are_logs = kind == "log_probability"
    route = choose_route(data.scores, routes)
    with once_each():
        summary = given_summary(data, kind, user) if "summary" in routes else None
        if route == "summary":
            # Any real scores pass for logits here. The fit checks their range.
            summary = summarised(data, "log_probability" if are_logs else "logit")
        if summary is not None:
            summary._warn_if_coarse()
            yield summary._as_rows(by_segment)
            return
        if route == "arrays" and choose_route(data.scores, ARRAYS_OR_PASSES) == "passes":
            raise NotDistributedError(f"{user}, given a matrix of scores,")
        with opened(data.scores, in_parts=route == "passes") as source:
            options |= {"names": data.names, "has_labels": data.has_labels, "are_logs": are_logs}
            yield check_rows(source, *data[:4], segments=data.segments, **options)


@contextmanager
def open_forecasts(
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    groups: Any = None,
    segments: Any = None,
    *,
    input: Any = "probability",
    routes: Routes = ARRAYS,
    keep_logits: bool = False,
    by_segment: bool = False,
    has_labels: bool = True,
    **options: Any,
) -> Iterator[Forecasts]:
    """Run a metric on checked rows, converted to probabilities unless ``keep_logits``.

    A summary's segments are merged unless ``by_segment``. ``options`` go to :func:`check_rows`.
    """
    data = Data(y_pred, y_true, sample_weight, groups, segments, has_labels=has_labels)
    with once_each():
        if summary := summary_for(data, input, routes):
            if not by_segment:  # a segment's sums are exact, however coarse the cells
                summary._warn_if_coarse()
            rows = forecasts_of(summary, by_segment)
            yield rows if keep_logits else rows.as_probabilities()
            return
        with opened(y_pred, in_parts=choose_route(y_pred, routes) == "passes") as source:
            options |= {"input": input, "has_labels": has_labels}
            rows = check_forecasts(source, y_true, y_pred, sample_weight, groups, **options)
            if segments is not None:
                if rows.is_multilabel:
                    raise ValueError("segments need one label a row, found several.")
                # The segments may show that the rows are a table of counts.
                rows = with_segments(rows, segments, data.by_name, data.weights)
                rows = with_inferred_weight_kind(rows)
            yield rows if keep_logits else rows.as_probabilities()


def forecasts_of(summary: Summary, by_segment: bool = False) -> Forecasts:
    """Return the summary's rows as a metric takes them, with any logits kept."""
    rows = summary._as_rows(by_segment, own_means=by_segment)
    bound = None if summary.is_exact else summary.error_bound
    forecasts = as_forecasts(rows, summary.input, summary._bits)
    return replace(forecasts, error_bound=bound, summary=summary)


def top_label_forecasts(rows: Forecasts, data: Data, input: Any) -> Forecasts:
    """Return a matrix's top label as one column in memory; a lazy matrix is summarised for it."""
    return binary_rows(rows) if rows.source.in_memory else forecasts_of(summarised(data, input))


def segmented_forecasts(rows: Forecasts) -> Forecasts:
    """Return the rows with their segments, which the rows of a summary leave out at first.

    Each of a summary's rows then lies at the mean forecast that its segment has in its cell.
    """
    summary = rows.summary
    if summary is None or not summary._segments:
        return rows
    rows = forecasts_of(summary, by_segment=True).as_probabilities()
    entries = summary._cells.entries
    pair = np.unique(entries.segment * summary.n_cells + entries.cell, return_inverse=True)[1]
    means = np.bincount(pair, entries.weight * rows.x) / np.bincount(pair, entries.weight)
    is_exact = (summary._cells.low == summary._cells.high)[entries.cell]
    return replace(rows, x=np.where(is_exact, rows.x, means[pair].clip(0, 1)))
