"""Logarithms, percentages, gaps and other forms in which scores and labels really come."""

import numpy as np
import pytest
from scipy.special import log_softmax, logit, logsumexp
from sklearn.linear_model import LogisticRegression

import calibre
from calibre import CalibrationWarning, MultiLabelCalibrator, calibration_report, log_loss

from ..marks import each_kernel
from ..oracles import close

pl = pytest.importorskip("polars")

LOG = {"input": "log_probability"}
RNG = np.random.default_rng(0)
P = RNG.random(1000)
Y = RNG.random(1000) < P


@pytest.mark.parametrize(
    ("scores", "first_advice"),
    [
        (np.log(P), "None is above 0: for logarithms of probabilities, .* input='log_probability'"),
        (100 * P, "If they are percentages, divide them by 100"),
        (1.1 * P, "For probabilities that stray a little, .* input='clipped'"),
        (logit(P), "For logits"),
    ],
)
def test_the_advice_fits_the_range(scores, first_advice):
    for call in (
        calibration_report,
        calibre.summarize,
        lambda y, x: calibre.PlattCalibrator().fit(x, y),
    ):
        with pytest.raises(ValueError, match=rf"\d\. {first_advice}"):
            call(Y, scores)


@pytest.mark.parametrize(("scores", "kind"), [(np.log(P), "log_probability"), (100 * P, "percent")])
def test_the_comparison_claims_no_gain_from_misreading_calibrated_scores(scores, kind):
    result = calibre.compare_calibrators(scores, Y, cv=2)
    assert (result.score_kind, result.gain_is_established) == (kind, False)
    close(result.scores["uncalibrated"], log_loss(Y, P))
    close(result.best_calibrator.transform(scores), P, 0.1)


def test_the_logits_of_rare_events_stay_logits():
    z = RNG.normal(-4, 1, 5000)
    tried = {"isotonic": calibre.IsotonicCalibrator()}
    y = RNG.logistic(size=z.size) < z
    assert calibre.compare_calibrators(z.clip(max=0), y, calibrators=tried).score_kind == "logit"


Z = RNG.normal(0, 1.5, (1500, 20))
WORDS = np.argmax(Z + RNG.gumbel(size=Z.shape), axis=1)
WHOLE = log_softmax(1.3 * Z, axis=1)
TOP = np.where(np.sort(WHOLE)[:, -5:-4] <= WHOLE, WHOLE, -np.inf)
APPENDED = np.column_stack([TOP, np.log1p(-np.exp(logsumexp(TOP, axis=1)))])
WITH_REST = np.where(np.isinf(TOP[np.arange(1500), WORDS]), 20, WORDS)


@each_kernel
def test_the_top_few_keep_their_confidence_and_the_rest_is_a_class(on):
    whole = calibration_report(WORDS, WHOLE, **LOG)
    meter = calibre.CalibrationMeter(ignore_index=-100, **LOG)
    meter.update(on([*WORDS, -100]), on([*TOP, TOP[0]]))
    for report in (calibration_report(WORDS, on(TOP), **LOG), meter.compute()):
        for name in ("n_classes", "accuracy", "mean_confidence", "debiased_calibration_error"):
            close(getattr(report, name), getattr(whole, name))
        assert (report.verdict, report.worst_classes) == (whole.verdict, whole.worst_classes)
        close(report.log_loss, log_loss(WITH_REST, APPENDED, **LOG))
        close(report.brier_score, calibre.brier_score(WITH_REST, APPENDED, **LOG))
    close(calibre.top_label_ece(WORDS, on(TOP), **LOG), calibre.top_label_ece(WORDS, WHOLE, **LOG))
    assert len(calibre.classwise_decomposition(WORDS, on(TOP), **LOG)) == 20


def test_a_list_of_the_top_few_has_one_label_for_all_others():
    listed = np.argsort(-WHOLE)[:, :5]
    ranks = np.where(WITH_REST < 20, np.argmax(listed == WORDS[:, None], axis=1), 5)
    logs = np.take_along_axis(WHOLE, listed, axis=1)
    close(log_loss(ranks, logs, **LOG), log_loss(WORDS, TOP, **LOG))
    assert len(calibre.make_folds(logs, ranks)) == 5
    with pytest.warns(CalibrationWarning, match="no label is in it"):
        log_loss(ranks[ranks < 5], logs[ranks < 5], **LOG)
    with pytest.raises(ValueError, match="softmax should normalise"):
        log_loss(ranks % 5, logs - 50, **LOG)
    with pytest.warns(CalibrationWarning, match="input='log_probability'"):
        log_loss(WORDS, TOP, input="logit")


