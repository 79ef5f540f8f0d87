"""Many folds, taken a few at a time, and calibrators that take no weights."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import calibre
from calibre._crossfit import out_of_fold

from ..oracles import close, overconfident


@pytest.mark.parametrize(
    "model",
    [calibre.IsotonicCalibrator(), calibre.PlattCalibrator(), calibre.VennAbersCalibrator()],
    ids=lambda model: type(model).__name__,
)
def test_only_a_few_models_are_kept_at_a_time(on, model, monkeypatch):
    sizes, fit = [], out_of_fold.fit_models
    monkeypatch.setattr(out_of_fold, "fit_models", lambda *a: sizes.append(len(a[1])) or fit(*a))
    x, _ = overconfident(90)
    y, expected = x**1.5, np.empty(90)
    for train, held in KFold(13).split(x):
        expected[held] = clone(model).fit(x[train], y[train]).transform(x[held])
    close(on.host(calibre.cross_val_calibrate(model, on(x), y, cv=KFold(13))), expected)
    assert sizes == [4, 4, 4, 1]


class Unweighted:
    def __init__(self, increasing=True):
        self.inner = IsotonicRegression(increasing=increasing, out_of_bounds="clip")

    def fit(self, X, y):
        self.inner.fit(X, y)

    def transform(self, X):
        return self.inner.transform(X)


@pytest.mark.parametrize(
    "factory",
    [
        Unweighted,
        lambda increasing: make_pipeline(calibre.IsotonicCalibrator(increasing=increasing)),
    ],
)
def test_a_subsample_gives_no_weights_to_a_calibrator_that_takes_none(factory):
    x, y = overconfident(20_001)
    assert calibre.select_by_cv(factory, {"increasing": [False, True]}, x, y)["increasing"]


def test_weights_reach_a_pipelines_last_step_or_are_refused():
    x, y = overconfident(100)
    options, model = {"sample_weight": x + 0.1, "cv": 2}, calibre.IsotonicCalibrator()
    found = calibre.cross_val_calibrate(make_pipeline(model), x, y, **options)
    close(found, calibre.cross_val_calibrate(model, x, y, **options))
    with pytest.raises(ValueError, match="takes no weights"):
        calibre.cross_val_calibrate(Unweighted(), x, y, **options)
