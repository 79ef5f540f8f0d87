"""The validation statistics, against statsmodels, scikit-learn and their formulas."""

import json

import numpy as np
import pytest
from scipy.special import expit, logit, ndtri
from sklearn.metrics import roc_auc_score

from calibre import CalibrationWarning, frequency_weights, sampling_weights, validation_statistics

pytest.importorskip("pandas")
NAMES = ["slope", "intercept", "observed_expected", "auc", "ici", "e50", "e90", "spiegelhalter_z"]
Z = ndtri(0.975)


@pytest.fixture
def sm():
    return pytest.importorskip("statsmodels.api")


def rows(n=1500, slope=0.7, shift=-0.3, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(-0.5, 1.5, n)
    return (rng.random(n) < expit(shift + slope * z)).astype(int), expit(z)


def table(*columns, **options):
    return validation_statistics(*columns, **options).to_frame().to_numpy()


@pytest.mark.parametrize("weighted", [False, True])
def test_the_regressions_are_statsmodels(sm, weighted):
    y, p = rows()
    w = np.random.default_rng(1).uniform(0.5, 4, y.size) if weighted else np.ones(y.size)
    found = validation_statistics(y, p, sample_weight=sampling_weights(w))
    model = {"family": sm.families.Binomial(), "var_weights": w}
    fits = {
        "slope": sm.GLM(y, sm.add_constant(logit(p)), **model),
        "intercept": sm.GLM(y, np.ones(y.size), offset=logit(p), **model),
    }
    for name, glm in fits.items():
        robust = glm.fit(cov_type="HC0")
        error = robust.bse[-1] if weighted else max(robust.bse[-1], glm.fit().bse[-1])
        assert getattr(found, name) == pytest.approx(robust.params[-1], rel=1e-7)
        assert np.ptp(found.intervals[name]) == pytest.approx(2 * Z * error, rel=0.01)
    assert found.auc == pytest.approx(roc_auc_score(y, p, sample_weight=w), rel=1e-12)
    assert found.observed_expected == pytest.approx(w @ y / (w @ p), rel=1e-12)


def test_grouped_intervals_are_cluster_robust(sm):
    rng, (_, p) = np.random.default_rng(0), rows(3000)
    groups = np.arange(3000) // 10
    y = (rng.random(300)[groups] < p).astype(int)
    found = validation_statistics(y, p, groups=groups)
    fit = sm.Logit(y, sm.add_constant(logit(p))).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, disp=0
    )
    assert np.ptp(found.intervals["slope"]) == pytest.approx(2 * Z * fit.bse[1], rel=0.03)
    np.testing.assert_allclose(table(y, p, groups=groups)[:, 0], table(y, p)[:, 0])


def test_copies_in_one_group_add_no_evidence():
    y, p = rows()
    at = np.repeat(np.arange(y.size), 5)
    once, copied = (np.diff(t[:7, 1:]) for t in (table(y, p), table(y[at], p[at], groups=at)))
    np.testing.assert_allclose(copied, once, rtol=0.2)


@pytest.mark.parametrize(
    ("n", "digits", "tolerance"), [(100, 16, 1e-9), (2000, 2, 1e-9), (4000, 16, 1e-4)]
)
def test_the_distances_are_those_of_lowess(sm, n, digits, tolerance):
    y, p = rows(n)
    p = p.round(digits).clip(0.01, 0.99)
    sizes = np.abs(sm.nonparametric.lowess(y, p, it=0, return_sorted=False) - p)
    expected = sizes.mean(), *np.quantile(sizes, [0.5, 0.9])
    np.testing.assert_allclose(table(y, p)[4:7, 0], expected, atol=tolerance, rtol=0)


def test_auc_and_z_follow_their_formulas():
    y, p = rows()
    p = p.round(1).clip(0.05, 0.95)
    found = validation_statistics(y, p)
    wins = (np.sign(p[y == 1, None] - p[y == 0]) + 1) / 2
    error = np.sqrt(sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)))
    assert found.auc == pytest.approx(wins.mean())
    assert np.ptp(found.intervals["auc"]) == pytest.approx(2 * Z * error, rel=0.01)
    z = (y - p) @ (1 - 2 * p) / np.sqrt(np.sum((1 - 2 * p) ** 2 * p * (1 - p)))
    assert found.spiegelhalter_z == pytest.approx(z)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("kind", [None, frequency_weights, sampling_weights])
def test_every_backend_agrees(on, kind, grouped):
    y, p = rows()
    p, w = p.astype(np.float32), np.arange(y.size) % 4
    groups = np.arange(y.size) // 2 if grouped else None
    found = table(on(y), on(p), groups=on(groups), sample_weight=kind and kind(on(w)))
    expected = table(y, p.astype(float), groups=groups, sample_weight=kind and kind(w))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("counts", [np.arange(1500) % 4, np.full(1500, 3)])
