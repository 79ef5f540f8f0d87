"""Fitted calibrators with the options that bear on an export, and scores to try them on."""

import functools

import numpy as np
import pytest
from scipy.special import logit

import calibre
from calibre import OneVsRestCalibrator, PlattCalibrator

from .oracles import classes, overconfident
from .registered import Uncalibrated

ONE_COLUMN = {
    "isotonic": calibre.IsotonicCalibrator(),
    "bounded": calibre.IsotonicCalibrator(out_of_bounds="nan"),
    "centered": calibre.CenteredIsotonicCalibrator(),
    "nearly isotonic": calibre.NearlyIsotonicCalibrator(lam=0.3),
    "relaxed": calibre.RelaxedPAVACalibrator(1e-3),
    "spline": calibre.SplineCalibrator(n_knots=4, alpha=0.01),
    "platt": PlattCalibrator(),
    "smoothed platt": PlattCalibrator(smoothing=0.01),
    "platt, logits": PlattCalibrator(input="logit"),
    "smoothed platt, logits": PlattCalibrator(input="logit", smoothing=0.01),
    "beta": calibre.BetaCalibrator(),
    "venn-abers": calibre.VennAbersCalibrator(),
    "ensemble": calibre.EnsembleCalibrator(),
    "uncalibrated": Uncalibrated(),
    "segmented": calibre.SegmentedCalibrator(calibre.IsotonicCalibrator()),
    "segmented platt": calibre.SegmentedCalibrator(PlattCalibrator()),
    "segmented spline": calibre.SegmentedCalibrator(calibre.SplineCalibrator(n_knots=4, alpha=1)),
    "segmented ensemble": calibre.SegmentedCalibrator(calibre.EnsembleCalibrator()),
    "segmented, bounded": calibre.SegmentedCalibrator(
        calibre.IsotonicCalibrator(out_of_bounds="nan")
    ),
    "falling": calibre.CenteredIsotonicCalibrator(increasing=False),
    "falling steps": calibre.VennAbersCalibrator(increasing=False),
    "ensemble, logits": calibre.EnsembleCalibrator(input="logit"),
    "ensemble, logs": calibre.EnsembleCalibrator(input="log_probability"),
    "centered, logs": calibre.CenteredIsotonicCalibrator(input="log_probability"),
    "bounded, logs": calibre.IsotonicCalibrator(input="log_probability", out_of_bounds="nan"),
    "beta, logs": calibre.BetaCalibrator(input="log_probability", smoothing=0),
    "segmented, floored inside": calibre.SegmentedCalibrator(PlattCalibrator(y_min=0.3), y_min=0),
    "segmented and shifted": calibre.PriorShift(
        calibrator=calibre.SegmentedCalibrator(calibre.IsotonicCalibrator()),
        target_mean=0.3,
        y_min=0.1,
    ),
    "floored and capped, shifted": calibre.PriorShift(
        0.5, 0.4, calibrator=calibre.EnsembleCalibrator(y_min=0.3, y_max=0.6)
    ),
    "shifted": calibre.PriorShift(0.5, 0.01, calibrator=calibre.IsotonicCalibrator()),
}
MATRIX = {
    "temperature": calibre.TemperatureScaler(),
    "temperature, logits": calibre.TemperatureScaler(input="logit"),
    "smoothed temperature, logits": calibre.TemperatureScaler(input="logit", smoothing=0.01),
    "vector": calibre.VectorScaler(),
    "matrix": calibre.MatrixScaler(smoothing=0.01),
    "matrix, logits": calibre.MatrixScaler(input="logit"),
    "linear vector, logits": calibre.VectorScaler(input="logit", linear=True),
    "linear matrix, logits": calibre.MatrixScaler(input="logit", linear=True),
    "smoothed vector, logits": calibre.VectorScaler(input="logit", smoothing=0.01),
    "isotonic by class": OneVsRestCalibrator(calibre.IsotonicCalibrator()),
    "platt by class, logits": OneVsRestCalibrator(PlattCalibrator(input="logit")),
    "steps by class, logits": OneVsRestCalibrator(calibre.VennAbersCalibrator(), input="logit"),
    "ensembles by class": OneVsRestCalibrator(calibre.EnsembleCalibrator()),
    "matrix ensemble": calibre.EnsembleCalibrator(),
    "matrix ensemble of two": calibre.EnsembleCalibrator(
        [calibre.MatrixScaler(smoothing=0.03), OneVsRestCalibrator(calibre.IsotonicCalibrator())]
    ),
    "matrix ensemble, logits": calibre.EnsembleCalibrator(input="logit"),
    "ensembles by class, logits": OneVsRestCalibrator(calibre.EnsembleCalibrator(), input="logit"),
    "ramps by class, logits": OneVsRestCalibrator(calibre.IsotonicCalibrator(), input="logit"),
    "bounded by class, logits": OneVsRestCalibrator(
        calibre.IsotonicCalibrator(out_of_bounds="nan"), input="logit"
    ),
    "temperature, logs": calibre.TemperatureScaler(input="log_probability", smoothing=0),
    "matrix ensemble, logs": calibre.EnsembleCalibrator(input="log_probability"),
    "uncalibrated matrix, logits": Uncalibrated(input="logit", matrix=True),
    "multi-label": calibre.MultiLabelCalibrator(calibre.CenteredIsotonicCalibrator()),
}
SEGMENTS = np.array(["it's", 'a"b\\', "x; DROP TABLE t --", "unseen"])


def segments_for(n, count=4):
    return SEGMENTS[np.arange(n) % count]


@functools.cache
def fitted(name):
    """Return the calibrator, and scores that float32 can hold: its own, others, and the ends."""
    if name in MATRIX:
        (p, y, logits), (more, _, more_logits) = classes(200, 3), classes(50, 3, seed=1)
        x, extra = p, [*more, [0, 1, 0], [0.5, 0.5, 0]]
        if "logits" in name:
            x, extra = logits, [*more_logits, [0, 90, -90], [1, 1, -np.inf], [0, 0, 0]]
        if "linear" in name:  # which takes no masked class
            extra = np.maximum(extra, -90)
        if "logs" in name:
            x, extra = np.log(p), [*np.log(more), [0, -200, -np.inf], [-1e-9, -30, -120]]
        y = np.random.default_rng(0).random(p.shape) < p * [1, 0.5, 0.9] if "label" in name else y
        x = x.astype(np.float32).astype(float)
        return MATRIX[name].fit(x, y), np.float32([*x, *extra]).astype(float)
    (x, y), extra = overconfident(300), [*overconfident(50, seed=1)[0], 0, 1, 1e-30]
    x, extra = (logit(x), [-1e4, -30, 0, 30, 1e4]) if "logits" in name else (x, extra)
    if "logs" in name:
        x, extra = np.log(x), [*np.log(extra[:50]), 0, -1e-9, -200, -1e4, -np.inf]
    y = 1 - y if "falling" in name else y
    x, options = x.astype(np.float32).astype(float), {}
    if "segmented" in name:
        y[::3], options = y[::3] | y[1::3], {"segments": {"the segment": segments_for(300, 3)}}
    return ONE_COLUMN[name].fit(x, y, **options), np.float32([*x, *extra]).astype(float)


def expected(model, x):
    """Return the library's values, and the segments' positions if it takes them."""
    if not hasattr(model, "segments_"):
        return model.transform(x), ()
    labels, known = segments_for(len(x)), model.segments_[0]
    positions = [known.index(label) if label in known else -1 for label in labels]
    return model.transform(x, segments=labels), (np.array(positions),)


def run_onnx(model, *inputs):
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))[0]
