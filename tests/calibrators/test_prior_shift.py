"""A new base rate, against Bayes' rule and plain EM."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

import calibre
from calibre import PriorShift

from ..oracles import close

OLD = np.array([0.5, 0.3, 0.2])
NEW = np.array([0.1, 0.2, 0.7])


def drawn(prior, n=4000, seed=0):
    """Return the logits, under ``OLD``, of three normal classes that come with these shares."""
    rng = np.random.default_rng(seed)
    centres = np.array([-2, 0, 2])
    x = rng.normal(centres[rng.choice(3, n, p=prior)])
    return np.log(OLD) - (x[:, None] - centres) ** 2 / 2


def test_both_priors_give_bayes_rule(on):
    logits = drawn(OLD, 50)
    expected = softmax(logits + np.log(NEW / OLD), axis=1)
    logs = np.log(softmax(logits, axis=1))
    for kind, x in {"logit": logits, "log_probability": logs, "probability": np.exp(logs)}.items():
        close(on.host(PriorShift(OLD, NEW, input=kind).fit().transform(on(x))), expected)
    undone = PriorShift(0.5, 0.01).fit()
    close(on.host(undone.transform(on([0, 0.5, 0.99, 1]))), [0, 0.01, 0.5, 1])
    assert undone.inverse_transform(0.5) == pytest.approx(0.99)


def test_a_clear_shift_is_that_of_plain_em(on):
    p = softmax(drawn(NEW), axis=1)
    prior = OLD
    for _ in range(300):
        moved = p * prior / OLD
        prior = (moved / moved.sum(axis=1, keepdims=True)).mean(axis=0)
    close(PriorShift(OLD, calibration_size=10**9).fit(on(p)).new_prior_, prior, 1e-3)
    close(prior, NEW, 0.03)


def test_no_shift_seldom_moves_anything():
    model = PriorShift(OLD, input="logit")
    pairs = ((drawn(OLD, 500, seed), drawn(OLD, 500, 100 + seed)) for seed in range(100))
    found = [model.fit(new, old_scores=old).new_prior_ for new, old in pairs]
    assert (np.abs(found - OLD).max(axis=1) < 1e-12).mean() > 0.9


def test_the_noise_of_a_small_calibration_is_no_shift():
    rng = np.random.default_rng(0)
    losses = []
    for _ in range(30):
        p = expit(rng.normal(-3, 0.7, 21_000))
        y = rng.random(p.size) < p
        q = calibre.PlattCalibrator().fit(p[:1000], y[:1000]).transform(p)
        moved = PriorShift(y[:1000].mean()).fit_transform(q[1000:], old_scores=q[:1000])
        losses.append([calibre.log_loss(y[1000:], each) for each in (moved, q[1000:])])
    assert np.divide(*np.mean(losses, axis=0)) < 1.005


def test_classes_may_be_absent_or_named():
    close(
        PriorShift(OLD, [0.5, 0.5, 0]).fit().transform([OLD, [0, 0, 1]]), [[0.5, 0.5, 0], [0, 0, 1]]
    )
    named = PriorShift(pd.Series(OLD, [*"abc"]), NEW).fit()
    with pytest.raises(ValueError, match="same order"):
        named.transform(pd.DataFrame([OLD], columns=[*"cba"]))


@pytest.mark.parametrize("rate", [0.0005, 0.02, 0.9])
def test_rare_events_may_shift_far(rate):
    rng = np.random.default_rng(0)
    x = rng.normal(3 * (rng.random(400_000) < rate))
    scores = logit(0.002) + 3 * x - 4.5
    model = PriorShift(0.002, calibration_size=10**6, input="logit")
    assert model.fit(scores).new_prior_ == pytest.approx(rate, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("matrix", [False, True])
def test_every_source_gives_one_estimate(matrix):
    da = pytest.importorskip("dask.array")

    def sources(p):
        found = [p, da.from_array(p, 1000), *calibre.stream([[p[:9]], [p[9:]]], columns=[0])]
        return found + ([] if matrix else [calibre.summarize(np.zeros(4000), p)])

    new, old = (softmax(drawn(shares), axis=1) for shares in ([0.25, 0.15, 0.6], OLD))
    prior, new, old = (OLD, new, old) if matrix else (0.2, new[:, 2], old[:, 2])
    expected = PriorShift(prior).fit(new, old_scores=old).new_prior_
    for x, old_scores in itertools.product(sources(new), sources(old)):
        close(PriorShift(prior).fit(x, old_scores=old_scores).new_prior_, expected, 1e-7)


def test_it_is_saved_and_exported_behind_a_fitted_calibrator():
    logits = drawn(OLD)
    first = calibre.TemperatureScaler(input="logit").fit([[2.0, 0, 0]] * 4, [0, 0, 0, 1])
    model = PriorShift(OLD, calibrator=first).fit(drawn(NEW), old_scores=logits)
    alone = PriorShift(OLD).fit(first.transform(drawn(NEW)), old_scores=first.transform(logits))
    expected = alone.transform(first.transform(logits))
    first.fit([[2.0, 0, 0]] * 2, [0, 1])  # which must not reach the shift
    calibre.save(model, file := io.StringIO())
    close(calibre.load(io.StringIO(file.getvalue())).transform(logits), expected, 1e-9)


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (PriorShift(0.5), None, "found neither"),
        (PriorShift(0.5), [0.2, 0.7], "old_scores"),
        (PriorShift(0, 0.1), None, "above 0 and below 1"),
        (PriorShift([0.3, 0.3], [0.5, 0.5]), None, "sum to 1"),
        (PriorShift(OLD, 0.1), None, "one shape"),
        (PriorShift(pd.Series(OLD, [2, 0, 1]), NEW), None, "sort_index"),
        (PriorShift(OLD), [[0.5, 0.5]], "X has 2 column"),
        (PriorShift(0.5), [-3, 2], "input='logit'"),
        (PriorShift(0.5, calibrator=calibre.PlattCalibrator()), [0.5], "not fitted"),
        (PriorShift(0.5, calibrator=calibre.MultiLabelCalibrator()), [0.5], "several labels"),
        (PriorShift(), [0.5], "found neither"),
        (PriorShift(0.5, target_mean=0.1), [0.5], "found both"),
        (PriorShift(target_mean=5), [0.5], "target_mean must"),
        (PriorShift(target_mean=0.1), None, "found no X"),
        (PriorShift(target_mean=0.1), [[0.5, 0.5]], "needs one column"),
        (PriorShift(target_mean=0.1, y_min=0.2), [0.5], "nearest mean is 0.2"),
        (PriorShift(target_mean=0.6), [0, 0.5], "nearest mean is 0.5"),
        (PriorShift(target_mean=0.1), [0, 1 - 1e-16], "nearest mean is 0.5"),
        (PriorShift(target_mean=0.1), [0, 0], "nearest mean is 0"),
    ],
)
def test_bad_input_is_refused(model, x, words):
    with pytest.raises(ValueError, match=words):
        model.fit(x)


P = np.random.default_rng(0).beta(0.5, 10, 3000)
AGE = np.random.default_rng(1).uniform(18, 90, P.size)
SEGMENTS = {"region": np.arange(P.size) % 3, "age": calibre.numeric_segments(AGE, 3)}
Y = np.random.default_rng(2).random(P.size) < P * (1 + SEGMENTS["region"])


def segmented():
    return calibre.SegmentedCalibrator(calibre.PlattCalibrator()).fit(P, Y, segments=SEGMENTS)


@pytest.mark.parametrize("bounds", [{}, {"y_min": 9e-4, "y_max": 0.95}], ids=str)
@pytest.mark.parametrize("target", [1e-3, 0.05, 0.9])
def test_a_target_mean_is_exact(on, target, bounds):
    w = np.arange(P.size) % 4 * 0.3
    model = PriorShift(target_mean=target, **bounds).fit(on(P), sample_weight=on(w))
    found = on.host(model.transform(on(P)))
    assert np.average(found, weights=w) == pytest.approx(target, rel=1e-12)
    close(found, expit(logit(P) + model.shift_).clip(*bounds.values() or (0, 1)))


def test_a_target_mean_is_found_from_any_source():
    da = pytest.importorskip("dask.array")
    expected = PriorShift(target_mean=0.1).fit(P).shift_
    close(PriorShift(target_mean=0.1, input="logit").fit(logit(P)).shift_, expected)
    close(PriorShift(target_mean=0.1).fit(da.from_array(P, 1000)).shift_, expected)
    close(PriorShift(target_mean=0.1).fit(calibre.summarize(Y, P)).shift_, expected)
    assert PriorShift(target_mean=0.25).fit([0.25]).shift_ == pytest.approx(0, abs=1e-14)


def test_a_segmented_calibrator_is_shifted(on):
    inner = segmented()
    later = {"age": AGE[:900] / 2, "region": SEGMENTS["region"][:900]}  # with other quantiles
    model = PriorShift(calibrator=inner, target_mean=0.05, y_min=0.01)
    found = on.host(model.fit_transform(on(P[:900]), segments=later))
    assert found.mean() == pytest.approx(0.05, rel=1e-12)
    close(found, expit(logit(inner.transform(P[:900], segments=later)) + model.shift_).clip(0.01))
    calibre.save(model, file := io.StringIO())
    close(calibre.load(io.StringIO(file.getvalue())).predict(P[:900], segments=later), found)
    close(model.score(P[:900], Y[:900], segments=later), -calibre.brier_score(Y[:900], found))
    cut_offs = model.inverse_transform(np.full(900, 0.03), segments=later)
    np.testing.assert_array_equal(P[:900] >= cut_offs, found >= 0.03)


def test_a_segmented_calibrator_is_fitted_with_its_shift_also_out_of_fold():
    model = PriorShift(0.1, 0.02, calibrator=calibre.SegmentedCalibrator(calibre.PlattCalibrator()))
    shift = PriorShift(0.1, 0.02).fit().transform
    expected = shift(segmented().transform(P, segments=SEGMENTS))
    close(model.fit_transform(P, Y, segments=SEGMENTS), expected)
    held_out = calibre.cross_val_calibrate(model.calibrator, P, Y, segments=SEGMENTS)
    close(calibre.cross_val_calibrate(model, P, Y, segments=SEGMENTS), shift(held_out))


def test_a_prior_is_estimated_through_segments():
    inner = segmented()
    kept = Y | (np.arange(P.size) % 4 == 0)
    later = {"region": SEGMENTS["region"][kept], "age": AGE[kept]}
    old, new = inner.transform(P, segments=SEGMENTS), inner.transform(P[kept], segments=later)
    expected = PriorShift(Y.mean()).fit(new, old_scores=old).new_prior_
    model = PriorShift(Y.mean(), calibrator=inner)
    model.fit(P[kept], segments=later, old_scores=P, old_segments=SEGMENTS)
    assert model.new_prior_ == pytest.approx(expected)
    assert expected > 2 * Y.mean()
    model.fit(P[kept], segments=later, old_scores=calibre.summarize(Y, P, segments=SEGMENTS))
    assert model.new_prior_ == pytest.approx(expected, rel=1e-4)


def test_segments_must_suit_the_calibrator():
    model = PriorShift(calibrator=segmented(), target_mean=0.05)
    other_bins = SEGMENTS | {"age": calibre.numeric_segments(AGE, [50])}
    for scores in (P, calibre.summarize(Y, P, segments=other_bins)):
        with pytest.raises(ValueError, match=r"each row's segments=|columns of the fit"):
            model.fit(scores)
    with pytest.raises(ValueError, match="needs segments"):
        model.fit(P, segments=SEGMENTS).transform(P)
    with pytest.raises(ValueError, match="need a SegmentedCalibrator"):
        model.set_params(calibrator=calibre.PlattCalibrator()).fit(P, Y, segments=SEGMENTS)
