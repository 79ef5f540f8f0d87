"""The fused passes against plain formulas, at sizes around a warp, a block and a tile."""

import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax, softmax

from calibre.backends._reference.likelihoods import (
    AS_GIVEN,
    LOG_ODDS,
    LOG_SIDES,
    Features,
    SoftmaxSums,
)

from ..oracles import classes, close, sample
from .test_primitives import SIZES, both


def agree(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("kind", ["logistic", "weights", "soft", "saturated"])
def test_logistic_sums(on, kind, n):
    x, y, w = sample(kind, n)
    y = y if kind == "soft" else y.astype(np.uint8)
    theta, targets = (0.2, 1.5, 0.7), (0.01, 0.98)
    p = np.clip(x.astype(float), 2.0**-52, 1 - 2.0**-52)
    for form, e, u, v in [
        (AS_GIVEN, 0.0, p, None),
        (LOG_ODDS, 0.0, np.log(p / (1 - p)), None),
        (LOG_SIDES, 0.0, np.log(p), -np.log1p(-p)),
        (LOG_SIDES, 0.01, np.log(p + 0.01), -np.log(1.01 - p)),
    ]:
        features = Features(form, 2.0**-52, 1 - 2.0**-52, e, (0.1, 0.3), (2.0, 3.0))
        design = np.stack([p * 0 + 1, (u - 0.1) / 2, p * 0 if v is None else (v - 0.3) / 3])
        z, target, weight = theta @ design, 0.01 + 0.97 * y, np.ones(n) if w is None else w
        loss = -weight @ (target * log_expit(z) + (1 - target) * log_expit(-z))
        hessian = (design * weight * expit(z) * expit(-z)) @ design.T
        expected = [loss, *design @ (weight * (expit(z) - target)), *hessian[np.triu_indices(3)]]
        agree(both(on, "logistic_sums", features, theta, targets, x, y, w)[0], expected)


@pytest.mark.parametrize("score", [5e-324, 1e-300, 1e-17, 0.3, 1 - 2.0**-52])
def test_logistic_sums_keep_their_digits_in_the_tails(on, score):
    features = Features(LOG_SIDES, 5e-324, 1 - 2.0**-52)
    rows = np.array([score]), np.array([score > 0.5], np.uint8), None
    found = both(on, "logistic_sums", features, (0.0, 0.5, 0.5), (0.0, 1.0), *rows)
    np.testing.assert_allclose(*found, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize(("n", "k"), [(1, 2), (33, 3), (257, 31), (31, 77), (9, 1025)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax_sums_give_the_loss_and_its_series(on, n, k, dtype):
    p, y, logits = classes(n, k)
    w = np.arange(1, n + 1) % 3.0
    for x, are_logits, e in [
        (logits, True, 0),
        (logits, True, 0.1),
        (p, False, 0),
        (p, False, 0.1),
    ]:
        x = x.astype(dtype)
        z = np.log((softmax(x.astype(float), axis=1) if are_logits else x.astype(float)) + e)
        found, expected = both(on, "softmax_sums", are_logits, float(e), 0.7, x, y, w)
        agree(found, expected)
        sums = SoftmaxSums(*found)
        for t in (0.0, 0.01):
            series = np.array(sums[:5]) @ [1, t, t**2 / 2, t**3 / 6, t**4 / 24]
            close(series, -w @ log_softmax(0.7 * (1 + t) * z, axis=1)[np.arange(n), y], 1e-9 * n)
        assert (sums.weight, sums.n_left_out) == (w.sum(), 0)


def test_softmax_sums_leave_out_rows_with_no_chance(on):
    x, y = np.array([[0.0, 1.0], [0.0, 1.0], [0.0, 1.0], [0.5, 0.5]]), np.array([0, 0, 1, 0])
    found, _ = both(on, "softmax_sums", False, 0.0, 1.0, x, y, np.array([2.0, 0.0, 1.0, 1.0]))
    agree(found, [np.log(2), 0, 0, 0, 0, 0, 2, 1])


@pytest.mark.parametrize("k", [3, 40])
def test_matrices_are_read_in_any_layout(on, k):
    _, y, logits = classes(70, k)
    be, x = on.backend, on(logits.T[::-1])
    if on.name == "torch":
        x = x.numpy()
    with be.scope():
        x = be.xp.flip(be.xp.permute_dims(x, (1, 0)), axis=1)
        loss = be.softmax_sums(True, 0.0, 1.0, x, be.from_host(y), None)[0]
        column = be.to_host(be.row_summary(x).column)
    close(loss, -np.log(softmax(logits, axis=1)[np.arange(70), y]).sum())
    np.testing.assert_array_equal(column, logits.argmax(axis=1))


@pytest.mark.parametrize(("n", "k"), [(1, 2), (257, 3), (33, 77)])
def test_row_summaries_take_the_first_of_tied_columns(on, n, k):
    x = np.random.default_rng(n).integers(-9, -5, (n, k)).astype(np.float32)
    found, _ = both(on, "row_summary", x)
    np.testing.assert_array_equal(found, [x.sum(axis=1), x.max(axis=1), x.argmax(axis=1)])
    close(both(on, "row_totals", x.astype(float))[0], x.sum(axis=1))
    assert both(on, "count_nonzero", x[:, 0] == -6)[0] == np.count_nonzero(x[:, 0] == -6)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("n_bins", [1, 15, 1000, 2000])
def test_binned_sums(on, n_bins, n):
    x, y, w = sample("weights", n)
    edges = np.arange(1, n_bins) / n_bins
    index = np.searchsorted(edges, x, side="right")
    expected = [np.bincount(index, values, n_bins) for values in (w, w * y, w * x, w > 0)]
    with (be := on.backend).scope():
        agree(be.binned_sums(edges, *map(be.from_host, (x, y.astype(np.uint8), w))), expected)
        counted = be.binned_sums(edges, be.from_host(x), be.from_host(y.astype(np.uint8)), None)
    agree(counted, [np.bincount(index, values, n_bins) for values in (None, y, x, None)])
