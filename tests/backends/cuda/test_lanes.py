"""The fused passes in float32 lanes, against float64, as one thread, a warp or a block a row."""

import contextlib
import warnings

import numpy as np
import pytest
from scipy.special import expit, softmax

import calibre
from calibre import BetaCalibrator, MatrixScaler, PlattCalibrator, TemperatureScaler, VectorScaler
from calibre.backends import _tuning

from ... import gpu, hostgpu
from ...batches.test_meter import figures, plain
from ...oracles import classes, close

pytestmark = pytest.mark.cuda

SHAPES = [(3000, 3), (70, 77), (9, 1025)]
LEAST = np.finfo(np.float32).min


@pytest.fixture
def lanes(monkeypatch):
    """Use float32 lanes at any size, and collect the lane types of the passes that counted."""
    from calibre.backends._cuda import precision

    monkeypatch.setattr(_tuning, "FLOAT64_VALUES", 0)
    monkeypatch.setattr(_tuning, "COMPILED_SIZE", 1)  # so that the scores of logits are tallied
    summed = precision.summed
    used = []

    def watched(lane, run, is_close=None):
        tried = []
        sums = summed(lane, lambda lane: tried.append(lane) or run(lane), is_close)
        used.append(tried[-1])
        return sums

    monkeypatch.setattr(precision, "summed", watched)
    with hostgpu.flush_to_zero() if gpu.simulated() else contextlib.nullcontext():
        yield used


def learned(model):
    names = sorted(model._learned_rules.keys() - {"floor_"})
    return np.hstack([np.ravel(getattr(model, name)) for name in names])


def assert_fits_as_float64(on, model, x, y, w=None):
    expected = learned(model.fit(x.astype(float), y, sample_weight=w))
    found = learned(model.fit(on(x), y, sample_weight=w))
    close(found, expected, 1e-6)


def forecasts(n, mean, spread, sharpness=1.0):
    rng = np.random.default_rng(0)
    z = rng.normal(mean, spread, n)
    return (sharpness * z).astype(np.float32), rng.random(n) < expit(z)


ONE_COLUMN = {
    "Platt": (PlattCalibrator(smoothing=0.0), expit),
    "Platt, smoothed": (PlattCalibrator(smoothing=1e-4), expit),
    "Platt on logits": (PlattCalibrator(input="logit"), np.asarray),
    "beta": (BetaCalibrator(smoothing=0.0), expit),
    "beta, smoothed": (BetaCalibrator(smoothing=1e-4), expit),
}


@pytest.mark.parametrize("name", ONE_COLUMN)
@pytest.mark.parametrize(("spread", "sharpness"), [(2, 1.8), (6, 8)], ids=["plain", "saturated"])
def test_logistic_fits_end_in_float32(on, lanes, name, spread, sharpness):
    model, scores_of = ONE_COLUMN[name]
    z, y = forecasts(20_000, 0, spread, sharpness)
    x = scores_of(z.astype(float)).astype(np.float32)  # the saturated hold 0, 1 and subnormals
    assert_fits_as_float64(on, model, x, y, np.arange(y.size) % 3 / 7)
    assert lanes[-1] == "float"


@pytest.mark.parametrize("name", ["Platt", "Platt on logits", "beta"])
@pytest.mark.parametrize("design", ["one in a million", "narrow", "tied"])
def test_logistic_fits_that_float32_would_move(on, lanes, name, design):
    model, scores_of = ONE_COLUMN[name]
    w = None
    if design == "one in a million":  # with the other rows down-sampled
        z, y = forecasts(30_000, -15, 1.5)
        y[np.argsort(z)[[-9, -900, -9000]]] = True
        w = np.where(y, 1, 100)
    elif design == "narrow":
        z, y = forecasts(20_000, -1, 1e-3)
        y[np.argsort(z)[-99:]] = True  # or the fit might fall
    else:
        z, y = forecasts(50_000, -7, 1)
        z = np.round(z)
    assert_fits_as_float64(on, model, scores_of(z), y, w)


