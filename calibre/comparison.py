"""Which calibrator, or none?"""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._crossfit.contract import check_calibrator
from ._crossfit.fitting import fit_clone
from ._crossfit.out_of_fold import CrossFit
from ._crossfit.search import is_better
from ._crossfit.splitting import build_folds
from ._data.checks import check_rows
from ._data.kind import score_kind
from ._data.losses import certain_errors, check_scoring, each_loss, mean_loss
from ._data.options import fixed_seed
from ._data.rows import Rows
from ._data.source import opened
from ._types import Array, Seed
from ._utils.messages import tracked, warn
from .calibrators._core import Task
from .calibrators._lineup import lineup
from .calibrators._uncalibrated import Uncalibrated
from .metrics._ties import count_distinct

__all__ = ["CalibratorComparison", "compare_calibrators"]

_BASELINE = "uncalibrated"
_LEVEL = 0.95
_COLUMN = {"brier": "brier_score", "log_loss": "log_loss"}


@dataclass(frozen=True, eq=False, repr=False)
class CalibratorComparison:
    """What :func:`compare_calibrators` found. It prints as a table, best first.

    Attributes
    ----------
    scoring : str
        ``"log_loss"`` or ``"brier"``.
    rows : dict
        By name: ``log_loss`` (``None`` for real targets), ``brier_score``, ``difference`` from
        uncalibrated, its 95% interval ``lower`` and ``upper``, ``n_distinct`` outputs and
        ``n_certain_errors``.
    best_name : str
    best_calibrator : calibrator
        Refitted on all rows. If nothing wins, it leaves probabilities as they are.
    """

    scoring: str
    rows: dict[str, dict[str, Any]]
    best_name: str
    best_calibrator: Any
    _notes: tuple[str, ...] = ()

    @property
    def scores(self) -> dict[str, float]:
        """Each name's held-out loss."""
        return {name: row[_COLUMN[self.scoring]] for name, row in self.rows.items()}

    @property
    def gain_is_established(self) -> bool:
        """Whether the winner's whole interval lies below zero."""
        upper = self.rows[self.best_name]["upper"]
        return upper is not None and upper < 0

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the calibrator, as plain Python values."""
        return {
            "scoring": self.scoring,
            "best_name": self.best_name,
            "gain_is_established": self.gain_is_established,
            "scores": self.scores,
            "notes": list(self._notes),
            "rows": {name: dict(row) for name, row in self.rows.items()},
        }

    def _verdict(self) -> str:
        if self.best_name == _BASELINE:
            return "No calibrator beats the uncalibrated scores; keep them."
        if self.gain_is_established:
            return f"Best: {self.best_name}. Its gain is larger than the noise."
        return f"Best: {self.best_name}, but its gain is within noise."

    def __repr__(self) -> str:
        def number(value: float | None, form: str) -> str:
            return "-" if value is None else format(value, form)

        loss = "Brier" if self.scoring == "brier" else "log loss"
        table = [["", "log loss", "Brier", "change", "95% interval", "distinct", "certain errors"]]
        for name in sorted(self.rows, key=self.scores.__getitem__):
            row = self.rows[name]
            change = [number(row[key], "+.4f") for key in ("difference", "lower", "upper")]
            table.append(
                [
                    name,
                    *(number(row[key], ".4f") for key in ("log_loss", "brier_score")),
                    *(["", ""] if name == _BASELINE else [change[0], " to ".join(change[1:])]),
                    *(number(row[key], ",") for key in ("n_distinct", "n_certain_errors")),
                ]
            )
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([r[0].ljust(first), *map(str.rjust, r[1:], widths)]) for r in table]
        title = f"Out of fold; the change is in {loss}, from uncalibrated."
        return "\n".join([title, *lines, self._verdict(), *self._notes])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class _PairedInterval:
    """Student intervals for weighted means over held-out rows, by group where there are groups."""

    def __init__(self, trial: CrossFit) -> None:
        self.rows = rows = trial.held
        be, units, self.unit = rows.backend, rows.groups, None
        positions = trial.held_positions
        if units is None and positions is not None and np.bincount(positions).max() > 1:
            units = positions  # a row held out twice is still one row
        self.n_units = rows.observations()
        self.shares = be.full(len(rows), 1.0) if rows.w is None else rows.w
        self.shares = self.shares / rows.total_weight
        if units is not None:
            self.unit, self.size = be.from_host(units), int(units.max()) + 1
            self.n_units = be.count_nonzero(be.bin_sum(self.unit, self.shares, self.size))

    def __call__(self, values: Array) -> dict[str, float | None]:
        from scipy.special import stdtrit

        be, n = self.rows.backend, self.n_units
        mean = be.weighted_sum(values, self.shares)
        if n < 2:
            return {"difference": mean, "lower": None, "upper": None}
        if self.unit is None and self.rows.count_unit is not None:
            variance = be.weighted_sum((values - mean) ** 2, self.shares) / (n - 1)
        else:
            pulls = self.shares * (values - mean)
            pulls = pulls if self.unit is None else be.bin_sum(self.unit, pulls, self.size)
            variance = be.weighted_sum(pulls**2, None) * n / (n - 1)
        margin = float(stdtrit(n - 1, (1 + _LEVEL) / 2)) * math.sqrt(variance)
        return {"difference": mean, "lower": mean - margin, "upper": mean + margin}


def _describe(held: Rows, p: Array) -> dict[str, Any]:
    be, unit = held.backend, held.unit_targets
    if not all(map(math.isfinite, be.extent(p))):
        raise ValueError("it returned NaN or infinity")
    outputs = p if p.ndim == 1 else be.row_summary(p).greatest
    if held.has_weightless:
        outputs = be.take(outputs, be.xp.nonzero(held.w)[0])
    return {
        "log_loss": mean_loss("log_loss", held, p) if unit else None,
        "brier_score": mean_loss("brier", held, p),
        "n_distinct": count_distinct(be, outputs),
        "n_certain_errors": certain_errors(held, p) if unit else None,
    }


def _check_calibrators(calibrators: Any) -> dict[str, Any]:
    if not isinstance(calibrators, Mapping) or not calibrators:
        raise ValueError(f"calibrators must be a non-empty dict by name, found {calibrators!r}.")
    for name, calibrator in calibrators.items():
        if not isinstance(name, str) or name == _BASELINE:
            raise ValueError(
                f"calibrators must be named by text other than {_BASELINE!r}, found {name!r}."
            )
        check_calibrator(calibrator)
    return dict(calibrators)


def _baseline(rows: Rows, scores: str) -> tuple[Uncalibrated, list[str]]:
    """Return what doing nothing means for these scores, and a note if that is a guess."""
    notes, matrix = [], rows.n_classes > 0
    if scores == "value":
        notes = ["y is outside [0, 1], so it was taken for real values and not labels."]
    elif scores == "logit":
        low, high = rows.tightened().x_range
        if not matrix and low >= -0.25 and high <= 1.25:
            scores, notes = "value", ["Some scores are outside [0, 1]; log loss clips them."]
        else:
            notes = ["The scores are outside [0, 1], and were taken for logits."]
    return Uncalibrated(input=scores, matrix=matrix), notes


def _table(
    trial: CrossFit, entrants: dict[str, Any], kind: str, progress: bool
) -> dict[str, dict[str, Any]]:
    held, interval = trial.held, _PairedInterval(trial)
    table, failures, baseline = {}, {}, None
    for name in tracked(entrants, progress, "calibrators"):
        try:
            p = trial.predict(entrants[name])
            row = _describe(held, p)
        except Exception as error:
            if name == _BASELINE or isinstance(error, MemoryError):
                raise
            failures[name] = error
            continue
        losses = each_loss(kind, held, p)
        baseline = losses if baseline is None else baseline
        table[name] = row | interval(losses - baseline)
    for name, cause in failures.items():
        if len(table) == 1:
            raise ValueError(f"Every calibrator failed; {name} did so with: {cause}") from cause
        warn(f"Calibrator {name!r} was skipped: {cause}")
    return table


def compare_calibrators(
    X: Any,
    y: Any,
    *,
    calibrators: Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    cv: Any = 5,
    groups: Any = None,
    scoring: str = "auto",
    random_state: Seed = 0,
    progress: bool = False,
) -> CalibratorComparison:
    """Score calibrators out of fold, on the same folds, beside doing nothing.

    Shuffled folds assume independent, exchangeable rows: pass ``groups=ids`` for related rows, or
    ``cv=TimeSeriesSplit()`` for rows in time order. A calibrator that fails is skipped with a
    warning.

    Parameters
    ----------
    X, y : array-like
        Scores, shaped (n,) or (n, k), and targets. Beside labels, scores well outside [0, 1] are
        taken for logits, and "uncalibrated" is their sigmoid or softmax.
    calibrators : dict, optional
        By name. By default, the built-in ones that suit the data.
    sample_weight, cv, groups, random_state
        As in :func:`cross_val_calibrate`. Intervals are by group where there are groups.
    scoring : {"auto", "log_loss", "brier"}
        The loss that picks the winner.

    Examples
    --------
    >>> result = compare_calibrators([0.01] * 200 + [0.99] * 200, [0, 0, 0, 1] * 50 + [0, 1] * 100)
    >>> round(result.best_calibrator.predict(0.01), 2), result.gain_is_established
    (0.25, True)
    """
    entrants = None if calibrators is None else _check_calibrators(calibrators)
    seed = fixed_seed(random_state)
    with opened(X) as source:
        rows = check_rows(source, X, y, sample_weight, groups, matrix=None)
        kind, scores = check_scoring(scoring, rows), score_kind(rows)
        baseline, notes = _baseline(rows, scores)
        entrants = {
            _BASELINE: baseline,
            **(entrants or lineup(Task(scores, rows.n_classes, cv, seed, in_each_fold=True))),
        }
        trial = CrossFit(
            rows, build_folds(rows, cv, seed if random_state is None else random_state)
        )
        trial.check_held_weight()
        table = _table(trial, entrants, kind, progress)
        key, best = _COLUMN[kind], _BASELINE
        for name, row in table.items():
            best = name if is_better(row[key], table[best][key]) else best
        winner = fit_clone(entrants[best], rows)
    return CalibratorComparison(kind, table, best, winner, tuple(notes))
