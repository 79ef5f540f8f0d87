"""The statistical audit: how often tests reject, and intervals and bands cover, in simulation.

A procedure is a function of a design and a generator that says whether something happened, and a
line in ``PROCEDURES``. It may say so for each of several places, and is then judged at the worst.
README.md, beside this file, describes the designs and records every rate.
"""

import json
import math
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

import calibre

from . import decisions, fits, verdicts
from .censoring import BY_MODEL, BY_SEGMENT, CENSORED, is_refused
from .designs import ALL, DESIGNS, SUMMARISED, expected_score, shifted
from .stability import SIDES, SPLIT, finds_change, psi_gate_fails
from .validation import (
    finds_fault,
    flags,
    jeffreys_rejects,
    ratio_gate_fails,
    ratio_is_covered,
    statistics_are_covered,
)

DESIGNS |= CENSORED | BY_MODEL | BY_SEGMENT | SIDES
PLACES = np.array([0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
PLACES = np.concatenate([PLACES, [0.5], 1 - PLACES[::-1]])
"""Where bands are checked, as shares of the way through the distinct forecasts."""


class Procedure(NamedTuple):
    trial: Callable
    runs: int
    least: float = 0.0
    most: float = 1.0
    """The rates that pass."""
    designs: tuple[str, ...] = ALL


class Finding(NamedTuple):
    procedure: str
    design: str
    runs: int
    rate: float
    error: float
    """The Monte Carlo standard error of the rate."""
    warned: float
    shortfall: float
    """How far the rate is outside its limits, once the calls that warned are excused."""


def resampling(rng, n_resamples):
    return {"n_resamples": n_resamples, "random_state": int(rng.integers(2**31))}


def rejects(design, rng, shift=0.0):
    found = design.call(calibre.calibration_test, design.draw(rng, shift), **resampling(rng, 99))
    return found["p_value"] <= 0.05


def interval_covers(design, rng, metric=calibre.brier_score, method="bca"):
    interval = partial(calibre.bootstrap_ci, metric, method=method)
    found = design.call(interval, design.draw(rng), **resampling(rng, 300))
    return found["lower"] <= expected_score(design.forecasts, metric) <= found["upper"]


def _holds(bands, curve):
    at = np.round(PLACES * (bands["lower"].size - 1)).astype(int)
    values = curve(bands["prediction_values"][at])
    return (bands["lower"][at] - 1e-12 <= values) & (values <= bands["upper"][at] + 1e-12)


def confidence_band_covers(design, rng):
    bands = design.call(calibre.confidence_bands, design.draw(rng), **resampling(rng, 100))
    return _holds(bands, lambda forecasts: forecasts)


def consistency_band_covers(design, rng):
    sample = design.draw(rng)
    bands = design.call(calibre.consistency_bands, sample, **resampling(rng, 100))
    return _holds(bands, design.call(calibre.corp_reliability, sample))


def claims_a_gain(design, rng, calibrators=None):
    found = design.call(calibre.compare_calibrators, design.draw(rng), calibrators=calibrators)
    return found.gain_is_established


class Shift(BaseEstimator):
    """A calibrator that learns nothing, so that its true change in loss is known."""

    BY = 0.4

    def fit(self, X, y, sample_weight=None):
        return self

    def transform(self, X):
        return shifted(np.ravel(X), self.BY)


def difference_is_covered(design, rng):
    tried = {"shift": Shift()}
    comparison = design.call(calibre.compare_calibrators, design.draw(rng), calibrators=tried)
    before, after = (expected_score(design.forecasts, calibre.log_loss, by) for by in (0, Shift.BY))
    row = comparison.rows["shift"]
    return row["lower"] is None or row["lower"] <= after - before <= row["upper"]


def intervals(designs, **options):
    return Procedure(partial(interval_covers, **options), 300, least=0.9, designs=designs)


OF_ROWS = tuple(name for name in ALL if name not in SUMMARISED)
SMALL = tuple(name for name in ALL if DESIGNS[name].n <= 1000)
UNGROUPED = ("plain, 200", "1% events, 200", "tied, 200", "aggregated", "down-sampled, 10% events")
UNGROUPED += ("summary", "summary, 1% events", "summary, aggregated")
COMPARED = (
    "plain, 200",
    "1% events, 2,000",
    "tied, 200",
    "15 groups",
    "aggregated",
    "survey, 500",
    "down-sampled, 10% events",
    *SUMMARISED,
)
JUDGED = ("plain, 200", "60 groups", "aggregated", "down-sampled, 10% events", *SUMMARISED)
HARD_TO_TEST = ("600 groups, 10% events", "1 in 100 kept")
UNDECLARED = ("survey, undeclared", "1 in 100 kept, undeclared", "aggregated, undeclared")
REPORTED = (*ALL, *HARD_TO_TEST, "nearly certain, 64", *UNDECLARED, "one large group")
SEGMENTED = ("plain, 2,000", "1% events, 2,000", "survey, 500", *HARD_TO_TEST, "summary")
DECIDED = (
    "plain, 200",
    "plain, 2,000",
    "1% events, 2,000",
    "15 groups",
    "60 groups",
    "600 groups, 10% events",
    "aggregated",
    "survey, 500",
    "down-sampled, 10% events",
    "1 in 100 kept",
)
POOLED = ("summary", "summary, 1% events", "summary, 1,000 groups", "summary, down-sampled")
SHIFTED = ("plain, 2,000", "1% events, 2,000", "about 30%, 20,000", "summary, 1% events")
LARGE = ("1% events, 1,000,000",)
GRADED = ("plain, 200", "plain, 2,000", "1% events, 200", "1% events, 2,000", "aggregated")
RATIOS = ("1% events, 200", "1% events, 2,000", "15 groups", "600 groups, 10% events", "aggregated")
RATIOS += ("survey, 1% events", "1 in 100 kept", "30% censored by score, 2,000")
QUICK = {"Platt": calibre.PlattCalibrator(), "isotonic": calibre.IsotonicCalibrator()}
PROCEDURES = {
    "5% test, size": Procedure(rejects, 400, least=0.02, most=0.08),
    "5% test, power": Procedure(partial(rejects, shift=0.4), 50),
    "report, false verdicts": Procedure(
        verdicts.faults_forecasts, 300, most=0.05, designs=REPORTED
    ),
    "report of classes, false verdicts": Procedure(
        verdicts.faults_two_classes,
        300,
        most=0.05,
        designs=tuple(n for n in REPORTED if n not in SUMMARISED),
    ),
    "report, power": Procedure(partial(verdicts.faults_forecasts, shift=0.4), 50, designs=REPORTED),
    "report, confident misses": Procedure(
        verdicts.finds_confident_misses, 300, least=0.7, designs=("nearly certain, 64",)
    ),
    "95% Brier interval": intervals(ALL),
    "95% log loss interval": intervals(SMALL, metric=calibre.log_loss),
    "95% percentile interval": intervals(SMALL, method="percentile"),
    "95% basic interval": intervals(SMALL, method="basic"),
    "90% confidence band": Procedure(confidence_band_covers, 200, least=0.8),
    "90% consistency band": Procedure(consistency_band_covers, 200, least=0.8, designs=UNGROUPED),
    "comparison, 95% interval": Procedure(difference_is_covered, 200, least=0.9, designs=COMPARED),
    "comparison, false gains": Procedure(claims_a_gain, 40, most=0.08, designs=("plain, 200",)),
    "comparison of two, false gains": Procedure(
        partial(claims_a_gain, calibrators=QUICK), 100, most=0.08, designs=COMPARED
    ),
    "table of 4, false flags": Procedure(flags, 300, most=0.08),
    "table of many, false flags": Procedure(
        partial(flags, rows_a_segment=10), 300, most=0.08, designs=OF_ROWS
    ),
    "table of 20, false flags": Procedure(
        partial(verdicts.flags_among, n_segments=20), 300, most=0.05, designs=HARD_TO_TEST
    ),
    "table of 50, false flags": Procedure(
        partial(verdicts.flags_among, n_segments=50), 300, most=0.05, designs=HARD_TO_TEST
    ),
    "table of features, false flags": Procedure(
        verdicts.flags_a_feature, 200, most=0.08, designs=("plain, 2,000", *HARD_TO_TEST)
    ),
    "table of 4, power": Procedure(partial(flags, shift=0.4), 50),
    "table, 95% interval": Procedure(ratio_is_covered, 300, least=0.9),
    "statistics, calibrated": Procedure(statistics_are_covered, 200, least=0.9),
    "statistics, off": Procedure(partial(statistics_are_covered, off=True), 200, least=0.9),
    "statistics, false verdicts": Procedure(finds_fault, 200, most=0.08, designs=JUDGED),
    **{
        f"threshold, misses of {measure}": Procedure(
            partial(decisions.misses_target, measure=measure),
            400,
            most=0.13,
            designs=DECIDED + POOLED,
        )
        for measure in ("precision", "recall")
    },
    **{
        f"threshold, misses of {recall:.0%} recall": Procedure(
            partial(decisions.misses_target, measure="recall", recall=recall),
            400,
            most=0.13,
            designs=designs,
        )
        for recall, designs in [
            (0.95, ("labelled by score", "labelled by score, 200,000")),
            (0.99, ("summary, 1,000 groups", "summary, 10,000 groups")),
        ]
    },
    **{
        f"prior, {words}": Procedure(
            partial(decisions.prior_outcome, change=change), 200, least=least, designs=SHIFTED
        )
        for change, words, least in [
            ("none", "stays with no shift", 0.92),
            ("rate", "passes a new rate", 0.97),
            ("mix", "refuses a new mix", 0.97),
        ]
    },
    **{
        f"payoff by {rule}, 95% interval": Procedure(
            partial(decisions.payoff_is_covered, rule=rule), 200, least=0.9, designs=DECIDED
        )
        for rule in ("threshold", "rank")
    },
    "models, 95% intervals": Procedure(
        decisions.differences_are_covered, 200, least=0.9, designs=DECIDED
    ),
    "gate at 0, false alarms": Procedure(
        partial(decisions.gate_fails, off=False), 200, most=0.03, designs=DECIDED + POOLED
    ),
    "gate at the limit, false alarms": Procedure(
        partial(decisions.gate_fails, off=True), 200, most=0.03, designs=DECIDED + POOLED
    ),
    "gate at half the error, power": Procedure(
        partial(decisions.gate_fails, off=True, share=0.5), 50, designs=DECIDED + POOLED
    ),
    "report with 8 segments, false verdicts": Procedure(
        verdicts.faults_segments, 200, most=0.06, designs=SEGMENTED
    ),
    "gate with 8 segments, false alarms": Procedure(
        partial(verdicts.faults_segments, gate=True), 200, most=0.03, designs=SEGMENTED
    ),
    **{
        f"threshold {accept}, misses of {words}": Procedure(
            partial(decisions.misses_target, measure=measure, accept=accept),
            400,
            most=0.13,
            designs=DECIDED + POOLED + LARGE,
        )
        for accept, measure, words in [
            ("above", "false_positive_rate", "FPR"),
            ("below", "false_positive_rate", "FPR"),
            ("below", "precision", "precision"),
            ("below", "recall", "recall"),
        ]
    },
    "threshold, misses of 0.1% FPR": Procedure(
        partial(decisions.misses_target, measure="false_positive_rate", recall=0.999),
        400,
        most=0.13,
        designs=("about 30%, 20,000", "summary, 1% events"),
    ),
    "Jeffreys' 5% test, size": Procedure(
        jeffreys_rejects, 1000, most=0.08, designs=(*GRADED, "summary, 1% events", *LARGE)
    ),
    "payoff by row, 95% interval": Procedure(
        decisions.payoff_by_row_is_covered,
        200,
        least=0.9,
        designs=tuple(name for name in DECIDED if name != "aggregated"),
    ),
    **{
        f"ratio gate at {words}, {place}": Procedure(
            partial(ratio_gate_fails, ratio=ratio, n_segments=n_segments),
            400,
            most=0.02,
            designs=RATIOS + ("summary, 1% events", *LARGE * (ratio != 1)) * (n_segments == 1),
        )
        for place, n_segments in [("overall", 1), ("50 segments", 50)]
        for words, ratio in [("2", 2), ("1/2", 0.5), ("1", 1)]
    },
    **{
        f"ratio gate at {limit}, power": Procedure(
            partial(ratio_gate_fails, ratio=3, limit=limit),
            400,
            designs=tuple(name for name in DESIGNS if name.startswith("0.6% events")),
        )
        for limit in (1.5, 2)
    },
    "fit, false falls": Procedure(fits.falls_by_chance, 400, most=0.03, designs=DECIDED + POOLED),
    "small segments stay": Procedure(
        verdicts.keeps_small_segments, 100, least=0.9, designs=("about 30%, 20,000",)
    ),
    **{
        f"horizon, {name}": Procedure(trial, 400, least, most, tuple(designs))
        for name, trial, least, most, designs in [
            ("refused", is_refused, 0, 0.25, CENSORED | BY_MODEL | BY_SEGMENT),
            ("5% test, size", rejects, 0, 0.07, CENSORED | BY_SEGMENT),
            ("Brier interval", interval_covers, 0.92, 1, CENSORED),
            ("statistics", statistics_are_covered, 0.92, 1, CENSORED),
            ("statistics, off", partial(statistics_are_covered, off=True), 0.92, 1, CENSORED),
            *(
                (f"{m} missed", partial(decisions.misses_target, measure=m), 0, 0.13, CENSORED)
                for m in ("precision", "recall")
            ),
            ("models", decisions.differences_are_covered, 0.92, 1, BY_MODEL),
            ("table, false flags", flags, 0, 0.07, BY_SEGMENT),
        ]
    },
    **{
        f"stability, {name}": Procedure(trial, runs, 0, most, tuple(designs))
        for name, trial, runs, most, designs in [
            ("5% test, size", finds_change, 400, 0.06, SIDES),
            ("with 8 segments", partial(finds_change, n_segments=8), 100, 0.07, SPLIT),
            ("power", partial(finds_change, shift=0.2), 50, 1, SIDES),
            ("gate at the true PSI", psi_gate_fails, 300, 0.02, SIDES),
            ("gate, 8 segments", partial(psi_gate_fails, n_segments=8), 100, 0.02, SPLIT),
            ("gate at 0.1, power", partial(psi_gate_fails, limit=0.1), 50, 1, SIDES),
        ]
    },
}


def rows(only=""):
    """Return the (procedure, design) pairs of which either has the text ``only``."""
    pairs = [(name, design) for name in PROCEDURES for design in PROCEDURES[name].designs]
    return [pair for pair in pairs if any(only in name for name in pair)]


def measure(name, design, runs=None):
    """Simulate one row. Its seeds come from its names, so other rows do not change it."""
    procedure = PROCEDURES[name]
    runs = runs or procedure.runs
    happened, warned = [], []
    for run in range(runs):
        rng = np.random.default_rng([zlib.crc32(f"{name} {design}".encode()), run])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", calibre.CalibrationWarning)
            happened.append(np.atleast_1d(procedure.trial(DESIGNS[design], rng)))
        warned.append([any(w.category is calibre.CalibrationWarning for w in caught)])
    happened, warned = np.array(happened), np.array(warned)
    rate = happened.mean(axis=0).min()
    too_low = procedure.least - (happened | warned).mean(axis=0).min()
    too_high = (happened & ~warned).mean(axis=0).max() - procedure.most
    error = math.sqrt(rate * (1 - rate) / runs)
    shortfall = round(max(too_low, too_high, 0.0), 9)
    return Finding(name, design, runs, float(rate), error, float(warned.mean()), float(shortfall))


def cell(finding):
    text = f"{100 * finding.rate:.1f} ± {100 * finding.error:.1f}"
    if finding.warned:
        text += f" ({100 * finding.warned:.3g})"
    return f"**{text}**" if finding.shortfall else text


def markdown(findings):
    """Return a table with a line for each design and a column for each procedure."""
    cells = {(found.design, found.procedure): cell(found) for found in findings}
    designs, names = (list(dict.fromkeys(column)) for column in zip(*cells, strict=True))
    lines = [["Design", *names], ["---"] * (1 + len(names))]
    lines += [[design, *(cells.get((design, name), "") for name in names)] for design in designs]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def audit(output, only=""):
    """Print each row, write them to the folder ``output``, and return whether all passed."""
    print(f"{'procedure':36}{'design':26}{'runs':>5}{'rate':>8}{'error':>7}{'warned':>8}")
    findings = []
    for name, design in rows(only):
        findings.append(found := measure(name, design))
        figures = f"{found.runs:5}{found.rate:8.1%}{found.error:7.1%}{found.warned:8.1%}"
        verdict = f"  MISSED by {found.shortfall:.1%}" if found.shortfall else ""
        print(f"{name:36}{design:26}{figures}{verdict}", flush=True)
    records = [found._asdict() for found in findings]
    (output / "coverage.json").write_text(json.dumps(records, indent=1))
    (output / "coverage.md").write_text(markdown(findings), "utf-8")
    return not any(found.shortfall for found in findings)
