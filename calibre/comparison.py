"""Compare calibrators out of fold, with one another and with the uncalibrated scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._crossfit import contract
from ._crossfit.out_of_fold import CrossFit
from ._crossfit.search import is_better, try_each
from ._crossfit.splitting import is_count, is_splitter, rows_and_folds
from ._inputs.checks import Data, check_unit_targets, warn_of_label_coding
from ._inputs.folds import Partition
from ._inputs.kind import KIND_IN_WORDS, SCORE_KINDS, look_like_percentages, score_kind
from ._inputs.options import check_option, fixed_seed
from ._inputs.rows import Rows
from ._inputs.weights import check_weights_are_clear
from ._solvers.leverage import MASK
from ._sources.routing import ARRAYS_OR_SUMMARY, open_rows
from ._sources.summary.pooling import is_large
from ._sources.summary.summary import Summary
from ._statistics.results import FrameParts, Result
from ._statistics.scores import (
    BRIER,
    LOG_LOSS,
    Score,
    by_name,
    certain_errors,
    check_scoring,
    mean_loss,
    row_losses,
)
from ._statistics.variance import Spread, Units
from ._types import CV, AnyCalibrator, Array, ArrayLike, Auto, Labels, ScoreKind, Scoring, Seed
from ._utils.tables import change_with_interval, with_distinct_decimals
from .calibrators._applying import UNBOUNDED
from .calibrators._ensemble import EnsembleCalibrator, Uncalibrated
from .calibrators._fitting import check_direction, with_direction
from .calibrators._isotonic import (
    CenteredIsotonicCalibrator,
    IsotonicCalibrator,
    NearlyIsotonicCalibrator,
    VennAbersCalibrator,
)
from .calibrators._lineup import Task, for_task, lineup

if TYPE_CHECKING:
    from .calibrators import BaseCalibrator

__all__ = ["CalibratorComparison", "compare_calibrators"]

BASELINE = "uncalibrated"
_STEP_FUNCTIONS = (
    CenteredIsotonicCalibrator,
    IsotonicCalibrator,
    NearlyIsotonicCalibrator,
    VennAbersCalibrator,
)
_ENSEMBLE = "ensemble"
_LEVEL = 0.95
_MOST_INNER_FOLDS = 10
_DIFFERENCE = ("difference", "lower", "upper")
_NOTES_ON_KINDS = {
    "value": "y is outside [0, 1], so it was taken for real values and not labels.",
    "clipped": "Some scores are outside [0, 1], and were clipped.",
    "logit": "The scores are outside [0, 1], and were taken for logits.",
    "log_probability": "No score is above 0, and the outcomes suit logarithms of probabilities, so "
    "they were taken for those. For logits, pass input='logit'.",
    "percent": "The scores were taken for percentages in 'uncalibrated', and for any real scores "
    "by the others. To try every calibrator, divide them by 100.",
}


def _reported_scores(chosen: Score) -> list[Score]:
    """Return the scores that a comparison reports: the usual two, and the one that it ranks by."""
    usual = [LOG_LOSS, BRIER]
    return usual if chosen in usual else [*usual, chosen]


@dataclass(frozen=True, eq=False, repr=False)
class CalibratorComparison(Result):
    """The result of :func:`compare_calibrators`. It prints as a table, lowest loss first.

    Parameters
    ----------
    scoring : str
        ``"log_loss"`` or ``"brier"``.
    rows : dict
        By name: ``log_loss`` (``None`` for real targets) and ``brier_score``; the ``difference``
        from uncalibrated, with its 95% interval ``lower`` and ``upper``; the same from the winner,
        as ``difference_from_best``, ``lower_from_best`` and ``upper_from_best``; ``n_distinct``
        outputs; and ``n_certain_errors``.
    best_name : str
        The winner, or ``"uncalibrated"``.
    best_calibrator : calibrator
        Refitted on all rows. If nothing wins, it leaves probabilities as they are, unless some
        are exactly 0 or 1.
    _notes : tuple of str
        What is printed after the verdict.
    n_folds : int
        How many folds there were, which may be fewer than were asked for.
    score_kind : {"probability", "logit", "log_probability", "clipped", "percent", "value"}
        What the scores were taken for.

    Examples
    --------
    >>> result = compare_calibrators([0.01] * 200 + [0.99] * 200, [0, 0, 0, 1] * 50 + [0, 1] * 100)
    >>> result.n_folds, result.score_kind, result.rows[result.best_name]["upper"] < 0
    (5, 'probability', True)
    """

    scoring: str
    rows: dict[str, dict[str, Any]]
    best_name: str
    best_calibrator: "BaseCalibrator"
    _notes: tuple[str, ...] = ()
    n_folds: int | None = None
    score_kind: str | None = None

    @property
    def scores(self) -> dict[str, float]:
        """Each name's held-out loss."""
        return {name: row[by_name()[self.scoring].field] for name, row in self.rows.items()}

    @property
    def gain_is_established(self) -> bool:
        """Whether the winner's whole interval lies below zero."""
        upper = self.rows[self.best_name]["upper"]
        return upper is not None and upper < 0

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the calibrator.

        Returns
        -------
        dict
            Plain Python values.
        """
        return {
            "scoring": self.scoring,
            "best_name": self.best_name,
            "gain_is_established": self.gain_is_established,
            "scores": self.scores,
            "notes": list(self._notes),
            "rows": {name: dict(row) for name, row in self.rows.items()},
            "n_folds": self.n_folds,
            "score_kind": self.score_kind,
        }

    def _frame_parts(self) -> FrameParts:
        names = self._ranked()
        return ["calibrator"], names, [self.rows[name] for name in names]

    def _ranked(self) -> list[str]:
        return sorted(self.rows, key=self.scores.__getitem__)

    def _title(self) -> str:
        loss = by_name()[self.scoring].title
        title = f"Out of fold; changes are in {loss}, with 95% intervals."
        if self.score_kind is None:
            return title
        return f"{title} {self.n_folds} folds; the scores are {KIND_IN_WORDS[self.score_kind]}."

    def _lines(self) -> list[list[str]]:
        def change(row: dict[str, Any], suffix: str) -> str:
            return change_with_interval(*(row.get(key + suffix) for key in _DIFFERENCE))

        scores = _reported_scores(by_name()[self.scoring])
        titles = (score.title for score in scores)
        lines = [["", *titles, "from uncalibrated", "from the best", "distinct", "certain errors"]]
        names = self._ranked()
        columns = (
            with_distinct_decimals([self.rows[name][score.field] for name in names])
            for score in scores
        )
        for name, *losses in zip(names, *columns, strict=True):
            row = self.rows[name]
            from_baseline = "" if name == BASELINE else change(row, "")
            from_best = "" if name == self.best_name else change(row, "_from_best")
            counts = row["n_distinct"], row["n_certain_errors"]
            texts = ("-" if count is None else f"{count:,}" for count in counts)
            lines.append([name, *losses, from_baseline, from_best, *texts])
        return lines

    def _verdict(self) -> str:
        if self.best_name == BASELINE:
            return "No calibrator beats the uncalibrated scores beyond noise; keep them."
        if self.gain_is_established:
            return f"Best: {self.best_name}. Its gain is larger than the noise."
        return f"Best: {self.best_name}, but its gain is within noise."

    def _closing_paragraphs(self) -> list[str]:
        return [self._verdict(), *self._notes]


def _check_calibrators(calibrators: Any) -> dict[str, Any]:
    if not isinstance(calibrators, Mapping) or not calibrators:
        raise ValueError(f"calibrators must be a non-empty dict by name, found {calibrators!r}.")
    for name, calibrator in calibrators.items():
        if not isinstance(name, str) or name == BASELINE:
            raise ValueError(
                f"calibrators must be named by text other than {BASELINE!r}, found {name!r}."
            )
        contract.check_calibrator(calibrator)
    return dict(calibrators)


def _is_certain(rows: Rows, p: Array, kind: str) -> bool:
    """Say whether a forecast is exactly 0 or 1, other than for a class that a logit masks."""
    be = rows.backend
    has_masks = kind == "logit" and p.ndim == 2 and rows.x_range[0] <= MASK
    low, high = be.extent(p + be.widen(rows.x <= MASK) if has_masks else p)
    return rows.unit_targets and (low <= 0 or (high >= 1 and p.ndim == 1))


class _Entry(NamedTuple):
    """One calibrator's results out of fold."""

    figures: dict[str, Any]
    loss: float
    excess: Array
    """Each row's loss less the uncalibrated one, in float32 to save memory."""
    is_certain: bool
    """Whether it forecast exactly 0 or 1."""


