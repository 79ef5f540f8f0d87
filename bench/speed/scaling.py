"""The scalers and the ensemble beside probmetrics, if it and ``ml_insights`` are installed.

Each fit is timed in a process of its own.
"""

import functools
import importlib.util

import numpy as np

from calibre._bench.basics import best_time, forecasts

from .harness import apart, reported
from .worker import with_peak

_HELD_ROWS = 2000
_SLACK = 1.01
"""Our held-out log loss may be this many times the peer's. More is a wrong answer."""

# Our class, probmetrics', rows, classes, the least speed-up, and the most bytes beyond the input.
CASES = [
    ("VectorScaler", "SVSCalibrator", 50_000, 1000, 8, None),
    ("MatrixScaler", "SMSCalibrator", 5000, 100, 1.5, None),
    ("EnsembleCalibrator", "MLISplineCalibrator", 3000, 2, 3, None),
    ("EnsembleCalibrator", "SVSCalibrator", 50_000, 1000, 1, 500e6),
    ("EnsembleCalibrator", None, 30, 2, None, None),
    ("EnsembleCalibrator", None, 500, 32, None, None),
    ("EnsembleCalibrator", None, 10_000, 32, None, None),
    ("EnsembleCalibrator", None, 1000, 50_000, None, None),
]


def predictions(n, k):
    """Return probabilities that are overconfident, and for a matrix biased by class; and labels."""
    if k == 2:
        return forecasts(n)
    rng = np.random.default_rng(0)
    p, y, bias = np.empty((n, k), np.float32), np.empty(n, np.int64), rng.normal(0, 0.3, k)
    for rows in np.array_split(np.arange(n), 1 + n * k // 10**6):
        z = rng.normal(0, 2, (rows.size, k))
        y[rows] = np.argmax(z + rng.gumbel(size=z.shape), axis=1)
        odds = np.exp(1.8 * z + bias)
        p[rows] = odds / odds.sum(axis=1, keepdims=True)
    return p, y


def _measure(library, name, n, k):
    import calibre

    p, y = predictions(n + min(n, _HELD_ROWS), k)
    if library == "calibre":
        model = getattr(calibre, name)()
        predict = model.transform
    else:
        import probmetrics.calibrators

        model = getattr(probmetrics.calibrators, name)()
        predict, p = model.predict_proba, np.column_stack([1 - p, p]) if k == 2 else p
    warm = min(n, max(1000 if k < 2000 else 20, (1 << 18) // k))  # enough to load compiled code
    model.fit(p[:warm], y[:warm])
    fit = functools.partial(model.fit, p[:n], y[:n])
    seconds, peak, _ = with_peak(fit)
    loss = calibre.log_loss(y[n:], predict(p[n:]))
    return {"seconds": best_time(fit, seconds), "peak": peak, "loss": loss}


def scaling():
    has_peer = all(map(importlib.util.find_spec, ["probmetrics", "ml_insights"]))
    for name, peer, n, k, target, most_bytes in CASES:
        found = apart(_measure, "calibre", name, n, k)
        if peer and has_peer:
            theirs = apart(_measure, "probmetrics", peer, n, k)
            wrong = not found["loss"] <= _SLACK * theirs["loss"]
            found = found | {"peer": peer, "peer_seconds": theirs["seconds"], "wrong": wrong}
        title = f"`{name}`, {k:,} classes"
        yield reported(title, n, target=target, most_bytes=most_bytes, **found)
