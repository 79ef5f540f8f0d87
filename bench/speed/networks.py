"""The meter beside torchmetrics, and fits from streams that are too large to keep.

Each case is measured in a process of its own. The meter's time is for one update and ``compute`` on
a float32 tensor, in turn with ``MulticlassCalibrationError``. The matrix has few enough rows for
the meter to keep and sort, which takes extra memory. A stream is fitted once, from a source that
costs little, and on its first rows it must give the in-memory answer.
"""

import importlib.util
import time

import numpy as np

import calibre
from calibre._bench.basics import timed

from .harness import apart, reported
from .worker import with_peak

ROUNDS = 5
VOCABULARY = 50_257
_POOL_ROWS, _BATCH_ROWS, _PART_ROWS = 1024, 256, 2048
_BATCH_SCORES = 1 << 20
_MOST_BYTES = 1e9


def _meter(shape):
    """Time an update and its result in turn with the peer's, and keep the best of each."""
    import torch
    from torchmetrics.classification import MulticlassCalibrationError

    torch.manual_seed(0)
    logits = 3.6 * torch.randn(shape)
    labels = (logits / 1.8 - torch.empty(shape).exponential_().log()).argmax(dim=1)

    def ours():
        meter = calibre.CalibrationMeter(input="logit", class_axis=1)
        meter.update(labels, logits)
        return meter.compute().expected_calibration_error

    def theirs():
        metric = MulticlassCalibrationError(shape[1], n_bins=15)
        metric.update(logits, labels)
        return float(metric.compute())

    difference = abs(ours() - theirs())
    peak, peer_peak = (with_peak(work)[1] for work in (ours, theirs))
    best = np.min([[timed(work)[0] for work in (ours, theirs)] for _ in range(ROUNDS)], axis=0)
    found = {"seconds": best[0], "peak": peak, "difference": difference}
    return found | {"peer": "torchmetrics", "peer_seconds": best[1], "peer_peak": peer_peak}


def _next_tokens(n):
    """Return a source of overconfident logits, which repeat, and labels, which do not."""
    rng = np.random.default_rng(0)
    pool = 2 * rng.standard_normal((_POOL_ROWS, VOCABULARY), np.float32)
    labels = np.empty(n, np.int64)
    for at, row in enumerate(pool):
        odds = np.cumsum(np.exp(row, dtype=np.float64))
        own = labels[at::_POOL_ROWS]
        own[:] = np.searchsorted(odds, odds[-1] * rng.random(own.size))
    pool *= 1.8

    def batches(n):
        for start in range(0, n, _BATCH_ROWS):
            y = labels[start : min(n, start + _BATCH_ROWS)]
            yield pool[start % _POOL_ROWS :][: y.size], y

    return batches


def _pixels():
    """Return a source of overconfident probabilities: a shuffled grid, shifted for each batch."""
    rng = np.random.default_rng(0)
    grid = rng.permutation(_BATCH_SCORES) / _BATCH_SCORES
    chance = grid**0.55 / (grid**0.55 + (1 - grid) ** 0.55)
    noise = rng.random(8 * _BATCH_SCORES)

    def batches(n):
        rng = np.random.default_rng(1)
        for start in range(0, n, _BATCH_SCORES):
            size, at = min(_BATCH_SCORES, n - start), rng.integers(7 * _BATCH_SCORES)
            yield grid[:size] + rng.random() / _BATCH_SCORES, noise[at : at + size] < chance[:size]

    return batches


def _streamed(model, batches, n):
    """Fit with no cache, so that every pass runs the source and all memory is beyond the cache."""
    runs = []

    def source():
        runs.append(n)
        return batches(n)

    start = time.process_time()
    seconds, peak, _ = with_peak(lambda: model.fit(*calibre.stream(source, cache_bytes=0)))
    found = {"seconds": seconds, "cpu_seconds": time.process_time() - start, "peak": peak}
    in_source = len(runs) * timed(lambda: sum(1 for _ in batches(n)))[0]
    return found | {"passes": len(runs), "source_seconds": in_source}


def _stream_beside_memory(model, answer, batches, n, n_part):
    """Check the stream's answer on its first rows, which also warms it up, and time it on all."""
    x, y = map(np.concatenate, zip(*batches(n_part), strict=True))
    expected = answer(model.fit(x, y))
    del x, y
    _streamed(model, batches, n_part)
    difference = float(np.max(np.abs(answer(model) - expected)))
    return {"difference": difference, **_streamed(model, batches, n)}


def _temperature(n):
    model, n_part = calibre.TemperatureScaler(input="logit"), min(n, _PART_ROWS)
    return _stream_beside_memory(model, lambda fit: fit.temperature_, _next_tokens(n), n, n_part)


def _isotonic(n):
    def answer(fit):
        return fit.transform(np.linspace(0, 1, 1001))

    return _stream_beside_memory(calibre.IsotonicCalibrator(), answer, _pixels(), n, min(n, 10**7))


def _meter_cases():
    if not importlib.util.find_spec("torchmetrics"):
        print("The meter is not timed, since torchmetrics is not installed.")
        return
    for shape, target in [((8, 19, 512, 512), 4), ((50_000, 1000), 3)]:
        n = int(np.prod(shape)) // shape[1]
        # torchmetrics adds in float32.
        limits = {"target": target, "most_bytes": 10e6, "tolerance": 1e-3}
        yield reported(f"Meter, {shape[1]:,} classes", n, **apart(_meter, shape), **limits)


def _stream_case(title, work, n, tolerance, most_passes=np.inf, **more):
    found = apart(work, n)
    missed = [f"{most_passes} passes"] * (found["passes"] > most_passes)
    limits = {"most_bytes": _MOST_BYTES, "tolerance": tolerance}
    return reported(title, n, missed, note=f"{found['passes']} passes", **found, **limits, **more)


def networks(n_logits=2 * 10**9, n_rows=10**8):
    yield from _meter_cases()
    title = f"Streamed temperature, {VOCABULARY:,} classes"
    yield _stream_case(title, _temperature, -(-n_logits // VOCABULARY), 1e-6, most_passes=3)
    yield _stream_case("Streamed isotonic", _isotonic, n_rows, 1e-12)


def long_stream(n=10**9):
    tenth = {"peer": "a tenth", "peer_seconds": apart(_isotonic, n // 10)["seconds"]}
    return _stream_case("Streamed isotonic", _isotonic, n, 1e-12, target=1 / 12, **tenth)
