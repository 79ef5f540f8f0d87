"""The meter: a summary of the scores, and sums by bin and by class, over a training loop."""

import math
import threading
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .._inputs.batch import BatchLayout, like_labels, n_axes
from .._inputs.checks import refuse_follow_up
from .._inputs.columns import check_indexes
from .._inputs.kind import check_input
from .._inputs.options import check_flag, check_integer
from .._inputs.other_class import MOST_LISTED, labels_with_other_class, lack_mass, with_other_class
from .._inputs.rows import UNCLEAR_WEIGHTS, Rows
from .._inputs.weights import infer_weight_kind, kind_of, undeclared, with_weights
from .._sources.memory import RowSource, opened
from .._sources.routing import forecasts_of
from .._sources.summary.summary import Summary, Weighting
from .._statistics.outcomes import Accumulator, Outcomes, add_outcomes, tally_rules
from .._types import Array, ArrayLike, ScoreKind
from .._utils.public import set_module
from ..backends._api import (
    Backend,
    flat_rows,
    from_every_rank,
    rank_and_world_size,
    raw_scores,
    significand_bits,
    tally_blocks,
)
from ..evaluation._binned_reports import BinnedReport, MulticlassReport, multiclass_report
from ..evaluation._report import meter_report
from ..persistence._summaries import decode_summary, encode_summary
from ..persistence._upgrade import upgrade_meter_pickle, upgrade_meter_state_dict

_NO_RANGE = 0.0, 0.0

_TRANSIENT = "_lock _gpu _layout _accumulators _merged _n_counted _width _weighting _error"
"""The attributes that a pickle leaves out, since the ``state_dict`` restores them."""


def _checked_weights(
    source: RowSource, sample_weight: Any, labels: Array, is_shifted: bool
) -> tuple[Array, Weighting | None]:
    """Return a float64 weight for each label, and their kind and range unless all are zero."""
    be = source.backend
    given = be.widen(source.column("sample_weight", undeclared(sample_weight)))
    if is_shifted and given.ndim == labels.ndim:
        given = given[..., 1:]
    w = like_labels("sample_weight", given, labels)
    flat = be.compact(flat_rows(given, None))
    if not be.count_nonzero(flat):
        return w, None
    rows = Rows(source, flat, flat, _NO_RANGE, _NO_RANGE)
    return w, Weighting.of(with_weights(rows, flat, kind_of(sample_weight)))


def _inferred_weight_kind(
    source: RowSource, scores: Array, axis: int | None, labels: Array, w: Array
) -> Any:
    """Infer whether undeclared whole-number weights are counts, from the first class's scores."""
    be = source.backend
    first = scores if axis is None else be.xp.moveaxis(scores, axis, 0)[0, ...]
    x, y, w = (be.compact(flat_rows(column, None)) for column in (first, labels, w))
    x = be.xp.reshape(be.decoded(x), (-1, 1))
    return infer_weight_kind(Rows(source, x, be.widen(y), _NO_RANGE, _NO_RANGE, w))


def _converted_block(
    be: Backend, kind: ScoreKind, x: Array, y: Array, ignored: float
) -> tuple[Array, Array]:
    """Convert a block to a form that the tally kernel reads, if it is not in one already.

    Clipped scores and single log-probabilities become probabilities. Log-probabilities of only the
    top few classes get one more column, for the mass that they lack.
    """
    xp = be.xp
    width = x.shape[1]
    if kind == "clipped":
        x = be.decoded(x)  # Infinity is not clipped, so that the pass counts it as a bad score.
        return xp.where(xp.isinf(x), x, be.clamp(x, 0.0, 1.0)), y
    if kind != "log_probability":
        return x, y
    if width == 1:
        with np.errstate(over="ignore", under="ignore"):
            return xp.exp(be.widen(be.decoded(x))), y
    if width > MOST_LISTED and be.extent(be.decoded(x[:1, :, :1]))[0] > -math.inf:
        return x, y
    rows = flat_rows(be.decoded(x), 1)
    if not lack_mass(RowSource(be), rows, be.extent(rows), bits=8, is_batch=True):
        return x, y
    y = be.widen(y)
    labels = xp.where(y == ignored, y, labels_with_other_class(be, y, rows))
    return with_other_class(be, rows), labels


