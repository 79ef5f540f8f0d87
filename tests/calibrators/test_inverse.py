"""The least score that reaches a probability."""

import numpy as np
import pytest
from scipy.special import logit

import calibre

from ..oracles import X4, Y4, classes, overconfident

MONOTONE = [
    calibre.IsotonicCalibrator(),
    calibre.IsotonicCalibrator(out_of_bounds="raise"),
    calibre.CenteredIsotonicCalibrator(),
    calibre.SplineCalibrator(n_knots=5, alpha=0.01),
    calibre.PlattCalibrator(),
    calibre.PlattCalibrator(input="logit"),
    calibre.BetaCalibrator(),
    calibre.VennAbersCalibrator(),
    calibre.EnsembleCalibrator(),
]


@pytest.mark.parametrize("model", MONOTONE, ids=repr)
def test_no_lower_score_reaches_it(model):
    x, y = overconfident(300)
    model.fit(logit(x) if getattr(model, "input", "") == "logit" else x, y)
    targets = np.array([0.2, 0.5, 0.75])
    found = model.inverse_transform(targets)
    assert (model.transform(found) >= targets).all()
    assert (model.transform(np.nextafter(found, -np.inf)) < targets).all()


def test_plateaus_ends_and_devices(on):
    model = calibre.IsotonicCalibrator(y_max=0.9).fit(X4, Y4)
    found = on.host(model.inverse_transform(on([0.0, 0.5, 0.95])))
    np.testing.assert_allclose(found, [0, 0.2, np.inf])
    assert model.fit([-1, 1], [0, 1]).inverse_transform(0.0) == -np.inf


def test_a_fit_that_falls_or_takes_a_matrix_is_refused():
    with pytest.raises(ValueError, match="never falls"):
        calibre.NearlyIsotonicCalibrator(lam=0.0).fit(X4, Y4).inverse_transform(0.5)
    with pytest.raises(ValueError, match="one column"):
        calibre.TemperatureScaler().fit(*classes(50, 3)[:2]).inverse_transform(0.5)
