"""A matrix of half precision gives its float32 copy's results, and that copy is never made."""

import tracemalloc

import numpy as np
import pytest

import calibre
from calibre import MatrixScaler, TemperatureScaler, VectorScaler
from calibre.backends import _tuning

from ..oracles import classes, close


@pytest.fixture
def halves(on, monkeypatch):
    if on.name == "strict":
        pytest.skip("the standard has no float16")
    monkeypatch.setattr(_tuning.CPU, "unwidened_values", 0)
    return lambda values: on(values, np.float16)


@pytest.mark.parametrize(
    "model",
    [
        TemperatureScaler(input="logit", smoothing="auto"),
        TemperatureScaler(),
        VectorScaler(input="logit", penalty="auto"),
        MatrixScaler(smoothing=0.001),
    ],
    ids=repr,
)
def test_fits(on, halves, model):
    p, y, logits = classes(200, 3)
    x = (logits if model.input == "logit" else 0.97 * p + 0.01).astype(np.float16)
    w = np.arange(200) % 3
    expected = model.fit_transform(x.astype(np.float32), y, w)
    close(on.host(model.fit_transform(halves(x), y, w)), expected, 1e-7)
    soft = 0.7 * np.eye(3)[y] + 0.1
    expected = model.fit_transform(x.astype(np.float32), soft)
    close(on.host(model.fit_transform(halves(x), soft)), expected, 1e-7)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("kind", ["logit", "probability"])
def test_measures(halves, kind):
    p, y, logits = classes(200, 3)
    logits[:9, 0] = -np.inf
    x = (logits if kind == "logit" else p).astype(np.float16)
    for measure in (calibre.log_loss, calibre.brier_score, calibre.top_label_ece):
        close(measure(y, halves(x), input=kind), measure(y, x.astype(float), input=kind))
    found = calibre.calibration_report(y, halves(x), input=kind)
    close(found.brier_score, calibre.brier_score(y, x.astype(float), input=kind))


@pytest.mark.usefixtures("small_batches")
def test_bad_values_are_found_in_any_piece(halves):
    p, y, _ = classes(200, 3)
    p[150] = -5e-5, 0.5, 0.5
    with pytest.warns(UserWarning, match="slightly outside"):
        assert calibre.log_loss(y, halves(p)) > 0
    p[150] = 0.5
    with pytest.raises(ValueError, match=r"sum to 1 .* position 150"):
        TemperatureScaler().fit(halves(p), y)
    p[199, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN .* position \(199, 2\)"):
        TemperatureScaler().fit(halves(p), y)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_no_call_widens_the_whole_matrix(library, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((45_000, 200), np.float32).astype(np.float16)
    y = np.where(rng.random(len(x)) < 0.2, x.argmax(axis=1), 0)
    if library == "torch":
        torch = pytest.importorskip("torch")
        x = torch.from_numpy(x).bfloat16()
        monkeypatch.setattr(torch.Tensor, "float", None)  # whose memory Python cannot trace
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for call in (
        lambda: TemperatureScaler(input="logit").fit(x, y),
        lambda: calibre.calibration_report(y, x, input="logit"),
    ):
        call()  # compiles
        tracemalloc.start()
        try:
            call()
            assert tracemalloc.get_traced_memory()[1] < x.nbytes
        finally:
            tracemalloc.stop()
