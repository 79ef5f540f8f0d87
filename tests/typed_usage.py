"""Calls as a user writes them. mypy checks this file, and ``test_annotations.py`` runs it.

An ignored error must occur, since mypy's strict mode refuses an unused ``type: ignore``.
"""

from contextlib import suppress
from typing import assert_type

import numpy as np

import calibre
from calibre._types import Array


def use() -> None:
    y, p = [0, 1, 0, 1], np.array([0.1, 0.2, 0.3, 0.4])

    assert_type(calibre.brier_score(y, p, sample_weight=calibre.frequency_weights(y)), float)
    assert_type(calibre.sweep_calibration_error(y, p), float)
    assert_type(calibre.sweep_calibration_error(y, p, return_n_bins=True), tuple[float, int])
    assert_type(calibre.smooth_calibration_error(y, p, return_bandwidth=True)[1], float)
    details = calibre.root_mean_squared_calibration_error(y, p, return_details=True)
    assert_type(details["bin_counts"], Array)
    assert_type(calibre.score_decomposition(y, p)["miscalibration"], float)
    assert_type(calibre.run_plateau_diagnostics(p, y)["warnings"], list[str])

    model = calibre.VennAbersCalibrator().fit(p, y)
    assert_type(model.transform(0.3), float)
    assert_type(model.predict_interval(p), tuple[Array, Array])
    assert_type(calibre.corp_reliability(y, model.transform(p))(0.3), float)
    calibre.to_device(model.transform(p), "cpu").mean()

    with suppress(ValueError):
        calibre.calibration_curve(y, p, strategy="equal")  # type: ignore[arg-type]
    with suppress(ValueError):
        calibre.brier_score(y, None)  # type: ignore[arg-type]
    with suppress(KeyError):
        calibre.score_decomposition(y, p)["reliability"]  # type: ignore[typeddict-item]
