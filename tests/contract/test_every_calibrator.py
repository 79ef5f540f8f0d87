"""The rules that every calibrator of the registry meets."""

import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import calibre

from ..exported import run_onnx
from ..marks import each_kernel
from ..oracles import close
from ..registered import CASES, fitted

pytestmark = pytest.mark.parametrize("case", CASES, ids=str)

FOLDS = np.arange(120) % 3
COUNTS = np.arange(120) % 4
equal = np.testing.assert_array_equal


def smoothing(on):
    """The search over a dozen smoothings is the same code everywhere, so NumPy alone runs it."""
    return {} if on.name == "numpy" else {"smoothing": 0.01}


def test_a_clone_has_the_parameters_and_nothing_learned(case):
    copy = clone(fitted(case))
    assert repr(copy) == repr(fitted(case))
    assert vars(copy).keys() == case.parameters.keys()
    assert repr(case.default().set_params(**copy.get_params())) == repr(copy)
    with pytest.raises(NotFittedError):
        case.rows().transform(copy)


def test_a_notebook_can_show_it(case):
    for model in (case.default(), fitted(case)):
        assert "fit" in dir(model)  # which reads every property
        assert case.kind.__name__ in model._repr_html_()


def test_a_fit_changes_neither_the_rows_nor_the_parameters(case):
    rows = case.rows()
    weights = COUNTS + 0.5
    model = case.fixed()
    assert rows.fit(model, weights) is model
    rows.transform(model)
    np.testing.assert_equal(rows, case.rows())
    equal(weights, COUNTS + 0.5)
    assert repr(model) == repr(case.fixed())


def test_a_second_fit_forgets_the_first(case):
    rows = case.rows()
    again = rows.fit(case.rows(seed=1).fit(case.fixed()))
    equal(rows.transform(again), rows.transform(rows.fit(case.fixed())))


def test_the_methods_agree(case):
    rows = case.rows()
    model = case.fixed()
    values = model.fit_transform(rows.x, rows.y, **rows.extra)
    assert values.shape == rows.x.shape
    assert 0 <= values.min() <= values.max() <= 1
    equal(rows.transform(model), values)
    equal(model.predict(rows.x, **rows.extra), values)
    close(rows.take(slice(5)).transform(model), values[:5], 1e-14)
    score = model.score(rows.x, rows.y, **rows.extra)
    assert score == pytest.approx(-calibre.brier_score(rows.y, values))


def test_a_pickle_is_exact(case):
    queries = case.rows(500, seed=1)
    copy = pickle.loads(pickle.dumps(fitted(case)))
    equal(queries.transform(copy), queries.transform(fitted(case)))


def assert_saved_exactly(model, queries, folder):
    calibre.save(model, folder / "first.json")
    loaded = calibre.load(folder / "first.json")
    equal(queries.transform(loaded), queries.transform(model))
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_diagnostics() == model.get_diagnostics()
    calibre.save(loaded, folder / "second.json")
    assert (folder / "first.json").read_text() == (folder / "second.json").read_text()


def test_a_saved_file_is_exact(case, tmp_path):
    assert_saved_exactly(fitted(case), case.rows(500, seed=1), tmp_path)


def test_a_fit_on_any_device_is_kept_on_the_host(on, case, tmp_path):
    rows = case.rows()
    model = rows.fit(case.fixed(enable_diagnostics=True, **smoothing(on)), on=on)
    expected = rows.transform(rows.fit(clone(model)))
    close(on.host(rows.transform(model, on)), expected, 1e-7)
    close(rows.transform(pickle.loads(pickle.dumps(model))), expected, 1e-7)
    assert_saved_exactly(model, case.rows(500, seed=1), tmp_path)


def graph_inputs(model, rows):
    """Return the scores, with the segments as the positions that a graph takes."""
    if rows.segments is None:
        return [rows.x]
    return [rows.x, np.array([model.segments_[0].index(label) for label in rows.segments])]


@pytest.mark.slow
def test_it_exports_to_torch(case):
    torch = pytest.importorskip("torch")
    rows = case.rows(seed=1)
    inputs = map(torch.from_numpy, graph_inputs(fitted(case), rows))
    close(calibre.to_torch(fitted(case))(*inputs), rows.transform(fitted(case)))


@pytest.mark.slow
def test_it_exports_to_onnx(case):
    pytest.importorskip("onnx")
    rows = case.rows(seed=1)
    graph = calibre.to_onnx(fitted(case), dtype="float64")
    close(run_onnx(graph, *graph_inputs(fitted(case), rows)), rows.transform(fitted(case)))


