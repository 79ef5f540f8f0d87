"""The fused pass of vector and matrix scaling, against plain formulas."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from calibre.backends._api import Scaling, ScalingSums

from ..oracles import classes, close
from .test_primitives import both


def plain(scaling, scores, labels):
    """Return the probabilities and the sums, for labels that carry the weights."""
    scores = scores.astype(float)
    with np.errstate(divide="ignore"):
        z = scores if scaling.logits else np.log(scores + scaling.smoothing)
    masked = np.isinf(z)
    if scaling.logits and scaling.smoothing:
        z = np.where(masked, -np.inf, np.log(softmax(z, axis=1) + scaling.smoothing))
    x = log_softmax(scaling.beta * z, axis=1)
    f, x = np.maximum(x, scaling.floor), np.where(masked, 0, x)
    z = scaling.scale * x + scaling.slopes * f + scaling.intercepts
    z = z if scaling.cross is None else z + f @ scaling.cross.T
    log_p = log_softmax(np.where(masked, -np.inf, z), axis=1)
    p, labels = np.exp(log_p), np.where(masked, 0, labels)
    weight = labels.sum(axis=1, keepdims=True)
    residual, curve = weight * p - labels, weight * p * (1 - p)
    variance = (p * x**2).sum(axis=1) - (p * x).sum(axis=1) ** 2
    totals = -(labels * np.where(masked, 0, log_p)).sum(), (residual * x).sum()
    by_class = np.sum([residual, residual * f, curve, curve * f, curve * f**2], axis=1)
    by_cross = [] if scaling.cross is None else (residual.T @ f).ravel()
    return p, np.concatenate([[*totals, weight[:, 0] @ variance], by_class.ravel(), by_cross])


@pytest.mark.parametrize(("n", "k"), [(1, 2), (300, 3), (53, 31), (31, 45)])
@pytest.mark.parametrize("matrix", [False, True])
def test_sums_and_probabilities_match_the_formula(on, n, k, matrix):
    rng = np.random.default_rng(n)
    p, y, logits = classes(n, k)
    p[::3, 0], logits[::3, 0] = 0, -np.inf
    w, soft = np.arange(1, n + 1) % 3.0, rng.dirichlet(np.ones(k), n)
    slopes, intercepts = rng.normal(0, 0.2, (2, k))
    cross = rng.normal(0, 0.05, (k, k)) if matrix else None
    for x, are_logits, smoothing, labels, weights in [
        (logits, True, 0.0, y, None),
        (logits.astype(np.float32), True, 0.01, soft, w),
        (p, False, 0.0, soft.astype(np.float32), None),
        (p.astype(np.float32), False, 0.01, y, w),
    ]:
        scaling = Scaling(are_logits, smoothing, 0.7, -4.0, 1.2, slopes, intercepts, cross)
        shares = np.eye(k)[labels] if labels.ndim == 1 else labels.astype(float)
        chances, sums = plain(scaling, x, shares if weights is None else shares * w[:, None])
        found = both(on, "scaling_sums", scaling, x, labels, weights)[0]
        np.testing.assert_allclose(found, sums, rtol=1e-10, atol=1e-10)
        assert (ScalingSums.unpack(found, k).by_cross is not None) == matrix
        found = both(on, "mapped", scaling, x)[0]
        close(found, chances)
        np.testing.assert_array_equal(found == 0, chances == 0)