class _Scoreboard:
    """Scores calibrators on the same held-out rows, with paired intervals for their differences."""

    def __init__(self, trial: CrossFit, score: Score, kind: str) -> None:
        self.trial, self.score, self.kind = trial, score, kind
        self.entries: dict[str, _Entry] = {}
        groups, positions = trial.held.groups, trial.held_positions
        if groups is None and positions is not None and np.bincount(positions).max() > 1:
            groups = positions  # a row held out twice is still one row
        self._units = Units.of(trial.held, groups)
        self._mass = float(trial.held.backend.xp.sum(self._units.w))

    def _interval(self, values: Array, centre: float | None = None) -> tuple[float, Any, Any]:
        """Return the weighted mean, or else ``centre``, and the limits of Student's interval."""
        be, units = self.trial.held.backend, self._units
        mean = be.weighted_sum(values, units.w) / self._mass
        centre = mean if centre is None else centre
        if units.count < 2:
            return centre, None, None
        variance = units.variance(be.weighted_sum(units.squares(values - mean), None))
        margin = Spread(variance, units.count - 1).margin(_LEVEL) / self._mass
        return centre, centre - margin, centre + margin

    def add(self, name: str, p: Array) -> None:
        """Score a calibrator's out-of-fold values. The baseline must come first."""
        held = self.trial.held
        be = held.backend
        if not all(map(math.isfinite, be.extent(p))):
            raise ValueError("it returned NaN or infinity")
        outputs = p if p.ndim == 1 else be.row_summary(p).greatest
        if held.has_weightless:
            outputs = be.take(outputs, be.xp.nonzero(held.w)[0])
        figures: dict[str, Any] = {}
        for score in _reported_scores(self.score):
            applies = held.unit_targets or not score.needs_unit_targets
            figures[score.field] = mean_loss(score, held, p) if applies else None
        figures["n_distinct"] = be.count_distinct(outputs)
        figures["n_certain_errors"] = certain_errors(held, p) if held.unit_targets else None
        losses = row_losses(self.score, held, p)
        if name == BASELINE:
            self._baseline_losses = losses
        excess = losses - self._baseline_losses
        figures.update(zip(_DIFFERENCE, self._interval(excess), strict=True))
        if held.unit_targets:  # the squared errors of real targets could overflow
            excess = be.xp.astype(excess, be.xp.float32)
        is_certain = _is_certain(held, outputs if p.ndim == 1 else p, self.kind)
        self.entries[name] = _Entry(figures, figures[self.score.field], excess, is_certain)

    def difference(self, name: str, other: str) -> tuple[float, Any, Any]:
        """Return one calibrator's loss less another's, and the limits of its interval."""
        first, second = self.entries[name], self.entries[other]
        widen = self.trial.held.backend.widen
        return self._interval(widen(first.excess) - widen(second.excess), first.loss - second.loss)

    def lowest(self, names: list[str]) -> str:
        """Return the name with the lowest loss; the first wins a tie."""
        best = names[0]
        for name in names:
            if is_better(self.entries[name].loss, self.entries[best].loss):
                best = name
        return best


