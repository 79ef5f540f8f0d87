"""Labels and weights at a horizon, against a plain Kaplan-Meier curve and published figures."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import calibre
from bench.audit import coverage
from calibre import outcome_at_horizon

from .oracles import close


def cohort(n, dependence=0.5, seed=0):
    """Return times in whole steps, events and true risks of event 1 by time 10."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    risk = expit(z - 1)
    either = risk + (1 - risk) / 5
    happens = np.ceil(rng.exponential(-10 / np.log1p(-either)))
    leaves = np.ceil(rng.exponential(15 / np.exp(dependence * z)))
    kind = np.where(rng.random(n) < risk / either, 1, 2)
    return np.minimum(happens, leaves), kind * (happens <= leaves), risk


TIME, EVENT, RISK = cohort(400)


def kaplan_meier_weights(time, event, horizon, w):
    stays = np.ones(time.size)
    for moment in np.unique(time[(event == 0) & (time < horizon)]):
        leaves = w[(time == moment) & (event == 0)].sum()
        later = w[time > moment].sum()
        stays[time > moment] *= later / (later + leaves)
    return w / stays * ((event > 0) | (time >= horizon))


def weights_of(*arguments, **options):
    return np.asarray(outcome_at_horizon(*arguments, **options).weights)


@pytest.mark.parametrize("horizon", [0.5, 9.5, 10])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n_strata", [1, 3])
def test_weights_invert_the_curve_of_censoring(on, horizon, is_weighted, n_strata):
    w = np.arange(400) % 7 / 4 if is_weighted else np.ones(400)
    strata = np.arange(400) % n_strata
    options = {"strata": strata if n_strata > 1 else None, "sample_weight": w}
    found = outcome_at_horizon(on(TIME), on(EVENT), horizon, on(RISK), cause=2, **options)
    expected = np.empty(400)
    for rows in (strata == stratum for stratum in range(n_strata)):
        expected[rows] = kaplan_meier_weights(TIME[rows], EVENT[rows], horizon, w[rows])
    close(on.host(found.weights.values), expected)
    close(on.host(found.labels, np.uint8), (EVENT == 2) & (horizon >= TIME))
    assert found.n_events == np.sum((EVENT == 2) & (horizon >= TIME))
    assert found.n_censored == np.sum((EVENT == 0) & (horizon > TIME))
    close(found.effective_sample_size, expected.sum() ** 2 / (expected**2).sum())
    close(found.largest_weight, expected.max())


@pytest.mark.parametrize(
    ("name", "horizon", "brier", "auc"),
    [("gbsg_5y", 4.99 * 365.25, 0.2247775, 0.6774637), ("competing_5y", 5, 0.0872953, 0.71491)],
)
def test_figures_of_risk_regression(on, data, name, horizon, brier, auc):
    table = pd.read_csv(data / f"{name}.csv")
    risk = on(table.risk)
    y, w = outcome_at_horizon(table.time, table.event, horizon, risk, strata=None)
    close(calibre.brier_score(y, risk, sample_weight=w), brier, 1e-6)
    close(calibre.validation_statistics(y, risk, sample_weight=w).auc, auc, 1e-6)


def test_the_event_rate_is_the_published_kaplan_meier_risk(data):
    table = pd.read_csv(data / "gbsg_5y.csv")
    y, w = outcome_at_horizon(table.time, table.event, 5 * 365.25, None, strata=None)
    close(np.average(y, weights=w) / table.risk.mean(), 1.0173902, 1e-6)


def test_strata_undo_censoring_that_follows_the_score():
    time, event, risk = cohort(100_000, dependence=0.8)
    noise = np.random.default_rng(1).random(risk.size)

    def errors(scores, **options):
        y, w = outcome_at_horizon(time, event, 10, scores, **options)
        return abs(np.average(y, weights=w) - risk.mean())

    assert errors(risk, strata=None) > 0.015
    assert errors(noise) > 0.015
    for scores in risk, {"a": noise, "b": risk}, pd.DataFrame({"a": risk, "b": noise}):
        assert errors(scores) < 0.005
    assert errors(risk, segments=noise > 0.5) < 0.005


def test_segments_that_left_sooner_are_not_flagged():
    time, event, risk = cohort(20_000)
    is_new = np.arange(20_000) % 2 == 0
    leaves = np.where(is_new, np.random.default_rng(1).integers(1, 15, 20_000), np.inf)
    time, event = np.minimum(time, leaves), event * (time <= leaves)
    y, w = outcome_at_horizon(time, event, 10, risk, segments=is_new)
    assert not calibre.calibration_table(y, risk, segments=is_new, sample_weight=w).flagged.any()

    y, w = outcome_at_horizon(time, event, 10, risk)
    for call in calibre.calibration_table, calibre.calibration_report, calibre.summarize:
        with pytest.raises(ValueError, match="segment True was censored sooner"):
            call(y, risk, segments=is_new, sample_weight=w)
    with pytest.raises(ValueError, match="same segments to outcome_at_horizon"):
        calibre.SegmentedCalibrator().fit(risk, y, w, segments=is_new)