@pytest.mark.parametrize(
    "make",
    [
        lambda: calibre.TemperatureScaler(**LOG),
        lambda: calibre.VectorScaler(smoothing=0.0, **LOG),
        lambda: calibre.OneVsRestCalibrator(calibre.IsotonicCalibrator(), **LOG),
        lambda: calibre.EnsembleCalibrator([calibre.TemperatureScaler()], cv=2, **LOG),
    ],
)
def test_a_fit_to_the_top_few_is_that_with_one_more_class(make, tmp_path):
    calibre.save(make().fit(TOP, WORDS), tmp_path / "model.json")
    model = calibre.load(tmp_path / "model.json")
    appended = make().fit(APPENDED, WITH_REST)
    assert (model.n_features_in_, model.has_rest_) == (20, True)
    close(model.transform(TOP), appended.transform(APPENDED)[:, :-1], 1e-6)
    close(model.score(TOP, WORDS), appended.score(APPENDED, WITH_REST), 1e-6)
    held = calibre.cross_val_calibrate(make(), APPENDED, WITH_REST, cv=2)
    close(calibre.cross_val_calibrate(make(), TOP, WORDS, cv=2), held[:, :-1], 1e-6)
    with pytest.raises(ValueError, match="cannot be exported"):
        calibre.to_onnx(model)
    with pytest.raises(ValueError, match="fit on rows cut likewise"):
        make().fit(WHOLE, WORDS).transform(TOP)


@pytest.mark.parametrize("source", ["memory", "stream", "dask"])
def test_a_temperature_mends_the_top_few_from_any_source(source):
    x, y = TOP, WORDS
    if source == "stream":
        x, y = calibre.stream([(TOP, WORDS)], cache_bytes=0)
    elif source == "dask":
        x, y = (pytest.importorskip("dask.array").from_array(a, chunks=400) for a in (TOP, WORDS))
    scaler = calibre.TemperatureScaler(**LOG)
    close(scaler.fit(x, y).temperature_, scaler.fit(APPENDED, WITH_REST).temperature_, 1e-6)
    close(log_loss(y, x, **LOG), log_loss(WITH_REST, APPENDED, **LOG))
    close(calibration_report(y, x, **LOG).accuracy, np.mean(Z.argmax(axis=1) == WORDS))
    held = calibre.cross_val_calibrate(scaler, x, y, cv=2)
    held = held if source == "memory" else held.compute()
    with np.errstate(divide="ignore"):
        after = calibre.top_label_ece(WORDS, np.log(held), **LOG)
    assert after < calibre.top_label_ece(WORDS, TOP, **LOG) / 2


def test_the_comparison_of_the_top_few():
    tried = {"temperature": calibre.TemperatureScaler(**LOG)}
    result = calibre.compare_calibrators(TOP, WORDS, calibrators=tried, **LOG)
    close(result.scores["uncalibrated"], log_loss(WITH_REST, APPENDED, **LOG))
    assert result.best_calibrator.transform(TOP).shape == TOP.shape


SKIPPED = np.where(P < 0.1, -100, Y)


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: calibre.TemperatureScaler(input="logit").fit(logit(P), Y), "PlattCalibrator"),
        (lambda: calibre.top_label_ece(Y, P), "calibration_report"),
        (lambda: calibration_report(SKIPPED, P), r"as_rows\(.*ignore_index=-100"),
        (lambda: calibre.PlattCalibrator().fit(P, SKIPPED), "ignore_index=-100"),
        (lambda: log_loss(np.where(WORDS, WORDS, 255), Z, input="logit"), "ignore_index=255"),
        (lambda: calibration_report(Y, pl.LazyFrame({"p": P})), r"calibre\.stream\(table"),
        (lambda: calibration_report(RNG.poisson(3 * P), P), "counts or amounts, use Isotonic"),
        (lambda: calibre.EnsembleCalibrator().fit(P, 90 * P), "counts or amounts"),
        (lambda: calibration_report(Y + 1, P), "positive_label"),
        (
            lambda: calibre.CalibratedClassifier(LogisticRegression()).fit(
                P[:, None], Y, segments=Y
            ),
            r"SegmentedCalibrator\(\)",
        ),
    ],
)
def test_an_error_names_the_call_that_works(call, remedy):
    with pytest.raises(ValueError, match=remedy):
        call()