@pytest.mark.parametrize(("n", "k"), [*SHAPES, (12, 50_257)])
@pytest.mark.parametrize("smoothing", [0.0, 1e-6])
def test_temperatures_end_in_float32(on, lanes, n, k, smoothing):
    p, y, logits = classes(n, k)
    for kind, x in [("logit", logits), ("probability", p)]:
        model = TemperatureScaler(input=kind, smoothing=smoothing)
        assert_fits_as_float64(on, model, x.astype(np.float32), y, 0.5 + np.arange(n) % 2)
        assert lanes[-1] == "float"


@pytest.mark.parametrize(
    ("scaler", "n", "k"),
    [(MatrixScaler, 3000, 3), (VectorScaler, 12, 50_257), *((VectorScaler, *s) for s in SHAPES)],
)
@pytest.mark.parametrize("sharpness", [1, 12], ids=["plain", "saturated"])
def test_scalings_end_in_float32(on, lanes, scaler, n, k, sharpness):
    _, y, logits = classes(n, k)
    x = (sharpness * logits).astype(np.float32)
    assert_fits_as_float64(on, scaler(input="logit", smoothing=0.0), x, y)
    assert lanes[-1] == "float"


def test_subnormal_probabilities_keep_their_logarithms(on, lanes):
    _, y, logits = classes(3000, 3)
    p = softmax(8 * logits, axis=1).astype(np.float32)
    p[0], y[0] = [1, 1e-42, 1e-44], 1
    has_chance = p[np.arange(len(y)), y] > 0
    p, y = p[has_chance], y[has_chance]
    assert_fits_as_float64(on, TemperatureScaler(), p, y)
    assert lanes[-1] == "float"
    assert_fits_as_float64(on, VectorScaler(smoothing=0.0), p, y)
    close(calibre.calibration_report(y, on(p)).log_loss, calibre.log_loss(y, p), 1e-6)


@pytest.mark.parametrize("mask", [-np.inf, LEAST, -1e9])
def test_masked_classes_stay_in_float32(on, lanes, mask):
    _, y, logits = classes(2000, 4)
    x = np.column_stack([logits / 4, np.full(2000, mask)]).astype(np.float32)
    model = VectorScaler(input="logit", smoothing=0.0)
    assert_fits_as_float64(on, model, x, y)
    assert lanes[-1] == "float"
    found = on.host(model.transform(on(x), dtype=np.float32), np.float32)
    close(found, model.transform(x), 1e-6)


@pytest.mark.parametrize(
    "design", ["tiny weights", "huge weights", "separated", "label on a mask", "tied", "flat"]
)
def test_what_float32_cannot_hold_goes_to_float64(on, lanes, design):
    _, y, x = classes(2000, 3)
    model = TemperatureScaler(input="logit")
    w = None
    if "weights" in design:
        w = (1 + np.arange(2000) % 2) * (1e-50 if design == "tiny weights" else 1e50)
    elif design == "separated":
        x = 300.0 * np.eye(3)[y]
    elif design == "label on a mask":
        x[np.arange(2000), y] = LEAST
    elif design == "tied":
        model = VectorScaler(input="logit", smoothing=0.0)
        x = np.round(x / 8)
    else:
        x = np.round(x / 4) / 20_000
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The temperature stopped at its bound")
        assert_fits_as_float64(on, model, x.astype(np.float32), y, w)
    assert lanes[-1] == "double"


def test_float64_input_keeps_float64(on, lanes):
    p, y, logits = classes(300, 3)
    VectorScaler(input="logit").fit(on(logits), y)
    PlattCalibrator().fit(on(p[:, 0]), y == 0)
    assert set(lanes) == {"double"}


