"""Proper scores, the reliability diagram and the decomposition."""

import numpy as np
import pytest
from sklearn import metrics

from calibre import brier_score, corp_reliability, log_loss, score_decomposition

from .. import oracles
from ..oracles import X4, Y4, close, sample


@pytest.mark.parametrize("kind", ["logistic", "weights", "saturated"])
def test_against_plain_definitions(on, kind, small_batches):
    p, y, w = sample(kind, 400)
    wide = p.astype(float)
    given = {"y_true": on(y), "y_pred": on(p), "sample_weight": on(w)}
    refit = np.interp(p, *oracles.isotonic(p, y, w))
    base = np.full(400, np.average(y, weights=w))
    for name, ours, theirs in [
        ("brier", brier_score, metrics.brier_score_loss),
        ("log", log_loss, metrics.log_loss),
    ]:
        s, s_refit, s_base = (
            theirs(y, forecast, sample_weight=w) for forecast in (wide, refit, base)
        )
        close(ours(**given), s)
        parts = score_decomposition(**given, score=name)
        close(list(parts.values()), [s, s - s_refit, s_base - s_refit, s_base])
        assert {type(value) for value in parts.values()} == {float}
    diagram = corp_reliability(**given)
    scores, weight, _ = oracles.pooled(p, y, w)
    close(on.host(diagram.prediction_values), scores, 0)
    close(on.host(diagram.prediction_weights), weight)
    close(on.host(diagram.event_probabilities), oracles.isotonic(p, y, w)[1])
    close(on.host(diagram(on(p))), refit)


def test_a_loss_of_ones_own(on):
    p, y, w = (on(column) for column in sample("weights", 200))
    found = score_decomposition(y, p, score=lambda y, p: (y - p) ** 2, sample_weight=w)
    assert found == pytest.approx(score_decomposition(y, p, sample_weight=w))
    with pytest.raises(ValueError, match=r"score\(y, p\) must have shape"):
        score_decomposition(y, p, score=lambda y, p: 0.5)
    with pytest.raises(ValueError, match="score must be"):
        score_decomposition(y, p, score="ece")


def test_matrices(on, small_batches):
    rng = np.random.default_rng(0)
    p, y, w = rng.dirichlet(np.ones(4), 99), rng.integers(0, 4, 99), rng.random(99)
    close(log_loss(on(y), on(p), sample_weight=on(w)), metrics.log_loss(y, p, sample_weight=w))
    close(brier_score(on(y), on(p, np.float32)), np.mean(np.sum((p - np.eye(4)[y]) ** 2, 1)), 1e-7)
    with pytest.raises(ValueError, match="rows that sum to 1"):
        log_loss(on(y), on(p * 0.9))
    with pytest.raises(ValueError, match="class labels from 0 to 3"):
        log_loss(on(y + 1), on(p))


def test_the_log_score_states_its_clip(on):
    y = on([1, 0])
    close(log_loss(y, on([1e-300, 0.5])), 18.368, 1e-3)
    close(log_loss(y, on([0, 0.5], np.float32)), 18.368, 1e-3)
    close(score_decomposition(y, on([1e-300, 0.5]), score="log", eps=0)["mean_score"], 345.73, 1e-2)
    assert log_loss(y, on([0, 0.5]), eps=0) == np.inf
    assert log_loss(y, on([1.0, 0]), eps=0) == 0
    assert log_loss(y, on([0.0, 0]), eps=0, sample_weight=on([0, 1])) == 0


@pytest.mark.parametrize("weight", [1e308, 5e-324])
def test_extreme_weights(on, weight):
    y, p, w = on([*Y4, 1]), on([*X4, 0]), on([weight] * 4 + [0])
    close(brier_score(y, p, sample_weight=w), 0.275)
    close(score_decomposition(y, p, sample_weight=w)["uncertainty"], 0.25)
    close(on.host(corp_reliability(y, p, sample_weight=w).event_probabilities), [0, 0.5, 0.5, 1])


def test_probabilities_and_labels(on):
    with pytest.warns(UserWarning, match="clipped"):
        assert brier_score(on([0, 1]), on([-1e-4, 1 + 2**-52])) == 0
    with pytest.raises(ValueError, match=r"y_pred must hold probabilities.*1\.001"):
        brier_score(on([0, 1]), on([0, 1.001]))
    with pytest.raises(ValueError, match=r"0/1 labels.*-1/1"):
        brier_score(on([-1, 1]), on([0, 1]))
    with pytest.raises(ValueError, match="Labels come first"):
        score_decomposition(on(X4), on(Y4))