def test_a_fit_of_real_targets_warns_of_labels_to_skip():
    with pytest.warns(CalibrationWarning, match="ignore_index=-100"):
        calibre.IsotonicCalibrator().fit(P, SKIPPED)


def test_the_classifier_takes_segments():
    shop = np.arange(1000) % 2
    y = Y | (shop == 1) & np.roll(Y, 1)
    wrapper = calibre.CalibratedClassifier(LogisticRegression(), calibre.SegmentedCalibrator())
    found = wrapper.fit(P[:, None], y, segments=shop).predict_proba(P[:, None], segments=shop)
    close(np.bincount(shop, found[:, 1] - y) / 500, 0, 0.02)
    close(wrapper.predict(P[:, None], segments=shop), found.argmax(axis=1))
    close(wrapper.score(P[:, None], y, segments=shop), np.mean(found.argmax(axis=1) == y))
    with pytest.raises(ValueError, match="Pass segments="):
        wrapper.predict(P[:, None])


TAG_SCORES = RNG.beta(2, 4, (600, 3))
TAGS = RNG.random((600, 3)) < TAG_SCORES * [0.5, 1, 1.4]
KNOWN = RNG.random((600, 3)) < [0.3, 0.6, 0.9]


@pytest.mark.parametrize("mark", [-1, np.nan])
@each_kernel
def test_gaps_among_several_labels_are_left_out(on, mark, tmp_path):
    gaps = np.where(KNOWN, TAGS, mark)
    x = on(TAG_SCORES)
    each = [log_loss(TAGS[rows, k], TAG_SCORES[rows, k]) for k, rows in enumerate(KNOWN.T)]
    micro = log_loss(TAGS[KNOWN], TAG_SCORES[KNOWN])
    report = calibration_report(gaps, x, ignore_index=mark)
    close([report.log_loss, *report.by_label["log_loss"]], [micro, *each])
    close(log_loss(gaps, x, ignore_index=mark), micro)
    close(log_loss(gaps, x, ignore_index=mark, average="macro"), np.mean(each))

    shared = calibre.PlattCalibrator()
    calibre.save(MultiLabelCalibrator(shared, ignore_index=mark).fit(x, gaps), tmp_path / "m.json")
    model = calibre.load(tmp_path / "m.json")
    by_segment = calibre.SegmentedCalibrator(shared)
    found = by_segment.fit_transform(TAG_SCORES[KNOWN], TAGS[KNOWN], segments=np.nonzero(KNOWN)[1])
    close(model.transform(TAG_SCORES)[KNOWN], found, 1e-4)
    close(model.score(x, gaps), -calibre.brier_score(TAGS[KNOWN], found), 1e-6)
    held = on.host(calibre.cross_val_calibrate(model, x, gaps, cv=2))
    assert log_loss(gaps, held, ignore_index=mark) < micro
    for call in (calibration_report, lambda y, x: MultiLabelCalibrator().fit(x, y)):
        with pytest.raises(ValueError, match="ignore_index"):
            call(gaps, x)


@pytest.mark.parametrize("size", [1, 8, 1000])
def test_a_rest_of_any_size_counts_in_any_batch(size):
    with np.errstate(divide="ignore"):
        logs = np.tile(np.log([0.9, 0.096, 0]), (1000, 1))
    y = np.repeat([0, 1, 2], [900, 96, 4])
    meter = calibre.CalibrationMeter(**LOG)
    for start in range(0, 1000, size):
        meter.update(y[start : start + size], logs[start : start + size])
    shares = np.array([0.9, 0.096, 0.004])
    close([meter.compute().log_loss, log_loss(y, logs, **LOG)], -shares @ np.log(shares))
    close(calibre.TemperatureScaler(**LOG).fit(logs, y).temperature_, 1, 1e-6)