def test_segments_that_were_censored_alike_need_no_strata(on):
    for seed in range(10):
        time, event, risk = cohort(2000, seed=seed)
        y, w = outcome_at_horizon(time, event, 10, on(risk))
        by = np.arange(2000) % (2 + 5 * seed)
        assert len(calibre.calibration_table(y, on(risk), segments=by, sample_weight=w)) > 1


@pytest.mark.parametrize("segments", [None, np.arange(400) % 3])
def test_strata_keep_all_the_weight_on_any_device_and_in_any_row_order(on, segments):
    other = RISK * 1009 % 1
    for columns in [RISK], [RISK.round(1)], [0 * RISK], [RISK, other]:
        expected = weights_of(TIME, EVENT, 10, dict(enumerate(columns)), segments=segments)
        close(expected.sum(), 400)
        models = {at: on(column[::-1].copy()) for at, column in enumerate(columns)}
        by = None if segments is None else segments[::-1]
        _, found = outcome_at_horizon(TIME[::-1], EVENT[::-1], 10, models, segments=by)
        close(on.host(found.values)[::-1], expected)


def test_a_model_whose_top_rows_all_have_the_event_is_accepted():
    time, event = np.where(RISK > 0.5, np.minimum(TIME, 3), TIME), np.where(RISK > 0.5, 1, EVENT)
    close(weights_of(time, event, 10, RISK).sum(), 400)
    close(weights_of(time, event, 10, None, strata=RISK > 0.5)[RISK > 0.5], 1)


@pytest.mark.parametrize("new", [0, 1, 2])
def test_a_grade_that_never_reached_the_horizon_is_refused(on, new):
    grade = np.arange(400) % 3
    leaves = np.where(grade == new, 6, np.inf)
    time, event = np.minimum(TIME, leaves), EVENT * (leaves >= TIME)
    with pytest.raises(ValueError, match=rf"no row with the score {new} was .* works is 6\."):
        outcome_at_horizon(time, event, 10, on(1.0 * grade))
    close(np.bincount(grade, weights_of(time, event, 6, grade)), np.bincount(grade))


@pytest.mark.parametrize("tenths", [TIME * 0.1, (TIME / 10).astype("f4")])
@pytest.mark.parametrize("horizon", [3, 6, 7, 9])
def test_a_time_that_differs_from_the_horizon_by_rounding_is_at_it(tenths, horizon):
    labels, weights = outcome_at_horizon(tenths, EVENT, horizon / 10, None, strata=None)
    close(labels, (EVENT == 1) & (horizon >= TIME))
    close(weights.values, kaplan_meier_weights(TIME, EVENT, horizon, np.ones(400)))


@pytest.mark.parametrize("weight", [None, 3])
def test_whole_weights_stay_sampling_weights(weight):
    given = weight and calibre.sampling_weights(np.full(400, weight))
    y, w = outcome_at_horizon(TIME, EVENT == 1, 0.5 + TIME.min(), RISK, sample_weight=given)
    assert w.kind == w[:10].kind == "sampling"
    y, w = outcome_at_horizon(TIME, np.ones(400), 10, RISK, sample_weight=given)
    assert set(w.values) == {weight or 1}
    assert calibre.calibration_report(y, RISK, sample_weight=w).n_observations == 400


def test_counts_give_the_estimate_of_repeated_rows_and_warn_of_the_intervals():
    counts = 1 + np.arange(400) % 3
    given = calibre.frequency_weights(counts)
    with pytest.warns(calibre.CalibrationWarning, match="intervals will be too wide"):
        found = weights_of(TIME, EVENT, 10, None, strata=None, sample_weight=given)
    repeated = weights_of(TIME.repeat(counts), EVENT.repeat(counts), 10, None, strata=None)
    close(found, np.bincount(np.arange(400).repeat(counts), repeated))