def _winner(board: _Scoreboard) -> tuple[str, list[str]]:
    """Return the calibrator with the lowest loss that may win, and a note if another is lower."""
    # With few events the variance is too small, but a likelihood ratio under 20 is never evidence.
    least_gain = math.log(20) / board.trial.held.observations() if board.score is LOG_LOSS else 0.0

    def is_eligible(name: str) -> bool:
        if name in (BASELINE, _ENSEMBLE):  # the ensemble includes the uncalibrated scores
            return True
        figures = board.entries[name].figures
        return bool((figures["upper"] or 0) < 0 and figures["difference"] < -least_gain)

    eligible = list(filter(is_eligible, board.entries))
    leader = board.lowest(eligible)

    def is_safe(name: str) -> bool:
        """Say whether it never forecasts 0 or 1, and is the ensemble or ties with the leader."""
        if board.entries[name].is_certain:
            return False
        return name == _ENSEMBLE or (board.difference(name, leader)[1] or 0) <= 0

    best = board.lowest(list(filter(is_safe, eligible)) or eligible)
    lowest = board.lowest(list(board.entries))
    if best == lowest:
        return best, []
    if lowest in eligible:
        return best, [f"{lowest} has the lowest loss, but forecasts exactly 0 or 1."]
    return best, [f"{lowest} has the lowest loss, but may gain by chance."]