@pytest.mark.usefixtures("lanes")
@pytest.mark.parametrize(("n", "k"), SHAPES)
@pytest.mark.parametrize("n_bins", [15, 100], ids=["shared bins", "global bins"])
def test_the_meter(on, n, k, n_bins, monkeypatch):
    if n_bins == 100:  # and the cells, in place of kept elements
        monkeypatch.setattr("calibre._statistics.outcomes.MOST_EXACT", 0)
    p, y, logits = classes(n, k)
    y[::7] = -100
    for kind, x in [("logit", logits.astype(np.float16)), ("probability", p.astype(np.float32))]:
        ours, expected = (
            calibre.CalibrationMeter(input=kind, ignore_index=-100, n_bins=n_bins) for _ in "ab"
        )
        ours.update(on(y), on(x))
        expected.update(y, x)
        close(figures(ours.compute()), figures(expected.compute()), 1e-6)
        close(*(meter.compute().debiased_calibration_error for meter in (ours, expected)), 1e-6)
        np.testing.assert_array_equal(
            ours.compute().worst_classes, expected.compute().worst_classes
        )


@pytest.mark.usefixtures("lanes")
def test_the_meter_keeps_its_digits_on_confident_rows(on):
    logits = np.tile(np.float32([20, 0, -1]), (999, 1))
    second, third = np.exp([-20.0, -21.0])
    for x, y, loss, brier in [
        (logits, np.zeros(999, int), second + third, (second + third) ** 2 + second**2 + third**2),
        (-logits[:, 0], np.zeros(999, np.float32), second, second**2),
    ]:
        found = [f(on(y), on(x), input="logit") for f in (calibre.log_loss, calibre.brier_score)]
        np.testing.assert_allclose(found, [loss, brier], rtol=1e-6)


@pytest.mark.usefixtures("lanes")
def test_the_meter_at_the_edges(on):
    tied = calibre.calibration_report([0], on([[0] * 25], np.float32), input="logit", n_bins=25)
    assert [row["lower"] for row in tied.to_dict()["bins"]] == [1 / 25]
    masked = on([[0, LEAST]] * 300, np.float32)
    assert calibre.log_loss([1] * 300, masked, input="logit") == pytest.approx(-float(LEAST))
    impossible = on([[0, -np.inf], [0, 0]], np.float32)
    assert calibre.log_loss([1, 0], impossible, input="logit", eps=0) == np.inf
    meter = calibre.CalibrationMeter(input="logit")
    meter.update([0, 1, 0], on([[0, np.nan], [np.inf, 0], [-np.inf, -np.inf]], np.float32))
    with pytest.raises(ValueError, match="found 3 such"):
        meter.compute()


@pytest.mark.parametrize(("lightest", "lane"), [(0.1, "float"), (1e-30, "double")])
def test_a_weighted_report(on, lanes, lightest, lane):
    _, y, logits = classes(500, 4)
    x = logits.astype(np.float32)
    w = np.where(np.arange(500) % 2, 1.5, lightest)
    report = calibre.calibration_report(y, on(x), input="logit", sample_weight=w)
    close(figures(report), plain(x, y, w), 1e-6)
    assert lanes == [lane]


def test_widening_is_exact(on):
    bits = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32)
    ends = np.float32([0, -0.0, 1e-45, -1e-38, np.inf, -np.inf, np.nan])
    x = np.concatenate([bits.view(np.float32), (bits >> 9).view(np.float32), ends])
    with on.backend.scope(), np.errstate(invalid="ignore"):
        found = on.backend.widen(on(x)).get()
        np.testing.assert_array_equal(found, x.astype(float))
    np.testing.assert_array_equal(np.signbit(found), np.signbit(x))


@pytest.mark.parametrize("kind", [TemperatureScaler, VectorScaler, MatrixScaler])
def test_a_matrix_of_half_precision_is_fitted_in_float32_lanes(on, lanes, kind):
    _, y, logits = classes(3000, 5)
    options = {} if kind is TemperatureScaler else {"penalty": 1.0}
    assert_fits_as_float64(on, kind(input="logit", **options), logits.astype(np.float16), y)
    assert "float" in lanes
