"""Each solver meets the conditions of its optimum, or matches a plain definition, on any rows."""

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

import calibre
from calibre._solvers.mixture import mixture_weights
from calibre._solvers.newton import Quadratic, minimise

from .. import oracles
from ..marks import either_way
from ..oracles import close, pooled
from .strategies import INNER_FORECASTS, SOFT_TARGETS, class_rows, for_all, rows, st

pytestmark = [pytest.mark.backends("numpy", "numba", "portable"), either_way]
# Few rows are often separable, or of one class, which the fits say.
quiet = pytest.mark.filterwarnings("ignore::calibre.CalibrationWarning")
SOFT_ROWS = rows(targets=SOFT_TARGETS)
INNER_ROWS = rows(INNER_FORECASTS, least=4)


@pytest.fixture
def without_prior(monkeypatch):
    for name in ("_is_too_sure", "_is_flat_for_lack_of_events"):
        monkeypatch.setattr(f"calibre.calibrators._logistic.{name}", lambda *_: False)


def fit(model, found):
    if getattr(model, "increasing", True) is None:
        model.set_params(increasing=True)
    return model.fit(found.x, found.y, found.counts)


@quiet
@pytest.mark.parametrize("path", ["sorted", "sort-free"])
@for_all(SOFT_ROWS, st.booleans())
def test_the_isotonic_fit_is_plain_pooling(on, request, path, found, increasing):
    if path == "sort-free":
        request.getfixturevalue("sort_free")
    knots, expected = oracles.isotonic(found.x, found.y, found.counts, increasing)
    close(fit(calibre.IsotonicCalibrator(increasing=increasing), found).transform(knots), expected)


@for_all(rows(INNER_FORECASTS))
def test_the_centered_fit_joins_the_centres_of_the_blocks(on, found):
    expected = np.interp(found.x, *oracles.centered(found.x, found.y, found.counts))
    close(fit(calibre.CenteredIsotonicCalibrator(), found).transform(found.x), expected)


@for_all(SOFT_ROWS, st.integers(0, 60).map(lambda tenths: tenths / 10))
def test_the_nearly_isotonic_fit_is_optimal(on, found, lam):
    knots, weight, total = pooled(found.x, found.y, found.counts)
    values = fit(calibre.NearlyIsotonicCalibrator(lam=lam), found).transform(knots)
    oracles.assert_nearly_optimal(values, weight, total, lam)


@for_all(SOFT_ROWS, st.floats(-0.5, 0.5))
def test_the_relaxed_fit_is_optimal(on, found, increment):
    knots, weight, total = pooled(found.x, found.y, found.counts)
    model = calibre.RelaxedPAVACalibrator(increment, clip_output=False)
    values = fit(model, found).transform(knots)
    slack = np.diff(values) - increment
    multipliers = np.cumsum(total - weight * values)
    assert (slack >= -1e-9).all()
    assert (multipliers >= -1e-9).all()
    close(multipliers[:-1] * slack, 0)
    close(multipliers[-1], 0)


@for_all(rows(INNER_FORECASTS), INNER_FORECASTS)
def test_venn_abers_is_a_refit_with_each_label(on, found, query):
    def refit(label):
        more = np.append(found.x, query), np.append(found.y, label), np.append(found.counts, 1)
        return np.interp(query, *oracles.isotonic(*more))

    interval = fit(calibre.VennAbersCalibrator(), found).predict_interval(query)
    close(interval, [refit(0), refit(1)])


@quiet
@for_all(INNER_ROWS)
def test_platts_gradient_vanishes(on, without_prior, found):
    events = found.counts @ found.y
    others = found.counts.sum() - events
    targets = np.where(found.y, (events + 1) / (events + 2), 1 / (others + 2))
    model = fit(calibre.PlattCalibrator(smoothing=0, increasing="auto"), found)
    residuals = expit(model.slope_ * logit(found.x) + model.intercept_) - targets
    features = np.array([np.ones(len(targets)), logit(found.x)])
    close(np.average(features * residuals, axis=1, weights=found.counts), 0, 1e-5)


@quiet
@for_all(INNER_ROWS)
def test_betas_gradient_vanishes_or_points_at_a_bound(on, without_prior, found):
    model = fit(calibre.BetaCalibrator(smoothing=0), found)
    features = np.array([np.log(found.x), -np.log1p(-found.x), np.ones(len(found.y))])
    residuals = expit(np.array([model.a_, model.b_, model.c_]) @ features) - found.y
    gradient = np.average(features * residuals, axis=1, weights=found.counts)
    bound = np.array([model.a_ == 0, model.b_ == 0, False])
    assert min(model.a_, model.b_) >= 0
    assert (gradient[bound] >= -1e-5).all()
    close(gradient[~bound], 0, 1e-5)


@quiet
@for_all(class_rows())
def test_no_temperature_within_the_bounds_has_a_lower_loss(on, found):
    def loss(temperature):
        chances = softmax(found.x / temperature, axis=1)[np.arange(len(found.y)), found.y]
        return -np.average(np.log(chances), weights=found.counts)

    best = fit(calibre.TemperatureScaler(input="logit"), found).temperature_
    rivals = np.clip([*np.exp(np.linspace(-3, 3, 13)), best * 0.99, best * 1.01], *np.exp([-3, 3]))
    separable_loss = found.counts[found.counts > 0].min() / found.counts.sum() / 2
    assert loss(best) <= max(min(map(loss, rivals)) + 1e-9, separable_loss)


CHANCES = st.lists(st.tuples(*[INNER_FORECASTS] * 3), min_size=1, max_size=20).map(np.array)


@for_all(CHANCES, st.tuples(*[INNER_FORECASTS] * 3).map(np.array))
def test_mixture_weights_are_a_fixed_point_of_em(chances, prior):
    counts = 1.0 + np.arange(len(chances)) % 3
    weights = mixture_weights(chances, counts, prior)
    explained = counts @ (chances * weights / (chances @ weights)[:, None]) + prior
    close(weights, explained / explained.sum(), 1e-6)


@for_all(st.lists(st.integers(-5, 5), min_size=12, max_size=12).map(np.array))
def test_newton_reaches_a_quadratics_minimum_within_bounds(numbers):
    root = numbers[:9].reshape(3, 3) / 5
    hessian = root @ root.T + np.eye(3) / 10
    linear = numbers[9:] / 5

    def objective(at):
        # The solver expects a positive loss.
        return Quadratic(3 + at @ hessian @ at / 2 + linear @ at, hessian @ at + linear, hessian)

    best = minimise(objective, np.full(3, 0.5), 0.0, 1.0)
    # At the minimum, a step down the gradient is undone by the bounds.
    close(np.clip(best - objective(best).gradient, 0, 1), best, 1e-7)