def _forecasts_certainty(fitted: Any, rows: Rows, kind: str) -> bool:
    if contract.takes_segments(fitted) or isinstance(fitted, EnsembleCalibrator):
        return False
    return _is_certain(
        rows, contract.model_of(fitted, rows.was_column).apply(rows.backend, rows.x), kind
    )


def _keep_bounds(substitute: Any, replaced: list[Any], kind: str) -> None:
    """Give a winner that the caller did not supply the floor and cap that theirs all have."""
    bounds = {c._bounds() if contract.is_built_in(c) else UNBOUNDED for c in replaced}
    if len(bounds) == 1 and bounds != {UNBOUNDED}:
        low, high = np.clip(bounds.pop(), *(UNBOUNDED if kind == "value" else (0, 1))).tolist()
        substitute.set_params(y_min=low, y_max=high)


def _kind_of(rows: Rows, input: str) -> tuple[str, list[str]]:
    """Return the kind of the scores, and a note if that is a guess."""
    if input != "auto":
        check_unit_targets(rows, f"input={input!r}")
        return input, []
    kind = score_kind(rows)
    if kind == "logit" and look_like_percentages(rows):
        kind = "percent"
    warn_of_label_coding(rows)
    notes = [_NOTES_ON_KINDS[kind]] if kind in _NOTES_ON_KINDS else []
    if kind == "logit" and rows.x_range[1] <= 0 and not rows.n_classes:
        notes[0] += " For logarithms of probabilities, pass input='log_probability'."
    return kind, notes


def _inner_cv(cv: Any, trial: CrossFit) -> Any:
    """Return the ``cv`` for a search inside a fold.

    A splitter's rule, such as never training on the future, holds there too. But one that asks for
    many folds would square the work, and one that needs all the groups would find one missing.
    """
    if not isinstance(trial.folds, Partition):
        return cv
    if trial.folds.count > _MOST_INNER_FOLDS:
        return 3
    return cv if is_splitter(cv) and trial.rows.groups is None else 5


