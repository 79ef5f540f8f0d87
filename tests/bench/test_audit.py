"""A quick part of ``python -m bench coverage``, and that the audit can fail."""

import json
import math
import warnings

import pytest

from bench.audit import coverage
from calibre import CalibrationWarning

RUNS = 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("procedure", "design"),
    [
        ("5% test, size", "60 groups"),
        ("5% test, size", "survey, 500"),
        ("5% test, size", "down-sampled, 10% events"),
        ("95% Brier interval", "plain, 200"),
        ("95% Brier interval", "15 groups"),
        ("95% Brier interval", "aggregated"),
        ("95% Brier interval", "down-sampled, 10% events"),
        ("5% test, size", "summary, down-sampled"),
        ("95% Brier interval", "summary, aggregated"),
        ("threshold, misses of precision", "down-sampled, 10% events"),
        ("threshold, misses of recall", "60 groups"),
        ("payoff by rank, 95% interval", "down-sampled, 10% events"),
        ("models, 95% intervals", "60 groups"),
        ("gate at the limit, false alarms", "1 in 100 kept"),
        ("gate at the limit, false alarms", "plain, 2,000"),
        ("ratio gate at 2, 50 segments", "1% events, 2,000"),
        ("ratio gate at 1/2, overall", "1 in 100 kept"),
        ("90% confidence band", "plain, 200"),
        ("90% confidence band", "1% events, 200"),
        ("90% confidence band", "1% events, 2,000"),
        ("90% confidence band", "down-sampled, 10% events"),
    ],
)
def test_rates_are_as_stated_without_the_excuse_of_a_warning(procedure, design):
    found = coverage.measure(procedure, design, RUNS)
    assert found.shortfall <= 0.02  # 100 runs are noisy
    assert found.warned <= 0.02


def test_five_groups_widen_the_interval_and_warn():
    found = coverage.measure("95% Brier interval", "5 groups", RUNS)
    assert found.rate >= 0.9
    assert found.warned == 1


def test_flipped_signs_have_power():
    assert coverage.measure("5% test, power", "down-sampled, 10% events", 20).rate >= 0.9


@pytest.mark.parametrize("warns", [False, True])
def test_the_audit_judges_the_worst_place_and_excuses_only_warnings(warns, monkeypatch, tmp_path):
    def trial(design, rng):
        if warns:
            warnings.warn("The data are too few.", CalibrationWarning, stacklevel=1)
        return [True, rng.random() < 0.5]

    procedure = coverage.Procedure(trial, 400, least=0.9, designs=("plain, 200",))
    monkeypatch.setattr(coverage, "PROCEDURES", {"coin": procedure})
    assert coverage.audit(tmp_path) == warns
    (found,) = json.loads((tmp_path / "coverage.json").read_text())
    assert found["rate"] == pytest.approx(0.5, abs=0.06)
    assert found["error"] == pytest.approx(math.sqrt(0.25 / 400), rel=0.02)
    assert found["warned"] == warns
    assert ("**" in (tmp_path / "coverage.md").read_text("utf-8")) != warns


@pytest.mark.slow
@pytest.mark.parametrize(
    ("procedure", "design"),
    [
        ("table of 4, false flags", "60 groups"),
        ("table of 4, false flags", "aggregated"),
        ("table of many, false flags", "1% events, 2,000"),
        ("table of many, false flags", "down-sampled, 10% events"),
        ("table of 20, false flags", "600 groups, 10% events"),
        ("table of 50, false flags", "1 in 100 kept"),
        ("table of features, false flags", "plain, 2,000"),
        ("report of classes, false verdicts", "60 groups"),
        ("report, false verdicts", "60 groups, 10% events"),
        ("report, false verdicts", "down-sampled, 50% events"),
        ("report of classes, false verdicts", "1 in 100 kept"),
        ("report, confident misses", "nearly certain, 64"),
        ("table, 95% interval", "sharp, 200"),
        ("table, 95% interval", "60 groups, 10% events"),
        ("table, 95% interval", "survey, 1% events"),
        ("statistics, calibrated", "aggregated"),
        ("statistics, calibrated", "60 groups"),
        ("statistics, off", "aggregated"),
        ("statistics, off", "down-sampled, 10% events"),
        ("statistics, false verdicts", "aggregated"),
    ],
)
def test_the_table_and_the_validation_statistics_are_right_as_often_as_stated(procedure, design):
    found = coverage.measure(procedure, design, RUNS)
    assert found.shortfall <= 0.02
    assert found.warned <= 0.02


def test_the_table_has_power():
    assert coverage.measure("table of 4, power", "plain, 2,000", 20).rate >= 0.9
