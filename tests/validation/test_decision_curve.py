"""Net benefit, against its definition."""

import numpy as np
import pytest

from calibre import decision_curve, frequency_weights, sampling_weights

RNG = np.random.default_rng(0)
P = RNG.integers(0, 101, 500) / 100
Y = (RNG.random(500) < P).astype(int)


def plain(y, p, t, w=None):
    return np.average((p >= t) * (y - (1 - y) * t / (1 - t)), weights=w)


@pytest.mark.parametrize("kind", [None, frequency_weights, sampling_weights])
@pytest.mark.parametrize(
    "thresholds", [None, [0.7, 0, 0.011, 0.01, 0.7], np.geomspace(1e-5, 0.9, 400)]
)
def test_net_benefit_is_its_definition(on, kind, thresholds):
    w = np.arange(500) % 4 if kind else None
    curve = decision_curve(
        on(Y), on(P), thresholds=on(thresholds), sample_weight=kind and kind(on(w))
    )
    expected = np.arange(1, 100) / 100 if thresholds is None else thresholds
    np.testing.assert_array_equal(curve.thresholds, expected)
    for found, p in ((curve.net_benefit, P), (curve.treat_all, 1)):
        np.testing.assert_allclose(found, [plain(Y, p, t, w) for t in expected], atol=1e-12)


def test_a_float32_forecast_reaches_the_threshold_that_it_stands_for(on):
    found = decision_curve(on(Y), on(P, np.float32))
    np.testing.assert_allclose(found.net_benefit, decision_curve(Y, P).net_benefit)


def test_rare_events_get_thresholds_that_they_can_reach():
    curve = decision_curve([1, 0], [0.003, 0.0002], sample_weight=frequency_weights([1, 1999]))
    assert curve.thresholds[[0, 9, 18, 27, -1]].tolist() == [1e-5, 1e-4, 1e-3, 0.01, 0.99]
    assert curve.net_benefit[18] == pytest.approx(1 / 2000)


@pytest.mark.slow
def test_dask_arrays_are_read_in_parts():
    da = pytest.importorskip("dask.array")
    found = decision_curve(da.from_array(Y, 120), da.from_array(P, 120))
    np.testing.assert_allclose(found.net_benefit, decision_curve(Y, P).net_benefit)


def test_the_tabular_forms():
    pytest.importorskip("pandas")
    curve = decision_curve([1, 0, 0, 0], [0.9, 0.6, 0.1, 0.1], thresholds=[0.05, 0.2, 0.55])
    assert curve.to_frame().loc[0.2].to_dict() == {"net_benefit": 0.1875, "treat_all": 0.0625}
    assert str(curve).endswith("at 1 of 3 thresholds, and worse than one of those at 1.")
    assert "<td>+0.1250</td>" in curve._repr_html_()
    assert len(str(decision_curve(Y, P)).splitlines()) < 30


@pytest.mark.parametrize("thresholds", [[1.0], [-0.1], [np.nan], [], [[0.1]], ["a"], 10])
def test_bad_thresholds_are_refused(thresholds):
    with pytest.raises(ValueError, match="thresholds must"):
        decision_curve(Y, P, thresholds=thresholds)


def test_a_tiny_threshold_is_rounded_as_the_forecasts_were():
    p = np.float16([3e-6, 0])
    found = decision_curve([1, 0], p, thresholds=[1e-9, 3e-6])
    assert list(found.net_benefit) == [0.5, 0.5]
