"""Exported calibrators beside what a user would otherwise serve."""

import sqlite3
from contextlib import closing

import numpy as np

import calibre

from .calls import forecasts
from .race import race

CALLS = 1000


def _gap(ours, theirs):
    return np.abs(np.asarray(ours) - np.asarray(theirs)).max()


def _session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(calibre.to_onnx(model).SerializeToString(), options)
    return lambda x: session.run(None, {"scores": x})[0]


def _one_row():
    from sklearn.isotonic import IsotonicRegression

    (p, y), row = forecasts(100_000), np.float32([0.3])
    ours = _session(calibre.IsotonicCalibrator().fit(p, y))
    theirs = IsotonicRegression(out_of_bounds="clip").fit(p, y).predict
    return race(
        "onnxruntime, isotonic, one row a call",
        CALLS,
        lambda: [ours(row) for _ in range(CALLS)],
        "scikit-learn",
        lambda: [theirs(row) for _ in range(CALLS)],
        5,
        _gap,
        1e-6,
    )


def _temperature(n, n_classes):
    import torch

    z = 3 * torch.randn(n, n_classes, generator=torch.Generator().manual_seed(0))
    labels = torch.multinomial(torch.softmax(z / 2, 1), 1)[:, 0]
    scaler = calibre.TemperatureScaler(input="logit").fit(z, labels)
    module, temperature = calibre.to_torch(scaler), scaler.temperature_
    return race(
        f"torch, temperature, {n_classes:,} classes",
        n,
        lambda: module(z),
        "softmax(z / T)",
        lambda: torch.softmax(z / temperature, -1),
        1 / 1.2,
        _gap,
        1e-6,
        rounds=50,
    )


def _knots(n):
    """Time each target on 64 times the knots, which is twice their logarithm."""
    import torch

    x = np.random.default_rng(0).random(n, np.float32)
    grids = np.linspace(0, 1, 4096), np.linspace(0, 1, 64)
    models = [calibre.IsotonicCalibrator().fit(grid, grid**2) for grid in grids]

    def in_torch(model):
        module = calibre.to_torch(model)
        return lambda: module(torch.from_numpy(x))

    def in_onnx(model):
        run = _session(model)
        return lambda: run(x)

    def in_sqlite(model):
        query = f"SELECT sum({calibre.to_sql(model, 'x', dialect='sqlite')}) FROM scores"
        return lambda: database.execute(query).fetchone()

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE scores (x REAL)")
        database.executemany("INSERT INTO scores VALUES (?)", x[:, None].tolist())
        for name, target in [("torch", in_torch), ("onnxruntime", in_onnx), ("SQLite", in_sqlite)]:
            many, few = map(target, models)
            yield race(f"{name}, 4,096 knots", n, many, "64 knots", few, rounds=3)


def exports(n=100_000):
    yield _one_row()
    yield _temperature(256, 1000)
    yield _temperature(256, 50_257)
    yield from _knots(n)
