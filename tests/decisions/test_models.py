"""Comparisons of models, against scikit-learn's figures and paired tests."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import ttest_rel
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import calibre
from calibre import compare_models

RNG = np.random.default_rng(0)
Z = RNG.normal(0, 1.5, 3000)
Y = (RNG.random(3000) < expit(Z)).astype(int)
TRUE = expit(Z)
BOLD = expit(3 * Z)
BLURRED = expit(0.7 * (Z + RNG.normal(size=3000)))
QUICK = {"calibrator": calibre.PlattCalibrator()}


def test_the_figures_are_scikit_learns(on):
    w = np.arange(3000) % 3 * 0.7
    found = compare_models(on(Y), {"a": on(BOLD), "b": on(BLURRED)}, sample_weight=on(w), **QUICK)
    scores = {"log_loss": log_loss, "brier_score": brier_score_loss, "auc": roc_auc_score}
    for measure, score in scores.items():
        a, b = (score(Y, p, sample_weight=w) for p in (BOLD, BLURRED))
        row = found.rows["b"][measure]
        assert (row["estimate"], row["difference"]) == pytest.approx((b, b - a))


def test_the_intervals_are_those_of_a_paired_test_and_of_delong():
    frame = compare_models(Y, pd.DataFrame({"a": TRUE, "b": BLURRED}), **QUICK).to_frame()
    assert frame.shape[0] == 6
    paired = ttest_rel((BLURRED - Y) ** 2, (TRUE - Y) ** 2).confidence_interval()
    np.testing.assert_allclose(frame.loc[("b", "brier_score"), ["lower", "upper"]], paired, 2e-3)
    a, b = (p[Y == 1][:, None] > p[Y == 0] for p in (TRUE, BLURRED))
    gain = 1.0 * b - a
    error = np.sqrt(sum(gain.mean(axis).var() / gain.shape[1 - axis] for axis in (0, 1)))
    row = frame.loc["b", "auc"]
    assert row.upper - row.difference == pytest.approx(1.96 * error, rel=0.01)
    assert row.p_value < 1e-9


@pytest.mark.parametrize(
    ("old", "new", "better", "words"),
    [
        (BOLD, TRUE, "new", "the gap is only calibration"),
        (TRUE, BLURRED, "old", "does not close the gap"),
        (expit(5 * Z), BLURRED, "new", "with both calibrated, 'old' is better"),
        (TRUE.round(), TRUE, "new", "still ahead"),
        (TRUE, TRUE, None, "Neither"),
    ],
)
def test_the_verdict_tells_calibration_from_skill(old, new, better, words):
    found = compare_models(Y, {"old": old, "new": new})
    assert found.better == better
    assert words in str(found).splitlines()[-1]


def test_counts_are_repeats_and_copies_in_a_group_add_nothing():
    def row(rows, **options):
        models = {"a": BOLD[rows], "b": BLURRED[rows]}
        return compare_models(Y[rows], models, **options, **QUICK).rows["b"]

    once = np.arange(3000)
    twice = once.repeat(2)
    counted = row(once, sample_weight=calibre.frequency_weights(np.full(3000, 2)))
    assert counted["log_loss"] == pytest.approx(row(twice)["log_loss"])
    assert row(twice, groups=twice)["auc"]["upper"] == pytest.approx(row(once)["auc"]["upper"])


def test_matrices_of_logits(on):
    logits = 2 * np.random.default_rng(1).normal(size=(600, 3))
    labels = (softmax(logits, axis=1).cumsum(axis=1) < RNG.random((600, 1))).sum(axis=1)
    scaler = calibre.TemperatureScaler(input="logit")
    models = {"bold": on(3 * logits), "true": on(logits)}
    row = compare_models(on(labels), models, input="logit", calibrator=scaler).rows["true"]
    auc = roc_auc_score(labels, softmax(logits, axis=1), multi_class="ovr")
    assert row["auc"]["estimate"] == pytest.approx(auc)
    assert row["log_loss"]["from_calibration"] == pytest.approx(row["log_loss"]["difference"], 1e-4)


def test_few_rows_draw_a_warning():
    with pytest.warns(calibre.CalibrationWarning) as caught:
        compare_models([0, 1, 0], {"a": [0.1, 0.8, 0.3], "b": [0.2, 0.7, 0.5]})
    assert "too few" in str(caught[0].message)


@pytest.mark.parametrize(
    ("models", "words"),
    [
        ({"a": TRUE}, "two models or more"),
        ([TRUE, BOLD], "dict or a frame"),
        ({"a": TRUE, "b": Z}, "For the model 'b'"),
        ({"a": TRUE, "b": np.column_stack([1 - TRUE, TRUE])}, "the first model's"),
        ({"a": pd.Series(TRUE), "b": pd.Series(BOLD)[::-1]}, "pandas index"),
    ],
)
def test_bad_models_are_refused(models, words):
    with pytest.raises(ValueError, match=words):
        compare_models(Y, models)