def test_it_exports_to_sql_unless_it_takes_a_matrix(case):
    if case.matrix:
        with pytest.raises(ValueError, match="one column"):
            calibre.to_sql(fitted(case), "p")
        return
    rows = case.rows(seed=1)
    names = {"segments": "s"} if rows.extra else {}
    expression = calibre.to_sql(fitted(case), "p", dialect="sqlite", **names)
    segments = rows.segments.tolist() if rows.extra else [None] * len(rows.x)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (p REAL, s TEXT)")
        database.executemany("INSERT INTO t VALUES (?, ?)", zip(rows.x, segments, strict=True))
        found = database.execute(f"SELECT {expression} FROM t ORDER BY rowid").fetchall()
    close(np.ravel(found), rows.transform(fitted(case)))


@each_kernel
def test_weights_act_as_repeats(on, case):
    rows = case.rows()
    repeats = np.arange(120).repeat(COUNTS)
    weighted = rows.fit(case.fixed(cv=FOLDS, **smoothing(on)), COUNTS, on)
    repeated = rows.take(repeats).fit(case.fixed(cv=FOLDS[repeats], **smoothing(on)))
    close(rows.transform(weighted), rows.transform(repeated), 1e-7)


@each_kernel
def test_the_scale_of_the_weights_does_not_matter(on, case):
    rows = case.rows()
    # A fixed ``lam`` is in the units of the weights.
    small, large = (
        rows.fit(case.fixed(lam=0.7 * scale, **smoothing(on)), (COUNTS + 0.5) * scale, on)
        for scale in (1e-300, 1e300)
    )
    close(rows.transform(small), rows.transform(large), 1e-7)


def test_the_order_of_the_rows_does_not_matter(case):
    rows = case.rows()
    order = np.random.default_rng(0).permutation(120)
    first = rows.fit(case.fixed(cv=FOLDS), COUNTS)
    second = rows.take(order).fit(case.fixed(cv=FOLDS[order]), COUNTS[order])
    close(rows.transform(second), rows.transform(first), 1e-7)


@pytest.mark.parametrize("labels", [np.uint8, np.int32, np.float32])
def test_narrow_dtypes_give_the_values_of_float64(case, labels):
    rows = case.rows()
    narrow = rows._replace(x=rows.x.astype(np.float32), y=rows.y.astype(labels))
    wide = rows._replace(x=narrow.x.astype(np.float64))
    found = narrow.transform(narrow.fit(case.fixed(), COUNTS.astype(labels)))
    assert found.dtype == np.float64
    close(found, wide.transform(wide.fit(case.fixed(), COUNTS)), 1e-6)


def test_nan_is_refused(case):
    rows = case.rows()
    rows.x[7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        rows.fit(case.default())
    with pytest.raises(ValueError, match="NaN"):
        rows.transform(fitted(case))


def plain_out_of_fold(model, rows, weights):
    values = np.empty(rows.x.shape)
    for fold in range(3):
        held = fold == FOLDS
        trained = rows.take(~held).fit(clone(model), weights[~held])
        values[held] = rows.take(held).transform(trained)
    return values


def test_out_of_fold_values_match_a_plain_loop(on, case):
    rows = case.rows()
    model = case.fixed(cv=2, **smoothing(on))
    found = calibre.cross_val_calibrate(
        model, on(rows.x), rows.y, sample_weight=COUNTS, cv=FOLDS, **rows.extra
    )
    close(on.host(found), plain_out_of_fold(model, rows, COUNTS), 1e-7)


def test_select_by_cv_picks_the_candidate_of_least_loss(case):
    rows = case.rows()
    rival = calibre.PlattCalibrator()
    if case.matrix:
        by_column = (
            calibre.MultiLabelCalibrator if rows.y.ndim == 2 else calibre.OneVsRestCalibrator
        )
        rival = by_column(rival)
    models = {"this": case.fixed(cv=2), "rival": rival}
    held_out = {
        "this": plain_out_of_fold(models["this"], rows, COUNTS),
        "rival": plain_out_of_fold(rival, rows._replace(segments=None), COUNTS),
    }
    losses = {
        name: calibre.brier_score(rows.y, values, sample_weight=COUNTS)
        for name, values in held_out.items()
    }
    best = calibre.select_by_cv(
        lambda name: models[name],
        {"name": list(models)},
        rows.x,
        rows.y,
        sample_weight=COUNTS,
        cv=FOLDS,
        scoring="brier",
        **rows.extra,
    )
    assert best == {"name": min(losses, key=losses.get)}
