"""What every calibrator has in common."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import calibre
from calibre import OneVsRestCalibrator, RelaxedPAVACalibrator, VennAbersCalibrator

from ..oracles import classes, close, sample

MODELS = {
    "relaxed": RelaxedPAVACalibrator(1e-4),
    "spline": calibre.SplineCalibrator(n_knots=5, alpha=1e-3),
    "platt": calibre.PlattCalibrator(),
    "beta": calibre.BetaCalibrator(),
    "venn-abers": VennAbersCalibrator(),
    "temperature": calibre.TemperatureScaler(),
    "one-vs-rest": OneVsRestCalibrator(calibre.IsotonicCalibrator()),
}


def rows_for(model):
    p, y, _ = classes(120, 3) if model.calibrator_tags().matrix else sample("ties", 120)
    return p, y, np.arange(120) % 4


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_out_of_fold_values_match_a_plain_loop(on, model):
    x, y, w = rows_for(model)
    fold, expected = np.arange(120) % 3, np.empty(x.shape)
    for held in (fold == 0, fold == 1, fold == 2):
        expected[held] = clone(model).fit(x[~held], y[~held], w[~held]).transform(x[held])
    close(
        on.host(calibre.cross_val_calibrate(model, on(x), y, sample_weight=w, cv=fold)),
        expected,
        1e-7,
    )


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_weights_act_as_repeats_and_the_fit_pickles(on, model):
    x, y, w = rows_for(model)
    weighted = pickle.loads(pickle.dumps(clone(model).fit(on(x), y, w)))
    close(
        weighted.transform(x), clone(model).fit(x.repeat(w, axis=0), y.repeat(w)).transform(x), 1e-7
    )
    scaled = [
        clone(model).fit(on(x), y, (w + 0.5) * scale).transform(x) for scale in (1e-300, 1e300)
    ]
    close(*scaled, 1e-7)
    assert weighted.score(x, y) == pytest.approx(-calibre.brier_score(y, weighted.predict(x)))


def test_select_by_cv_takes_matrices(on):
    p, y, _ = classes(300, 3)
    with pytest.warns(UserWarning, match="bound"):
        grid = {"max_log_temperature": [0.01, 3]}
        best = calibre.select_by_cv(calibre.TemperatureScaler, grid, on(p), y, max_cv_samples=200)
    assert best == {"max_log_temperature": 3}
