"""``y_min`` and ``y_max`` hold on every calibrator of one column, by every road."""

import io
import json
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone

import calibre
from calibre import IsotonicCalibrator, PlattCalibrator, PriorShift, SegmentedCalibrator

from ..exported import run_onnx
from ..oracles import close, overconfident
from ..persistence.editing import without_checksum
from ..registered import CASES
from .test_every_calibrator import graph_inputs

COLUMNS = [case for case in CASES if not case.matrix]
each_case = pytest.mark.parametrize("case", COLUMNS, ids=str)
LOW, HIGH = 0.35, 0.55
"""In float32 the floor rounds down and the cap rounds up."""
BOUNDS = {"y_min": LOW, "y_max": HIGH, "new_prior": 0.1}
X, Y = overconfident(600)
SEGMENTS = np.arange(600) % 2
equal = np.testing.assert_array_equal


def bounded(case):
    return case.rows().fit(case.fixed(**BOUNDS))


def assert_bounded(values, expected, tolerance):
    values = np.asarray(values, np.float64).ravel()
    assert LOW <= values.min() <= values.max() <= HIGH
    close(values, expected, tolerance)


@each_case
def test_they_clip_the_results(on, case):
    rows, model = case.rows(), case.fixed(**BOUNDS)
    free = rows.transform(rows.fit(case.fixed(new_prior=0.1)))
    assert free.min() < LOW < HIGH < free.max()
    assert_bounded(model.fit_transform(rows.x, rows.y, **rows.extra), free.clip(LOW, HIGH), 1e-12)
    assert_bounded(on.host(rows.transform(model, on)), free.clip(LOW, HIGH), 1e-7)


@each_case
def test_they_hold_out_of_fold(case):
    rows = case.rows()
    free, found = (
        calibre.cross_val_calibrate(model, rows.x, rows.y, **rows.extra)
        for model in (case.fixed(new_prior=0.1), case.fixed(**BOUNDS))
    )
    # Isotonic regression clips its knots, which changes the lines between them.
    assert_bounded(found, free.clip(LOW, HIGH), 0.2 if case.kind is IsotonicCalibrator else 1e-12)


@each_case
def test_they_are_cloned_pickled_and_saved(case):
    rows, model = case.rows(), bounded(case)
    calibre.save(model, file := io.StringIO())
    loaded = calibre.load(io.StringIO(file.getvalue()))
    for copy in (rows.fit(clone(model)), pickle.loads(pickle.dumps(model)), loaded):
        assert (copy.y_min, copy.y_max) == (LOW, HIGH)
        equal(rows.transform(copy), rows.transform(model))


@pytest.mark.parametrize("case", [c for c in COLUMNS if "lam" not in c.parameters], ids=str)
def test_cut_offs_pick_the_rows_that_reach_a_probability(case):
    rows, model = case.rows(seed=1), bounded(case)
    for p in (0.1, LOW, 0.45, HIGH, 0.9):
        cut_offs = model.inverse_transform(np.full(len(rows.x), p), **rows.extra)
        equal(rows.x >= cut_offs, rows.transform(model) >= p)


@pytest.mark.parametrize("kind", [PlattCalibrator, IsotonicCalibrator])
def test_no_type_of_result_rounds_past_them(on, kind):
    model = kind(y_min=LOW, y_max=HIGH).fit(X, Y)
    assert_bounded(
        on.host(model.transform(on(X), dtype="float32"), np.float32), model.transform(X), 1e-7
    )
    assert_bounded(model.transform(X, dtype=np.float16), model.transform(X), 1e-3)
    tiny = kind(y_min=1e-9).fit(X, Y).transform([0.0], dtype=np.float16)
    assert float(tiny[0]) >= 1e-9


@each_case
@pytest.mark.parametrize("options", [{}, {"tolerance": 0.01}, {"dialect": "sqlite"}], ids=str)
def test_sql_keeps_them(case, options):
    rows, model = case.rows(seed=1), bounded(case)
    text = calibre.to_sql(model, "p", segments="s" if rows.extra else None, **options)
    segments = rows.segments.tolist() if rows.extra else [None] * len(rows.x)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (p REAL, s TEXT)")
        database.executemany("INSERT INTO t VALUES (?, ?)", zip(rows.x, segments, strict=True))
        database.execute("INSERT INTO t VALUES (NULL, 'app')")
        *found, null = database.execute(f"SELECT {text} FROM t ORDER BY rowid").fetchall()
    assert null == (None,)
    assert_bounded(found, rows.transform(model), options.get("tolerance", 1e-9))


