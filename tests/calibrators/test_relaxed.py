"""The relaxed fit against a general solver."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from calibre import RelaxedPAVACalibrator

from ..oracles import close, pooled, sample


@pytest.mark.parametrize("increment", [-1e30, -0.2, -0.01, 0, 0.003, 0.5])
@pytest.mark.parametrize("kind", ["logistic", "weights"])
def test_the_relaxed_fit_is_bounded_least_squares(on, kind, increment):
    x, y, w = sample(kind, 60)
    scores, weight, total = pooled(x, y, w)
    sums, root = np.tril(np.ones((scores.size,) * 2)), np.sqrt(weight)
    lower = np.append(-np.inf, np.full(scores.size - 1, max(increment, -9)))
    best = lsq_linear(sums * root[:, None], total / root, (lower, np.inf), "bvls", 1e-14).x
    for clip in (False, True):
        model = RelaxedPAVACalibrator(increment, clip_output=clip).fit(on(x), y, w)
        close(
            on.host(model.transform(on(scores))),
            (sums @ best).clip(*((0, 1) if clip else (None, None))),
        )