@pytest.mark.parametrize(
    "horizon", [datetime.timedelta(10), pd.Timedelta(hours=240), np.timedelta64(10, "D")]
)
def test_durations(horizon):
    pl = pytest.importorskip("polars")
    days = TIME.astype("m8[D]")
    expected = weights_of(TIME, EVENT, 10, RISK)
    for time in days, pd.Series(days.astype("m8[ns]")), days.tolist(), pl.Series(days.tolist()):
        found = outcome_at_horizon(time, EVENT, horizon, RISK)
        close(found.weights.values, expected)
        assert "event 1 by time 10 days" in str(found)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"time": TIME - 2}, "time must not be negative"),
        ({"time": np.where(TIME == 3, np.nan, TIME)}, "time must not contain NaN"),
        ({"time": TIME.astype("m8[D]")}, "both be numbers, or both be durations"),
        ({"horizon": datetime.timedelta(10)}, "both be numbers, or both be durations"),
        ({"time": np.where(EVENT, TIME, np.inf)}, "no event, give its time of follow-up"),
        ({"time": TIME.astype("M8[D]")}, "found dates. Subtract"),
        ({"time": pa.array(TIME.astype("m8[D]").tolist())}, "both be durations"),
        ({"time": []}, "time must have at least one row"),
        ({"event": np.where(EVENT, "yes", "no")}, r"text such as '\w+'. Write 0 for censored"),
        ({"horizon": 0}, "horizon must be a finite number above 0"),
        ({"event": EVENT - 1}, "event must be 0 for a censored row"),
        ({"event": EVENT / 2}, "event must be 0 for a censored row"),
        ({"event": EVENT > 0, "cause": 256}, "no row has that event"),
        ({"event": 2 * EVENT}, "no row has that event"),
        ({"cause": 0}, "cause must be an integer"),
        ({"scores": RISK[1:]}, "same length"),
        ({"scores": None}, "scores must be an array"),
        ({"strata": "none"}, "strata must be one of"),
        ({"time": pd.Series(TIME), "scores": pd.Series(RISK)[::-1]}, "same pandas index"),
    ],
)
def test_bad_input(change, words):
    with pytest.raises(ValueError, match=words):
        outcome_at_horizon(**{"time": TIME, "event": EVENT, "horizon": 10, "scores": RISK} | change)


def test_events_coded_1_and_2_are_refused():
    with pytest.raises(ValueError, match="If 1 means censored, subtract 1"):
        outcome_at_horizon(TIME, 1 + (EVENT > 0), 10, RISK)


def test_other_events_without_a_0_draw_a_warning():
    with pytest.warns(calibre.CalibrationWarning, match="If 1 means censored"):
        outcome_at_horizon(TIME, 1 + 2 * (EVENT > 0), 10, RISK)


@pytest.mark.parametrize(
    ("horizon", "strata", "words"),
    [
        (1e9, "auto", "no row was followed"),
        (TIME.max(), None, "one would stand for"),
        (10, np.where(TIME < 5, "new", "old"), "no row of 'new' was followed"),
    ],
)
def test_a_late_horizon_is_refused_with_one_that_works(on, horizon, strata, words):
    with pytest.raises(ValueError, match=words) as caught:
        outcome_at_horizon(TIME, EVENT, horizon, on(RISK), strata=strata)
    latest = float(re.search(r"works is (.+)\.", str(caught.value))[1])
    close(weights_of(TIME, EVENT, latest, RISK, strata=strata).sum(), 400)
    with pytest.raises(ValueError, match="too late"):
        outcome_at_horizon(TIME, EVENT, latest * 1.002, RISK, strata=strata)


def test_fits_out_of_fold_recover_the_risk_of_censored_rows_too():
    time, event, risk = cohort(20_000)
    scores = risk**2
    y, w = outcome_at_horizon(time, event, 10, scores)
    model = calibre.CalibratedClassifier(LogisticRegression())
    features = np.log(risk / (1 - risk))[:, None]
    for found in (
        calibre.cross_val_calibrate(calibre.SplineCalibrator(), scores, y, sample_weight=w),
        model.fit(features, y, sample_weight=w).predict_proba(features)[:, 1],
    ):
        assert np.abs(found - risk)[w.values == 0].mean() < 0.015


def test_the_page_states_the_horizon(tmp_path):
    y, w = outcome_at_horizon(TIME, EVENT, 10, RISK)
    calibre.html_report(y, RISK, tmp_path / "page.html", sample_weight=w)
    assert "report: event 1 by time 10</h1>" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "call",
    [
        lambda y: calibre.brier_score(y, RISK),
        lambda y: calibre.calibration_report(y, np.column_stack([1 - RISK, RISK])),
        lambda y: calibre.PlattCalibrator().fit(RISK, y),
        lambda y: calibre.compare_calibrators(RISK, y),
        lambda y: calibre.compare_models(y, {"a": RISK, "b": RISK}),
        lambda y: calibre.summarize(y, RISK),
        lambda y: calibre.as_rows(RISK, y),
        lambda y: calibre.CalibrationMeter().update(y, RISK),
        lambda y: calibre.CalibratedClassifier(LogisticRegression()).fit(RISK[:, None], y),
    ],
)
def test_times_and_events_as_labels_name_the_function(call):
    pl = pytest.importorskip("polars")
    frame = pd.DataFrame({"event": EVENT > 0, "time": TIME})
    for labels in frame, pl.DataFrame(dict(frame)), np.asarray(frame.to_records(index=False)):
        with pytest.raises(ValueError, match="outcome_at_horizon"):
            call(labels)


@pytest.mark.slow
@pytest.mark.parametrize("procedure", ["5% test, size", "statistics", "recall missed"])
def test_a_part_of_the_audit(procedure):
    found = coverage.measure(f"horizon, {procedure}", "70% censored by score, 2,000", 100)
    assert found.shortfall == found.warned == 0