@each_case
@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_graphs_keep_them_in_every_type(case, precision):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    rows, model = case.rows(seed=1), bounded(case)
    module = calibre.to_torch(model, precision=precision)
    x, *segments = map(torch.from_numpy, graph_inputs(model, rows))
    for dtype in (torch.float64, torch.bfloat16, torch.float16, torch.float32):
        scores = x.float().to(dtype)
        expected = model.transform(scores.double().numpy(), **rows.extra)
        tolerance = max(1e-5, torch.finfo(dtype).eps)
        assert_bounded(module(scores, *segments).double(), expected, tolerance)
    graph = calibre.to_onnx(model, precision=precision)
    assert_bounded(run_onnx(graph, scores.numpy(), *map(np.asarray, segments)), expected, 1e-5)
    logits = calibre.to_torch(model, precision=precision, output="logit")(scores, *segments)
    close(expit(logits.double().numpy()), expected, 1e-5)


@pytest.mark.slow
def test_a_checkpoint_carries_them_and_a_layer_cannot():
    torch = pytest.importorskip("torch")
    saved, other = (calibre.to_torch(IsotonicCalibrator(y_min=v).fit(X, Y)) for v in (LOW, 0.1))
    other.load_state_dict(saved.state_dict())
    assert other(torch.zeros(1, dtype=torch.float64)).item() == LOW
    # As a release wrote it, with the bounds in the curve alone.
    other.load_state_dict({k: v for k, v in saved.state_dict().items() if k != "bounds"})
    with pytest.raises(ValueError, match="y_min or y_max"):
        calibre.fold_into(
            torch.nn.Linear(2, 1), PlattCalibrator(input="logit", y_min=LOW).fit(X, Y)
        )


@pytest.mark.parametrize("inner", [PlattCalibrator, IsotonicCalibrator])
def test_a_wrapper_keeps_those_of_its_calibrator(inner):
    segmented = SegmentedCalibrator(inner(y_min=LOW)).fit(X, Y * SEGMENTS, segments=SEGMENTS)
    assert segmented.transform(X, segments=SEGMENTS).min() == LOW
    shift = PriorShift(0.5, 0.01, calibrator=segmented).fit()
    assert shift.transform(X, segments=SEGMENTS).min() == LOW
    assert shift.set_params(y_min=0).transform(X, segments=SEGMENTS).min() < 0.01


def test_a_released_shift_still_moves_an_isotonic_floor():
    model = PriorShift(0.5, 0.01, calibrator=IsotonicCalibrator(y_min=LOW).fit(X, Y), y_min=0).fit()
    calibre.save(model, file := io.StringIO())
    document = without_checksum(file.getvalue())
    for name in ("y_min", "y_max", "target_mean"):
        del document["calibrator"]["parameters"][name]
    equal(calibre.load(io.StringIO(json.dumps(document))).transform(X), model.transform(X))


def test_real_targets_take_any_bounds():
    model = calibre.CenteredIsotonicCalibrator(clip_output=False, y_min=-1, y_max=3)
    calibre.save(model.fit([0, 1, 2], [-5, 2, 9]), file := io.StringIO())
    equal(calibre.load(io.StringIO(file.getvalue())).transform([0, 1, 2]), [-1, 2, 3])


def test_the_interval_of_venn_abers_is_bounded_too():
    lower, upper = calibre.VennAbersCalibrator(y_min=LOW, y_max=HIGH).fit(X, Y).predict_interval(X)
    assert (lower.min(), upper.max()) == (LOW, HIGH)


def test_a_subclass_needs_to_know_nothing_of_them():
    class Own(PlattCalibrator):
        def __init__(self):
            self.input, self.smoothing, self.increasing = "probability", 0.0, None

    class Overriding(PlattCalibrator):
        def transform(self, X):
            return super().transform(X)

    close(Own().fit_transform(X, Y), PlattCalibrator(smoothing=0).fit_transform(X, Y))
    assert calibre.cross_val_calibrate(Overriding(y_min=LOW), X, Y).min() == LOW


@each_case
@pytest.mark.parametrize(
    "bounds", [{"y_min": 0.6, "y_max": 0.4}, {"y_min": np.nan}, {"y_max": "1"}]
)
def test_bad_bounds_are_refused(case, bounds):
    with pytest.raises(ValueError, match=r"y_m\w+ must"):
        case.rows().fit(case.fixed(**bounds))


def test_a_percentage_and_a_matrix_are_refused():
    with pytest.raises(ValueError, match="at most 1, found 3"):
        PlattCalibrator(y_min=3).fit(X, Y)
    with pytest.raises(ValueError, match="need one column"):
        calibre.EnsembleCalibrator(y_min=0.1).fit(np.column_stack([1 - X, X]), Y)
    with pytest.raises(ValueError, match="need one column"):
        PriorShift([0.5, 0.5], [0.9, 0.1], y_min=0.1).fit()


@pytest.mark.parametrize("power", [1, 4], ids=["the scores win", "a winner that gives 1"])
def test_a_comparison_keeps_the_floor_of_its_candidates(power):
    rng = np.random.default_rng(0)
    p = rng.random(3000)
    y = rng.random(3000) < p**power
    floored = {"floored": calibre.IsotonicCalibrator(y_min=0.01)}
    best = calibre.compare_calibrators(p, y, calibrators=floored).best_calibrator
    assert not isinstance(best, calibre.IsotonicCalibrator)
    assert best.transform(1e-9) == 0.01
