"""The isotonic and centered fits against plain solvers."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from calibre import (
    CenteredIsotonicCalibrator,
    IsotonicCalibrator,
    cross_val_calibrate,
    make_folds,
)
from calibre._solvers import points, pruning
from calibre.backends._reference import pooling as _pooling

from .. import oracles
from ..marks import each_kernel, either_way
from ..oracles import KINDS, X4, Y4, close, sample

FITS = {
    "isotonic": (IsotonicCalibrator(), oracles.isotonic),
    "decreasing": (IsotonicCalibrator(increasing=False), lambda *a: oracles.isotonic(*a, False)),
    "centered": (CenteredIsotonicCalibrator(clip_output=False), oracles.centered),
}


def check_fit(on, name, kind, n, seed=0, folds=True):
    calibrator, oracle = FITS[name]
    x, y, w = sample(kind, n, seed)
    if name == "decreasing":
        x = -x
    queries = np.concatenate([x, (x[1:] + x[:-1]) / 2])
    found = calibrator.fit(on(x), on(y), on(w)).transform(on(queries))
    close(on.host(found), np.interp(queries, *oracle(x, y, w)))
    if folds:
        numbers = np.random.default_rng(seed).integers(0, 4, n)
        pairs = [(numbers != fold, numbers == fold) for fold in range(4)]
        found = cross_val_calibrate(calibrator, on(x), on(y), sample_weight=on(w), cv=on(numbers))
        close(on.host(found), oracles.out_of_fold(oracle, x, y, w, pairs))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["isotonic", "centered"])
@each_kernel
def test_sorted_path(on, name, kind, small_batches):
    check_fit(on, name, kind, 200)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", FITS)
@each_kernel
def test_sort_free_path(on, name, kind, sort_free):
    for seed in range(12 if on.name == "numba" else 1):
        check_fit(on, name, kind, [900, 25, 200][seed % 3], seed)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["isotonic", "centered"])
@each_kernel
def test_a_table_filled_in_two_rounds(on, name, kind, sort_free, monkeypatch):
    for seed in range(12 if on.name == "numba" else 1):
        monkeypatch.setattr(pruning, "_coarsening", lambda *_, bits=2 - seed % 2: bits)
        check_fit(on, name, kind, [900, 25, 200][seed % 3], seed)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["isotonic", "centered"])
def test_real_sizes(name, kind):
    class Plain:
        __call__ = host = staticmethod(lambda values: values)

    check_fit(Plain(), name, kind, 140_000, folds=kind in ("logistic", "weights", "saturated"))


@pytest.mark.parametrize("kind", ["logistic", "saturated", "logits", "rare", "sorted", "ties"])
def test_most_rows_are_never_sorted(kind, monkeypatch):
    sizes, original = [], points.Points.__init__

    def counting(self, backend, x, *columns):
        sizes.append(x.size)
        original(self, backend, x, *columns)

    monkeypatch.setattr(points.Points, "__init__", counting)
    IsotonicCalibrator().fit(*sample(kind, 1_000_000))
    assert sum(sizes) < 120_000


def test_light_rows_among_heavy_ones_are_not_pruned_away(on, sort_free):
    x, y, _ = sample("logistic", 600)
    w = 10.0 ** np.random.default_rng(1).choice([-30, 0], 600, p=[0.9, 0.1])
    found = IsotonicCalibrator().fit(on(x), on(y), on(w)).transform(on(x))
    close(on.host(found), np.interp(x, *oracles.isotonic(x, y, w)))


@pytest.mark.parametrize("shape", ["drop", "spike", "two ramps", "zigzag"])
def test_worst_cases_take_few_rounds(shape, monkeypatch):
    n = 1 << 16
    k = np.arange(n, dtype=float)
    y = {
        "drop": np.append(k[:-1], -(n**2)),
        "spike": np.append(n**2, k[1:]),
        "two ramps": np.roll(k, n // 3),
        "zigzag": n - k - 1.5 * (k % 2),
    }[shape]
    rounds, original = [], _pooling.segment_sum
    monkeypatch.setattr(_pooling, "segment_sum", lambda *a: rounds.append(1) or original(*a))
    blocks = _pooling.pool_blocks(
        np, _pooling.Blocks(k.astype(int), k.astype(int), k * 0 + 1, y), n
    )
    np.testing.assert_array_equal(np.transpose(blocks), oracles.pava(np.ones(n), y))
    assert len(rounds) < 32


@pytest.mark.parametrize("increasing", [True, False, "auto"])
@either_way
def test_options_follow_scikit_learn(on, increasing):
    x, y, _ = sample("real", 200)
    options = {"y_min": -1, "y_max": 2, "increasing": increasing, "out_of_bounds": "nan"}
    queries = np.linspace(-9, 9, 50)
    found = IsotonicCalibrator(**options).fit(on(-x), on(y)).transform(on(queries))
    close(on.host(found), IsotonicRegression(**options).fit(-x, y).transform(queries))


def test_out_of_bounds_can_raise(on):
    calibrator = IsotonicCalibrator(out_of_bounds="raise").fit(on(X4), on(Y4))
    assert calibrator.transform(0.4) == 1
    with pytest.raises(ValueError, match="within the training scores"):
        calibrator.transform(on([0.41]))


@pytest.mark.parametrize("name", ["isotonic", "centered"])
def test_curves_are_monotone_between_neighbouring_floats_and_have_no_spare_knots(on, name):
    x, y, w = sample("wild weights", 300)
    curve = FITS[name][0].fit(x, y, w).calibration_curve_
    near = np.sort([*curve.x, *np.nextafter(curve.x, 0), *np.nextafter(curve.x, 1), *x])
    values = on.host(curve(on(near)))
    assert (np.diff(values) >= 0).all()
    assert 0 <= values[0] <= values[-1] <= 1
    np.testing.assert_array_equal(on.host(curve(on(curve.x))), curve.y)
    assert not any(a == b == 0 for a, b in pairwise(np.diff(curve.y)))


def test_rounding_does_not_split_a_flat_run():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.random(500)
        y = rng.random(500) < x
        curve = CenteredIsotonicCalibrator().fit(x, y).calibration_curve_
        assert curve.x.size == oracles.exact_run_count(x, y)
        tenths = CenteredIsotonicCalibrator().fit([*x, 2], [*y, 1], [0.1] * 500 + [0])
        close(tenths.transform(x), curve(x))


def test_forward_and_overlapping_training_sets(on):
    x, y, w = sample("weights", 200)
    pairs = [(np.r_[0:stop, 0:20], np.arange(stop, stop + 50)) for stop in (50, 100, 150)]
    found = cross_val_calibrate(
        IsotonicCalibrator(), on(x), on(y), sample_weight=on(w), cv=pairs, uncovered="nan"
    )
    close(on.host(found), oracles.out_of_fold(oracles.isotonic, x, y, w, pairs))


def test_leave_one_out(on):
    x, y, _ = sample("soft", 130)
    found = cross_val_calibrate(IsotonicCalibrator(), on(x), on(y), cv=130)
    expected = oracles.out_of_fold(oracles.isotonic, x, y, None, make_folds(x, y, cv=130))
    close(on.host(found), expected)
