"""The table by segment, against plain sums and exact tests."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import calibre
from calibre import CalibrationWarning, calibration_table, frequency_weights, sampling_weights
from calibre.validation import _ratio

pd = pytest.importorskip("pandas")


def rows(n=600, n_segments=7, seed=0):
    rng = np.random.default_rng(seed)
    p, by = rng.random(n), rng.integers(n_segments, size=n) * 3
    return (rng.random(n) < expit(logit(p) + 2 * (by == 3))).astype(int), p, by


def assert_same(first, second, **options):
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame(), rtol=1e-8, **options)


@pytest.mark.parametrize("kind", [None, frequency_weights, sampling_weights])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_are_the_plain_sums(on, kind, dtype, small_batches, monkeypatch):
    monkeypatch.setattr(_ratio, "_LEAST_PIECE", 1)
    y, p, by = rows()
    p = np.append([0.0, 1.0], p[2:]).astype(dtype)
    w = np.random.default_rng(1).integers(0, 4, y.size) if kind else np.ones(y.size)
    table = calibration_table(on(y), on(p), segments=on(by), sample_weight=kind and kind(on(w)))
    assert table.segments == (0, 3, 6, 9, 12, 15, 18)
    for label, row in table.to_frame().iterrows():
        own = by == label
        counts = w[own] > 0 if kind is sampling_weights else w[own]
        rate, mean = (np.average(v[own].astype(float), weights=w[own]) for v in (y, p))
        loss = calibre.log_loss(y[own], p[own], sample_weight=w[own])
        expected = counts.sum(), counts @ y[own], rate, mean, mean - rate, rate / mean
        np.testing.assert_allclose([*row.iloc[:6], row["log_loss"]], [*expected, loss], rtol=1e-10)
        assert row["lower"] < row["observed_expected"] < row["upper"]
    assert table.flagged.tolist() == [label == 3 for label in table.segments]


@pytest.mark.parametrize("forecast", [0.001, 0.3, 0.98])
@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 40), (1, 40), (17, 40), (40, 40), (300, 1000)])
def test_equal_forecasts_get_the_exact_binomial_answer(forecast, k, n):
    table = calibration_table(np.arange(n) < k, np.full(n, forecast), segments=["a"] * n, level=0.9)
    exact = stats.binomtest(k, n).proportion_ci(0.9)
    np.testing.assert_allclose(np.r_[table.lower, table.upper] * forecast, exact, rtol=2e-5)
    tail = min(stats.binom.cdf(k, n, forecast), stats.binom.sf(k - 1, n, forecast))
    assert table.p_value[0] == pytest.approx(min(1, 2 * tail), rel=1e-6)


def test_the_adjustment_is_holms():
    multitest = pytest.importorskip("statsmodels.stats.multitest")
    by = np.arange(3000) % 30
    y = np.random.default_rng(0).random(3000) < 0.3 + by / 100
    p = np.full(3000, 0.3)
    alone = [
        calibration_table(y[by == s], p[by == s], segments=by[by == s]).p_value[0]
        for s in range(30)
    ]
    adjusted = multitest.multipletests(alone, method="holm")[1]
    assert 5 < (adjusted < 1).sum() < 30
    np.testing.assert_allclose(calibration_table(y, p, segments=by).p_value, adjusted)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("counts", [np.arange(600) % 4, np.full(600, 3)])
def test_counts_are_repeated_rows(on, counts, grouped):
    y, p, by = rows()
    groups, at = np.arange(600) % 50 if grouped else None, np.repeat(np.arange(600), counts)
    weights = frequency_weights(on(counts))
    found = calibration_table(on(y), on(p), segments=by, groups=groups, sample_weight=weights)
    repeated = groups[at] if grouped else None
    assert_same(found, calibration_table(y[at], p[at], segments=by[at], groups=repeated))


def test_only_ratios_of_sampling_weights_matter():
    y, p, by = rows()
    w = np.where(y, 1.0, 20.0)
    first, *others = (
        calibration_table(y, p, segments=by, sample_weight=sampling_weights(w * scale))
        for scale in (1, 1e-180, 1e180)
    )
    for other in others:
        assert_same(first, other)
    equal = calibration_table(y, p, segments=by, sample_weight=sampling_weights(np.full(600, 50)))
    assert_same(equal, calibration_table(y, p, segments=by))
    assert_same(first, calibration_table(y, p, segments=by, sample_weight=w))


def test_a_segment_without_weight_is_left_out():
    y, p, by = rows()
    kept, groups = by != 6, np.arange(600) // 3
    found = calibration_table(y, p, segments=by, groups=groups, sample_weight=kept)
    assert_same(found, calibration_table(y[kept], p[kept], segments=by[kept], groups=groups[kept]))


def test_copies_in_one_group_add_no_evidence():
    y, p, by = rows(3000)
    at = np.repeat(np.arange(3000), 10)
    once, copied = (
        calibration_table(y, p, segments=by),
        calibration_table(y[at], p[at], segments=by[at], groups=at),
    )
    np.testing.assert_allclose(copied.upper - copied.lower, once.upper - once.lower, rtol=0.08)
    np.testing.assert_array_equal(copied.flagged, once.flagged)
    with pytest.warns(CalibrationWarning, match="7 of 7 segments lie within one group"):
        lone = calibration_table(y, p, segments=by, groups=by)
    assert not lone.flagged.any()
    np.testing.assert_allclose([lone.lower, lone.upper], [np.zeros(7), 1 / lone.mean_prediction])


def test_forecasts_of_certainty():
    y, p = [0, 0, 0, 1, 1, 1, 1, 0], [0, 0, 0, 0, 1, 1, 1, 1]
    table = calibration_table(y, p, segments=list("aabbccdd"))
    np.testing.assert_array_equal(table.observed_expected, [np.nan, np.inf, 1, 0.5])
    assert table.p_value.tolist() == [1, 0, 1, 0]
    assert table.flagged.tolist() == [False, True, False, True]
    assert "nan" not in str(table)


def test_frames_and_dicts():
    y, p, by = rows()
    frame = pd.DataFrame(
        {"odd": by % 2 == 1, "month": pd.PeriodIndex(["2024-02", "2023-12"] * 300, freq="M")}
    )
    table = calibration_table(y, p, segments=frame)
    expected = frame.assign(y=y).groupby(["odd", "month"])["y"].sum()
    pd.testing.assert_series_equal(table.to_frame()["events"], expected, check_names=False)
    assert table.to_frame().index.names == ["odd", "month"]
    plain = calibration_table(y, p, segments=by)
    assert plain.to_frame().index.name == "segment"
    assert json.loads(json.dumps(plain.to_dict()))["segments"] == list(plain.segments)


def test_the_printed_forms_keep_names_as_text_and_give_the_direction():
    y, p, by = rows()
    table = calibration_table(y, p, segments={"<i>": [f"<b>{label}\n" for label in by]})
    line = next(line for line in str(table).splitlines() if line.startswith(r"<b>3\n"))
    assert line.endswith("too low")
    assert str(table).endswith("are too low in 1 of 7 segments, allowing for their number.")
    page = table._repr_html_()
    assert "&lt;b&gt;3" in page and "<b>" not in page and "<i>" not in page


def test_a_long_table_prints_its_flagged_segments():
    y, p, by = rows(30_000, 300)
    lines = str(calibration_table(y, p, segments=-by)).splitlines()
    assert len(lines) == 45
    assert [line.split()[0] for line in lines if line.endswith("too low")] == ["-3"]


def test_bad_input_is_refused():
    y, p, by = rows()
    with pytest.raises(ValueError, match="y_pred and segments must have the same length"):
        calibration_table(y, p, segments=by[1:])
    with pytest.raises(ValueError, match="level must be"):
        calibration_table(y, p, segments=by, level=95)
    with pytest.raises(ValueError, match="same pandas index"):
        calibration_table(pd.Series(y), p, segments=pd.Series(by)[::-1])


EDGES = [0.1, 0.3, 0.7]


def test_jeffreys_test_of_each_grade(on):
    y, p, _ = rows()
    p = p.round(2).astype(np.float32)  # so that some lie on an edge, or a rounding below it
    table = calibration_table(on(y), on(p), grades=[0, *EDGES, 1])
    grade = np.digitize(p, np.float32(EDGES))
    n, events, total = (np.bincount(grade, values) for values in (None, y, p))
    assert table.segments == ("[0, 0.1)", "[0.1, 0.3)", "[0.3, 0.7)", "[0.7, 1]")
    assert table.count.tolist() == n.tolist()
    expected = stats.beta.cdf(total / n, events + 0.5, n - events + 0.5)
    np.testing.assert_allclose(table.jeffreys_p_value, expected, rtol=1e-9)
    assert "assumes independent rows" in str(table)


def test_grades_are_the_same_by_every_road():
    y, p, by = rows()
    table = calibration_table(y, p, grades=EDGES)
    assert_same(table, calibration_table(y, logit(p), grades=EDGES, input="logit"))
    for summary in (calibre.summarize(y, p), calibre.summarize(y, p, segments=by)):
        assert_same(table, calibration_table(summary, grades=EDGES))
    both = calibration_table(y, p, segments=by == 3, grades=EDGES)
    assert both.count.reshape(2, 4).sum(axis=0).tolist() == table.count.tolist()


def test_a_large_summary_keeps_its_grades_to_within_a_cell():
    y, p, _ = rows(200_000)
    table = calibration_table(y, p, grades=EDGES)
    pooled = calibration_table(calibre.summarize(y, logit(p), input="logit"), grades=EDGES)
    np.testing.assert_allclose(pooled.count, table.count, atol=150)
    np.testing.assert_allclose(pooled.bias, table.bias, atol=5e-4)


def test_only_a_cut_of_the_forecasts_themselves_stands_for_a_summarys_grades():
    y, p, _ = rows(200_000)
    exact = calibration_table(y, p, grades=EDGES).count
    for values, moves in [(p, False), (p[::-1], True)]:
        summary = calibre.summarize(y, p, segments=calibre.numeric_segments(values, EDGES))
        table = calibration_table(summary, grades=EDGES)
        np.testing.assert_allclose(table.count, exact, atol=150 * moves)
        assert ("an edge can move" in str(table)) == moves


def test_jeffreys_test_is_printed_for_grades_and_for_independent_rows():
    y, p, by = rows()
    groups = np.arange(y.size) // 2
    assert "Jeffreys" in str(calibration_table(y, p, segments={"rating": by}))
    assert "Jeffreys" in str(calibration_table(y, p, grades=EDGES, groups=groups))
    assert "Jeffreys" not in str(calibration_table(y, p, segments={"grade": by}, groups=groups))
    assert "Jeffreys" not in str(calibration_table(y, p, grades=EDGES, sample_weight=p))


def test_the_upper_limit_allows_for_the_heavy_rows_that_a_few_events_miss():
    rng = np.random.default_rng(0)
    p, covered = np.full(600, 0.005), 0
    for _ in range(200):
        w = sampling_weights(rng.lognormal(0, 1.5, p.size))
        table = calibration_table(rng.random(p.size) < p, p, grades=[0, 1], sample_weight=w)
        covered += table.upper[0] >= 1
    assert covered >= 192


def test_jeffreys_test_takes_counts_and_no_other_weights():
    y, p, _ = rows()
    w = np.arange(y.size) % 3
    counted = calibration_table(y, p, grades=EDGES, sample_weight=frequency_weights(w))
    assert_same(counted, calibration_table(y.repeat(w), p.repeat(w), grades=EDGES))
    sampled = calibration_table(y, p, grades=EDGES, sample_weight=sampling_weights(w))
    assert np.isnan(sampled.jeffreys_p_value).all()


@pytest.mark.parametrize("grades", [[], 5, [1, 5, 20], [0.2, 0.1], [np.nan]], ids=str)
def test_bad_grades_are_refused(grades):
    with pytest.raises(ValueError, match="grades must hold"):
        calibration_table(*rows()[:2], grades=grades)
