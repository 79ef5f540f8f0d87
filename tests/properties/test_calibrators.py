"""What no calibrator's answer may depend on, and that each leaves calibrated scores calibrated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

import calibre

from ..oracles import close
from ..registered import CASES, Rows

pytestmark = pytest.mark.parametrize("case", CASES, ids=str)
each_seed = pytest.mark.parametrize("seed", range(2))


@each_seed
def test_the_order_of_the_rows(case, seed):
    rows = case.rows(600, seed)
    shuffled = rows.take(np.random.default_rng(seed).permutation(600))
    first, second = (rows.transform(each.fit(case.default())) for each in (rows, shuffled))
    # Only the ensemble's weights are left to the noise of folds.
    close(first, second, 0.04 if case.kind is calibre.EnsembleCalibrator else 1e-6)


def test_the_order_of_named_columns(case):
    rows = case.rows()
    if case.matrix:
        x = pd.DataFrame(rows.x, columns=[*"abc"])
        y = pd.DataFrame(rows.y if rows.y.ndim == 2 else np.eye(3)[rows.y], columns=[*"abc"])
        model = case.fixed(cv=np.arange(120) % 3)
        expected = model.fit_transform(x, y)
        close(model.fit_transform(x, y[[*"bca"]]), expected)
        if "old_prior" in case.parameters:  # which goes by position
            model.set_params(old_prior=np.array(model.old_prior)[[2, 0, 1]])
        close(model.fit_transform(x[[*"cab"]], y)[:, [1, 2, 0]], expected, 1e-5)
    elif rows.extra:
        frame = pd.DataFrame({"device": rows.segments, "day": np.arange(120) % 7})
        expected = case.fixed().fit_transform(rows.x, rows.y, segments=frame)
        model = case.fixed().fit(rows.x, rows.y, segments=frame[["day", "device"]])
        close(model.transform(rows.x, segments=frame), expected, 1e-3)
    else:
        named = case.fixed().fit(pd.DataFrame({"score": rows.x}), pd.DataFrame({"won": rows.y}))
        close(rows.transform(named), rows.transform(rows.fit(case.fixed())))


@each_seed
def test_float32_copies_of_the_training_scores(case, seed):
    rows = case.rows(300, seed)
    narrow = rows._replace(x=rows.x.astype(np.float32))
    model = rows.fit(case.default())
    expected = rows.transform(model)
    close(narrow.transform(model), expected, 1e-3)
    close(rows.transform(narrow.fit(case.default())), expected, 1e-3)


@each_seed
@pytest.mark.parametrize("is_searched", [False, True])
def test_the_scale_of_sampling_weights(case, seed, is_searched):
    rows = case.rows(seed=seed)
    weights = np.random.default_rng(seed).integers(1, 5, 120) if seed else np.ones(120)
    make = case.default if is_searched else case.fixed
    first, second = (
        rows.transform(rows.fit(make(), calibre.sampling_weights(scale * weights)))
        for scale in (1, 7 if is_searched else 1e-3)
    )
    close(first, second, 1e-6)


def calibrated(case, rate):
    """Return rows whose scores are their chances. For a matrix, the first class has the rate."""
    rng = np.random.default_rng(0)
    n = round(min(120_000, 5000 / rate))
    z = rng.normal(logit(rate) - 0.6 * (1 - 2 * rate), 1.1, n)
    if case.kind._is_multilabel:
        x = expit(z).reshape(-1, 2)
    elif case.matrix:
        x = softmax(np.column_stack([z, *rng.normal(-0.7, 0.5, (2, n))]), axis=1)
        return Rows(x, np.argmax(np.log(x) + rng.gumbel(size=x.shape), axis=1), None)
    else:
        x = expit(z)
    segments = np.arange(n) % 5 if case.rows().extra else None
    return Rows(x, rng.random(x.shape) < x, segments)


@pytest.mark.parametrize("rate", [0.5, 0.1, 0.01, 0.001])
def test_calibrated_scores_come_back_calibrated_in_every_band(case, rate):
    rows = calibrated(case, rate)
    model = case.default()
    if "min_increment" in case.parameters:  # which is a slope that the caller imposes
        model.set_params(min_increment=0.0)
    if "old_prior" in case.parameters:
        model.set_params(old_prior=rows.x.mean(axis=0))
    found = rows.transform(rows.fit(model))
    chance, found = (each[:, 0] if case.matrix else each for each in (rows.x, found))
    band = np.searchsorted(np.quantile(chance, [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99]), chance)
    noise = np.sqrt(np.bincount(band, chance * (1 - chance)) + 1)  # of a band's events
    close(np.bincount(band, found - chance) / noise, 0, 3.5)