def test_counts_are_repeated_rows(counts):
    y, p = rows()
    at = np.repeat(np.arange(y.size), counts)
    found = table(y, p, sample_weight=frequency_weights(counts))
    np.testing.assert_allclose(found, table(y[at], p[at]), rtol=1e-6)
    with pytest.raises(ValueError, match="must be declared"):
        table(y, p, sample_weight=counts)


def test_only_ratios_of_sampling_weights_matter():
    y, p = rows()
    w = np.where(y, 1.0, 20.0)
    first, *others = (
        table(y, p, sample_weight=sampling_weights(w * s)) for s in (1, 1e-180, 1e180)
    )
    np.testing.assert_allclose(others, [first, first], rtol=1e-6)


@pytest.mark.parametrize(
    ("slope", "shift", "verdict"),
    [
        (1, 0, "Allowing for three tests, the mean, the slope and the curve are within noise."),
        (1, -0.5, "The forecasts are too high on average."),
        (1.6, 1, "The forecasts are too low on average and too cautious."),
        (0.5, -1, "The forecasts are too high on average and too extreme."),
        (-1, -1, "The forecasts are in reverse order."),
    ],
)
def test_the_verdict_has_the_direction(slope, shift, verdict):
    found = validation_statistics(*rows(4000, slope, shift))
    assert str(found).splitlines()[-1] == verdict
    assert verdict in found._repr_html_()
    assert found.ici > 0
    assert (found.intervals["ici"][0] == 0) == ((slope, shift) == (1, 0))


def test_frames_and_dicts():
    found = validation_statistics(*rows(), level=0.8)
    frame = found.to_frame()
    assert (list(frame.index), list(frame)) == (NAMES, ["estimate", "lower", "upper"])
    assert (frame["lower"] <= frame["estimate"]).all() and (
        frame["estimate"] < frame["upper"]
    ).all()
    assert json.loads(json.dumps(found.to_dict()))["auc"] == dict(frame.loc["auc"])
    assert (np.diff(frame.to_numpy()[:, 1:]) < np.diff(table(*rows())[:, 1:])).all()


@pytest.mark.parametrize(
    ("y", "p", "undefined"),
    [
        ([0] * 4, [0.1, 0.2, 0.3, 0.4], "slope intercept auc"),
        ([1], [0.3], "slope intercept auc"),
        ([0, 0, 1, 1], [0.1, 0.2, 0.2, 0.4], "slope"),
        ([0, 1] * 30, [0.5] * 60, "slope spiegelhalter_z"),
        ([0, 1] * 30, [0, 1] * 30, "slope intercept spiegelhalter_z"),
        ([0, 0], [0, 0], "slope intercept observed_expected auc spiegelhalter_z"),
    ],
)
def test_what_is_undefined_is_nan_with_a_warning(on, y, p, undefined):
    with pytest.warns(CalibrationWarning) as caught:
        found = validation_statistics(on(y), on(p, float))
    missing = found.to_frame().isna().any(axis=1)
    assert list(missing.index[missing]) == undefined.split()
    assert [str(warning.message) for warning in caught] == list(found.cautions)
    titles = [line.split("  ")[0] for line in str(found).splitlines() if "[-, -]" in line]
    assert ("Gini (2 AUC - 1)" in titles) == ("auc" in undefined)
    titles = [title for title in titles if "Gini" not in title]
    assert len(titles) == len(undefined.split())
    assert f"do not define the {', '.join(titles)}:" in found.cautions[-1]


def test_forecasts_of_certainty_are_left_out_of_the_regressions():
    y, p = rows()
    expected = table(y, p)[:2, 0]
    np.testing.assert_allclose(table([*y, 0, 1], [*p, 0, 1])[:2, 0], expected)
    with pytest.warns(CalibrationWarning, match="1 forecast.s. of exactly 0 or 1 were wrong"):
        np.testing.assert_allclose(table([*y, 1], [*p, 0])[:2, 0], expected)


def test_too_few_events_or_groups():
    y, p = rows()
    with pytest.warns(CalibrationWarning, match="too few.* 3 events"):
        validation_statistics(np.arange(y.size) < 3, p)
    with pytest.warns(CalibrationWarning, match="too few.* in effect 4 groups"):
        validation_statistics(y, p, groups=np.arange(y.size) % 5)
    with pytest.raises(ValueError, match="at least two groups"):
        validation_statistics(y, p, groups=np.zeros(y.size))