def compare_calibrators(
    X: ArrayLike | Summary,
    y: ArrayLike | None = None,
    *,
    calibrators: Mapping[str, AnyCalibrator] | None = None,
    sample_weight: ArrayLike | None = None,
    cv: CV = 5,
    groups: Labels | None = None,
    scoring: Scoring = "auto",
    random_state: Seed = 0,
    progress: bool | None = None,
    input: ScoreKind | Auto = "auto",
    segments: Labels | Mapping[Any, Labels] | None = None,
    increasing: bool | Auto | None = None,
) -> CalibratorComparison:
    """Score calibrators out of fold, on the same folds, against the uncalibrated scores.

    The lowest loss wins, among the scores themselves, the ensemble, and the calibrators that beat
    the scores beyond noise. One that forecasts exactly 0 or 1 gives way to the ensemble or to a
    near tie, and failing those is fitted inside an :class:`EnsembleCalibrator`, which never does.
    Under log loss, beating the scores also takes a likelihood ratio of 20.

    Shuffled folds assume independent, exchangeable rows: pass
    ``groups=ids`` for related rows, or ``cv=TimeSeriesSplit()`` for rows in time order.

    Parameters
    ----------
    X, y : array-like
        Scores, shaped (n,) or (n, k), and targets; or a :class:`Summary` alone. Beyond 5,000 rows
        of one column, the smooth calibrators are fitted to a summary of each fold; beyond 100,000,
        all are fitted and scored on it.
    calibrators : dict, optional
        By name. One that fails is skipped with a warning. By default, the built-in ones that suit
        the data; with ``cv`` 4 or 5, their searches inside one fold use the other folds.
    sample_weight : array-like, optional
        Declare whole numbers with :func:`frequency_weights`, which divides each row's count among
        the folds, or :func:`sampling_weights`.
    cv : int, splitter, iterable of index pairs or array of fold numbers
        As in :func:`make_folds`.
    groups : array-like, optional
        Hashable labels. A group is never split, and intervals are by group.
    scoring : {"auto", "log_loss", "brier"}
        The loss that picks the winner.
    random_state : int, Generator, RandomState or None
        For the folds.
    progress : bool, optional
        Show a bar over the calibrators. By default a terminal gets one after two seconds.
    input : {"auto", "probability", "logit", "log_probability", "clipped"}
        What the scores are. ``"auto"`` goes by the rows with weight: a few scores just outside
        [0, 1] are clipped, and otherwise such scores are logits, whose sigmoid or softmax is then
        "uncalibrated". One column is taken for log-probabilities or percentages instead, where
        its range and its outcomes suit that. Your own ``calibrators`` get the scores as they are.
    segments : array-like, frame or dict of columns, optional
        Each row's segment, for any :class:`SegmentedCalibrator`; by default one is added.
    increasing : bool or "auto", optional
        For one column, as in :class:`IsotonicCalibrator`. It is passed to every calibrator.

    Returns
    -------
    CalibratorComparison
        The table, and the winner fitted on all rows.

    Raises
    ------
    ValueError
        If the input breaks a rule, the rows are too few to split, or every calibrator fails.

    Examples
    --------
    >>> result = compare_calibrators([0.01] * 200 + [0.99] * 200, [0, 0, 0, 1] * 50 + [0, 1] * 100)
    >>> round(result.best_calibrator.predict(0.01), 2), result.gain_is_established
    (0.25, True)
    """
    given = {} if calibrators is None else _check_calibrators(calibrators)
    contract.check_segments_are_used(segments, given.values())
    check_option("input", input, ("auto", *SCORE_KINDS))
    check_direction(increasing)
    seed = fixed_seed(random_state)
    data = Data(X, y, sample_weight, groups, segments, names=("X", "y"))
    if isinstance(X, Summary) and input == "auto":
        input = X.input
    declared = None if input == "auto" else input
    by_segment = not given or any(map(contract.takes_segments, given.values()))
    with open_rows(data, ARRAYS_OR_SUMMARY, declared, by_segment=by_segment, matrix=None) as rows:
        loss = check_scoring(scoring, rows)
        kind, notes = _kind_of(rows, input)
        check_weights_are_clear(rows)
        trial = CrossFit(*rows_and_folds(rows, cv, seed if random_state is None else random_state))
        trial.check_held_weight()
        candidates = {BASELINE: Uncalibrated(input=kind, matrix=rows.n_classes > 0)}
        offered = "logit" if kind == "percent" else kind
        task = Task(offered, rows.n_classes, _inner_cv(cv, trial), seed, in_each_fold=True)
        if rows.has_classes and np.count_nonzero(rows.label_weights(max(2, rows.n_classes))) == 1:
            notes.append("All rows have one outcome, which can show no gain, so none was tried.")
        else:
            tried = given or lineup(task, by_segment=rows.segments is not None)
            candidates |= {name: with_direction(tried[name], increasing) for name in tried}
        pooled = trial
        if all(map(contract.pools_well, candidates.values())):
            pooled = trial.pooled()
            if is_large(rows):
                trial = pooled
            else:  # every row is still scored
                pooled = CrossFit(trial.rows, trial.folds).fitted_to(pooled)
        if not given and is_count(cv):
            trial.nest()
            pooled.nest()
        if trial.rows.is_approximate:
            notes.append("The rows were pooled into a summary, whose cells limit 'distinct'.")
        elif pooled.sets.rows.is_approximate:
            notes.append("The smooth calibrators and the ensemble were fitted to pooled rows.")
        board = _Scoreboard(trial, loss, kind)

        def add(name: str) -> None:
            # Pooling would move a step function's loss by as much as 0.75 standard errors.
            has_steps = isinstance(candidates[name], _STEP_FUNCTIONS)
            board.add(name, (trial if has_steps else pooled).predict(candidates[name]))

        add(BASELINE)
        try_each(add, list(candidates)[1:], "calibrator", progress)
        best, reasons = _winner(board)
        table = {name: entry.figures for name, entry in board.entries.items()}
        for name, figures in table.items():
            for key, value in zip(_DIFFERENCE, board.difference(name, best), strict=True):
                figures[f"{key}_from_best"] = value
        winner = contract.fit_clone(candidates[best], rows)
        ensemble = for_task(EnsembleCalibrator, task._replace(in_each_fold=False))
        if ensemble is not None and _forecasts_certainty(winner, rows, kind):
            ensemble.calibrators = None if best == BASELINE else [candidates[best]]
            winner = contract.fit_clone(with_direction(ensemble, increasing), rows)
            notes.append("The winner forecasts 0 or 1, so it was fitted inside an ensemble.")
        if best == BASELINE or type(winner) is not type(candidates[best]):
            _keep_bounds(winner, [given[best]] if best in given else list(given.values()), kind)
    return CalibratorComparison(
        loss.name, table, best, winner, (*reasons, *notes), trial.folds.count, kind
    )
