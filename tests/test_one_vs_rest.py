"""One calibrator for each class."""

import numpy as np
from sklearn.isotonic import IsotonicRegression

import calibre
from calibre import OneVsRestCalibrator

from .oracles import classes, close, isotonic


def test_one_vs_rest_fits_each_column_and_rescales(on):
    p, y, _ = classes(150, 3)
    w = np.arange(150) % 3
    columns = np.column_stack([np.interp(p[:, k], *isotonic(p[:, k], y == k, w)) for k in range(3)])
    columns += columns.sum(axis=1, keepdims=True) == 0
    inner = [calibre.IsotonicCalibrator()]
    inner += [IsotonicRegression(out_of_bounds="clip")] * (on.name == "numpy")
    for calibrator in inner:
        model = OneVsRestCalibrator(calibrator)
        close(on.host(model.fit_transform(on(p), y, w)), columns / columns.sum(axis=1)[:, None])
        assert [type(fitted) for fitted in model.calibrators_] == [type(calibrator)] * 3
    close(model.transform([[0, 0, 0]]), [[1 / 3] * 3])