class MeterState(NamedTuple):
    """All that a meter has been given, on the host. The summary has the kind of the weights."""

    outcomes: Outcomes
    n_elements: int
    one_hot_axes: list[int] | None


@set_module("calibre.batches")
class CalibrationMeter:
    """Accumulate accuracy, proper scores and calibration errors over batches, in constant memory.

    A meter holds a :class:`Summary` of the scores, or of the top label's probability, and sums by
    bin and by class. An update is one pass over the tensor, in its own layout and precision. Bad
    scores and labels are reported by :meth:`compute`, so that a GPU seldom waits. Meters pickle,
    and add with ``+``, and several threads may update one.

    Parameters
    ----------
    input : {"probability", "logit", "log_probability", "clipped"}
        What the scores are. A logit of ``-inf`` is a masked class.
    class_axis, ignore_index : int, optional
        As in :func:`as_rows`.
    shift_labels : bool
        As in :func:`as_rows`. Weights for each label are shifted with the labels.
    n_bins : int
        The number of bins: of equal width, and for the debiased error of equal mass.
    distributed : bool
        Have :meth:`compute` and :meth:`summary` add the meters of all the ranks of
        ``torch.distributed``. Every rank must then call them. An error in any rank's
        :meth:`update` is raised there, on all ranks. Without a process group, this changes nothing.

    Raises
    ------
    ValueError
        If an argument has the wrong type or value.

    Examples
    --------
    >>> import numpy as np
    >>> meter = CalibrationMeter(input="logit", class_axis=1, ignore_index=255)
    >>> logits = np.zeros((1, 2, 2, 2))  # batch, class, height, width
    >>> meter.update([[[0, 1], [1, 255]]], logits)
    >>> report = meter.compute()
    >>> report.n_observations, report.mean_confidence
    (3, 0.5)
    """

    def __init__(
        self,
        *,
        input: ScoreKind = "probability",
        class_axis: int | None = None,
        ignore_index: int | None = None,
        shift_labels: bool = False,
        n_bins: int = 15,
        distributed: bool = False,
    ) -> None:
        self.input = check_input(input)
        self.class_axis = class_axis
        self.ignore_index = ignore_index
        self.shift_labels = check_flag("shift_labels", shift_labels)
        self.n_bins = check_integer("n_bins", n_bins, 1, 1 << 16)
        self.distributed = check_flag("distributed", distributed)
        self._lock = threading.RLock()
        self._gpu: int | None = None
        """The GPU of the latest batch, through which the ranks are gathered."""
        self.reset()

    def reset(self) -> None:
        """Forget all that was added."""
        self._clear()

    def _clear(self) -> None:
        """Empty the totals. Unlike ``reset``, a subclass does not override this."""
        with self._lock:
            self._layout = BatchLayout(self.class_axis, self.ignore_index, self.shift_labels)
            self._accumulators: dict[tuple[Hashable, int, bool], Accumulator] = {}
            """One for each device queue, precision of the scores, and presence of weights."""
            self._merged: Outcomes | None = None
            self._n_counted = 0
            """Elements of merged meters and weighted batches. The bins count the others."""
            self._width: int | None = None
            self._weighting: Weighting | None = None
            self._error: str | None = None
            """The error of a failed update, which waits until all the ranks can raise it."""

    def _expect_width(self, width: int) -> None:
        if self._width not in (None, width):
            raise ValueError(
                f"The scores must have {self._width} class(es), as before, found {width}. Call "
                "reset() to start afresh."
            )
        self._width = width

    def _weighting_with(self, new: Weighting) -> Weighting:
        """Return the weighting so far with one more part, or refuse another kind of weights."""
        earlier = self._weighting or new
        return new if earlier == new else Weighting.shared_by([earlier, new])

    def update(
        self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> None:
        """Add a batch.

        Parameters
        ----------
        y_true : array-like
            Class numbers, or 0/1 labels for one score an element.
        y_pred : array-like
            Scores on any device, in float16, bfloat16, float32 or float64.
        sample_weight : array-like, optional
            Of the labels' shape, or that of their leading axes. See
            :func:`~calibre.frequency_weights` and :func:`~calibre.sampling_weights`.

        Raises
        ------
        ValueError
            If the shapes do not pair, a weight is bad, the labels fit far better one step off, or
            the number of classes or the kind of weights has changed.
        """
        try:
            self._add(y_true, y_pred, sample_weight)
        except Exception as error:
            if not self.distributed or rank_and_world_size()[1] == 1:
                raise
            self._error = self._error or f"{type(error).__name__}: {error}"

    def _paired(self, y_true: Any, y_pred: Any) -> tuple[Any, Any, int | None]:
        try:
            return self._layout.paired(y_pred, y_true, ("y_pred", "y_true"))
        except ValueError as error:
            if not 0 < n_axes(y_pred) < n_axes(y_true):
                raise
            refuse_follow_up("y_true", y_true, may_be_matrix=False)
            raise ValueError(  # torchmetrics has the other order
                f"y_true must not have more axes than y_pred, found {n_axes(y_true)} and "
                f"{n_axes(y_pred)}. Pass the labels first: update(y_true, y_pred)."
            ) from error

    def _accumulator(self, be: Backend, width: int, bits: int, is_weighted: bool) -> Accumulator:
        key = be.queue(), bits, is_weighted
        if key not in self._accumulators:
            is_exponentiated = self.input == "log_probability" and width == 1
            kind = "probability" if is_exponentiated else self.input
            rules = tally_rules(kind, width, ignored=self.ignore_index)
            score_kind = self.input if width == 1 else None
            self._accumulators[key] = Accumulator(be, rules, self.n_bins, width, bits, score_kind)
        return self._accumulators[key]

    def _add(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        check_indexes(
            {"y_true": y_true, "y_pred": y_pred, "sample_weight": undeclared(sample_weight)}
        )
        with self._lock, opened(y_pred, one_pass=True) as source:
            be = source.backend
            self._gpu = be.gpu
            given, labels, axis = self._paired(y_true, y_pred)
            scores = raw_scores(be, "y_pred", given)
            labels = source.column("y_true", labels)
            width = 1 if axis is None else scores.shape[axis]
            self._expect_width(width)
            if axis is not None and (labels.ndim > 1 or be.gpu is None):  # spares a GPU a wait
                self._layout.shift_test.update(given, labels, axis, self.ignore_index)

            w: Any = None
            weighting: Weighting | None = Weighting()
            if sample_weight is not None:
                w, weighting = _checked_weights(source, sample_weight, labels, self.shift_labels)
            if weighting is None:
                return
            if weighting.kind is None and weighting.are_counts and weighting.greatest > 1:
                kind = self._weighting_with(weighting).kind
                if kind != "sampling":
                    kind = _inferred_weight_kind(source, scores, axis, labels, w)
                weighting = weighting._replace(kind=kind, are_counts=kind != "sampling")
            self._weighting = self._weighting_with(weighting)

            bits = significand_bits(y_pred) if self.input in ("probability", "clipped") else 53
            accumulator = self._accumulator(be, width, bits, w is not None)
            ignored = accumulator.rules.ignored
            weight_blocks = None if w is None else tally_blocks(be, scores, w, axis)
            for x, y in tally_blocks(be, scores, labels, axis):
                weights = singles = None
                if weight_blocks is not None:
                    weights = be.compact(next(weight_blocks)[1])
                    self._n_counted += be.count_nonzero((weights > 0) & (be.widen(y) != ignored))
                if width == 1 and self.input != "probability":
                    singles = be.xp.reshape(be.decoded(x), (-1,))
                accumulator.add(*_converted_block(be, self.input, x, y, ignored), weights, singles)

    def _state(self) -> MeterState | None:
        """Bring all that this meter holds to the host; ``None`` before the first batch."""
        if self._error is not None:
            raise ValueError(f"An update failed, with {self._error}")
        with self._lock:
            parts = [] if self._merged is None else [self._merged]
            n_elements = self._n_counted
            for (_, _, is_weighted), accumulator in self._accumulators.items():
                with accumulator.backend.scope():
                    accumulator.backend.wait()
                    parts.append(accumulator.outcomes())
                n_elements += 0 if is_weighted else round(parts[-1].bins.weight.sum())
            if not parts:
                return None
            total = add_outcomes(parts)
            if total.summary is not None and self._weighting is not None:
                summary = replace(total.summary, _weighting=self._weighting)
                unit = 1.0 if self._weighting.are_counts else None
                total = replace(total, summary=summary, count_unit=unit)
            return MeterState(total, n_elements, self._layout.one_hot_axes)

    def _add_state(self, state: MeterState | None) -> None:
        """Add another meter's state. Sums, checkpoints, pickles and ranks all go through this."""
        if state is None:
            return
        outcomes = state.outcomes
        with self._lock:
            self._expect_width(outcomes.width)
            if outcomes.summary is not None:
                self._weighting = self._weighting_with(outcomes.summary._weighting)
            self._merged = add_outcomes([self._merged, outcomes]) if self._merged else outcomes
            self._n_counted += state.n_elements
            self._layout.limit_one_hot_axes(state.one_hot_axes)

    def _check_settings(self, name: str, settings: tuple[Any, Any]) -> None:
        if settings != (self.input, self.n_bins):
            raise ValueError(
                f"{name} must have the input and n_bins of {self!r}, found {settings}."
            )

    def _empty_copy(self) -> Self:
        meter = object.__new__(type(self))
        vars(meter).update(vars(self), _lock=threading.RLock())
        meter._clear()
        return meter

    def _checked_state(self) -> MeterState:
        """Return all that was added, here or on every rank, if none of it was bad."""
        total = self
        if self.distributed:
            total = self._empty_copy()
            settings = self.input, self.n_bins
            ranks = from_every_rank(lambda: (settings, self._state()), lambda: self._gpu)
            for rank_settings, state in ranks:
                self._check_settings("Each rank's meter", rank_settings)
                total._add_state(state)
        state = total._state()
        total._layout.check_not_one_hot()
        if state is not None:
            self._refuse_bad_values(state.outcomes)
        if state is None or state.outcomes.summary is None:
            raise ValueError("The meter must have at least one element, found none; call update.")
        return state

    def _refuse_bad_values(self, outcomes: Outcomes) -> None:
        _, _, bad_scores, bad_labels = outcomes.tally.totals
        if bad_labels:
            raise ValueError(
                f"y_true must hold integer labels from 0 to {max(2, outcomes.width) - 1}, found "
                f"{bad_labels:,.0f} other value(s). To skip a label, pass it as ignore_index."
            )
        if bad_scores and self.input == "logit":
            raise ValueError(
                f"y_pred must not contain NaN or infinity, but for -inf on some classes; found "
                f"{bad_scores:,.0f} such element(s)."
            )
        if bad_scores:
            values = "logarithms of " * (self.input == "log_probability") + "probabilities"
            rule = "in [0, 1]" if outcomes.width == 1 else "that sum to 1 along class_axis"
            raise ValueError(
                f"y_pred must hold {values} {rule}, and no NaN; found {bad_scores:,.0f} "
                "other element(s). For logits, pass input='logit', and for logarithms of "
                "probabilities input='log_probability'. Divide percentages by 100."
            )

    def compute(self) -> MulticlassReport | BinnedReport:
        """Report on all that was added. More batches may be added afterwards.

        Returns
        -------
        MulticlassReport or BinnedReport
            A ``BinnedReport`` for one score an element, which is a :class:`CalibrationReport` too.

        Raises
        ------
        ValueError
            If nothing was added, or any batch held a bad score or label.
        """
        outcomes, n_elements, _ = self._checked_state()
        assert outcomes.summary is not None
        if outcomes.summary._weighting.kind == "unclear":
            raise ValueError(UNCLEAR_WEIGHTS)
        if outcomes.width > 1 and outcomes.count_unit is not None:
            return multiclass_report(outcomes, round(outcomes.bins.weight.sum()))
        summary = outcomes.pooled_summary()
        if outcomes.width > 1:
            return multiclass_report(outcomes, n_elements, forecasts_of(summary))
        if not outcomes.is_coarse:
            summary._warn_if_coarse()
        return meter_report(forecasts_of(summary), outcomes)

    def summary(self) -> Summary:
        """Return all that was added, to fit a calibrator on or to test.

        Returns
        -------
        Summary
            As from :func:`summarize`: of the scores as given, or of the top label's probability.

        Raises
        ------
        ValueError
            If nothing was added, or any batch held a bad score or label.
        """
        return self._checked_state().outcomes.pooled_summary()

    def merge(self, other: "CalibrationMeter") -> Self:
        """Add what another meter holds, such as one from another process.

        Parameters
        ----------
        other : CalibrationMeter
            With the same ``input`` and ``n_bins``. It is left as it is.

        Returns
        -------
        self
            This meter.

        Raises
        ------
        ValueError
            If the two differ in ``input``, ``n_bins``, their number of classes or kind of weights.
        """
        if not isinstance(other, CalibrationMeter):
            raise ValueError(f"other must be a CalibrationMeter, found {other!r}.")
        self._check_settings("other", (other.input, other.n_bins))
        self._add_state(other._state())
        return self

    def __add__(self, other: "CalibrationMeter | Literal[0]") -> Self:
        total = self._empty_copy().merge(self)
        return total if isinstance(other, int) and other == 0 else total.merge(other)  # as in sum()

    __radd__ = __add__

    def state_dict(self) -> dict[str, Any]:
        """Return what was added on this rank, for a checkpoint.

        Returns
        -------
        dict
            Plain Python values, which ``torch.load`` reads with ``weights_only=True``.
        """
        saved: dict[str, Any] = {"input": self.input, "n_bins": self.n_bins, "totals": None}
        if (state := self._state()) is not None:
            outcomes = state.outcomes
            saved["totals"] = {
                "summary": outcomes.summary and encode_summary(outcomes.summary),
                "sums": outcomes.sums.tolist(),
                "width": outcomes.width,
                "is_coarse": outcomes.is_coarse,
                "n_elements": int(state.n_elements),
                "one_hot": state.one_hot_axes,
            }
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replace all that was added with the contents of a checkpoint.

        Parameters
        ----------
        state_dict : dict
            From :meth:`state_dict` of a meter with the same ``input`` and ``n_bins``.

        Raises
        ------
        ValueError
            If it comes from a meter with another ``input`` or ``n_bins``.
        """
        self._check_settings("state_dict", (state_dict.get("input"), state_dict.get("n_bins")))
        state = None
        if totals := upgrade_meter_state_dict(state_dict)["totals"]:
            summary = totals["summary"] and decode_summary(totals["summary"])
            sums, width = np.array(totals["sums"]), totals["width"]
            outcomes = Outcomes(summary, sums, self.n_bins, width, is_coarse=totals["is_coarse"])
            state = MeterState(outcomes, totals["n_elements"], totals["one_hot"])
        with self._lock:
            self._clear()
            self._add_state(state)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: vars(self)[name] for name in vars(self).keys() - _TRANSIENT.split()}
        return attributes | {"state_dict": CalibrationMeter.state_dict(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgrade_meter_pickle(state), _lock=threading.RLock(), _gpu=None)
        CalibrationMeter.load_state_dict(self, vars(self).pop("state_dict"))

    def __repr__(self) -> str:
        names = ("input", "class_axis", "ignore_index", "shift_labels", "n_bins")
        return f"CalibrationMeter({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
