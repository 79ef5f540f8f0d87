"""Exported calibrators beside what a user would otherwise serve.

ONNX and DuckDB run on one thread, and SQLite's statement is prepared once. SQL is for fits to
3 million rows, and a column named ``score``. Exact SQL takes the most bytes a knot for isotonic
regression, since each of its short ramps needs six numbers in full.
"""

import sqlite3
from contextlib import closing
from functools import partial

import numpy as np

import calibre
from calibre._bench.basics import forecasts

from .harness import reported
from .race import race

CALLS = 1000
DIALECTS = ("ansi", "duckdb", "mysql")


def _gap(ours, theirs):
    return np.abs(np.asarray(ours) - np.asarray(theirs)).max()


def _session(model, **how):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = calibre.to_onnx(model, **how)
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda x: session.run(None, {"scores": x})[0]


def _one_row():
    from sklearn.isotonic import IsotonicRegression

    (p, y), row = forecasts(100_000), np.float32([0.3])
    ours = _session(calibre.IsotonicCalibrator().fit(p, y))
    theirs = IsotonicRegression(out_of_bounds="clip").fit(p, y).predict
    return race(
        "ONNX, isotonic, row by row",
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
        "`softmax`",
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
        for name, target in [("torch", in_torch), ("ONNX", in_onnx), ("SQLite", in_sqlite)]:
            many, few = map(target, models)
            yield race(f"{name}, 4,096 knots", n, many, "64 knots", few, rounds=3)


def _in_duckdb(n):
    """Time thinned SQL for fits to 3 million rows beside Platt's, and note its size."""
    import duckdb
    import pyarrow

    p, y = forecasts(3_000_000)
    shops = np.arange(p.size) % 20
    bent = np.random.default_rng(0).random(p.size) < p + np.sin(6 * np.pi * p) / 20
    fewer = y * ((shops > 0) | (np.arange(p.size) % 400 > 0))
    models = {
        "ensemble": calibre.EnsembleCalibrator().fit(p, y),
        "stepped ensemble": calibre.EnsembleCalibrator().fit(p, bent),
        "spline": calibre.SplineCalibrator().fit(p, y),
        "20 segments": calibre.SegmentedCalibrator().fit(p, fewer, segments={"shop": shops}),
    }
    with duckdb.connect(config={"threads": 1}) as database:
        database.from_arrow(pyarrow.table({"score": p[:n], "shop": shops[:n]})).create("t")

        def query(model):
            text = calibre.to_sql(model, "score", dialect="duckdb", tolerance=1e-4)
            return lambda: database.execute(f"SELECT sum({text}) FROM t").fetchone()

        platt = query(calibre.PlattCalibrator().fit(p, y))
        for name, model in models.items():
            sizes = _sizes(model, 1000, tolerance=1e-4)
            yield race(f"DuckDB, {name}", n, query(model), "Platt", platt, 0.1, note=f"{sizes} kB")


def _sizes(model, unit, **options):
    texts = (calibre.to_sql(model, "score", dialect=dialect, **options) for dialect in DIALECTS)
    return "/".join(f"{len(text) / unit:.0f}" for text in texts)


def _bytes_a_knot():
    p, y = forecasts(3_000_000)
    for kind in ("Spline", "VennAbers", "Isotonic"):
        model = getattr(calibre, f"{kind}Calibrator")().fit(p, y)
        sizes = _sizes(model, model.calibration_curve_.x.size)
        yield reported(f"Exact SQL, `{kind}Calibrator`", note=f"{sizes} bytes/knot")


def _in_float32(n):
    p, y = forecasts(n)
    rng = np.random.default_rng(0)
    z = rng.normal(0, 2, (n // 10, 10))
    classes = np.argmax(z + rng.gumbel(size=z.shape), axis=1)
    for name, input, x, labels in [
        ("ensemble", "probability", np.float32(p), y),
        ("10 logits", "logit", np.float32(2 * z), classes),
    ]:
        model = calibre.EnsembleCalibrator(input=input).fit(x, labels)
        narrow = partial(_session(model, precision="float32"), x)
        wide = partial(_session(model), x)
        title = f"ONNX, float32, {name}"
        yield race(title, len(x), narrow, "float64", wide, difference=_gap, tolerance=1e-5)


def exports(n=100_000):
    yield _one_row()
    yield _temperature(256, 1000)
    yield _temperature(256, 50_257)
    yield from _knots(n)
    yield from _in_float32(n)
    yield from _in_duckdb(10 * n)
    yield from _bytes_a_knot()
