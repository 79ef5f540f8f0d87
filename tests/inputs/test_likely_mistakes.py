"""Input that breaks no rule, but is probably a mistake."""

import numpy as np
import pytest
from scipy.special import logit

import calibre

from ..oracles import close, overconfident

X, Y = overconfident(100)
PLAIN = {"isotonic": calibre.IsotonicCalibrator(y_min=0)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibre.log_loss(X, Y), "swapped. Labels come first"),
        (lambda: calibre.brier_score(X, Y), "swapped. Labels come first"),
        (lambda: calibre.compare_calibrators(Y, X, calibrators=PLAIN), "Scores come first"),
        (lambda: calibre.IsotonicCalibrator().fit(Y, logit(X)), "Scores come first"),
        (lambda: calibre.IsotonicCalibrator().fit(X, Y + 1), "pass y == 2"),
        (lambda: calibre.compare_calibrators(X, 2 * Y - 1, calibrators=PLAIN), "pass y == 1"),
        (lambda: calibre.PlattCalibrator().fit([0.1, 0.9] * 6, [1, 0] * 6), "inverted"),
    ],
)
def test_a_warning_names_the_slip(call, message):
    with pytest.warns(calibre.CalibrationWarning, match=message) as caught:
        call()
    assert len(caught) == 1


def test_hard_forecasts_and_real_targets_are_no_slip():
    close(calibre.brier_score(Y, X > 0.5), np.mean((X > 0.5) != Y))
    assert calibre.IsotonicCalibrator().fit(X, 1 + X.round(1)).predict(1.0) == 2


def test_small_figures_keep_their_digits():
    y = np.arange(10_000) < 3
    text = str(calibre.calibration_report(y, np.full(y.size, 0.00015)))
    assert "2.25e-08" in text
    assert "0.000300" in text


def test_the_profile_advises_no_calibrator(data):
    y, p = np.load(data / "20news_labels.npy"), np.load(data / "20news_probs.npy")
    assert "temperature" not in calibre.miscalibration_profile(y, p)["interpretation"]
