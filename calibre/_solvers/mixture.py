"""The weights of a mixture of forecasts that make held-out outcomes most likely.

With ``chances[i, m]`` the probability that member m gave to outcome i, maximise

    sum_i counts[i] * log(chances[i] @ weights) + prior * sum_m log(weights[m])

over weights that sum to 1. The second term is ``prior`` pseudo-rows that only member m explains.
"""

import numpy as np

from ..backends._api import Floats
from .newton import Quadratic, minimise


def mixture_weights(chances: Floats, counts: Floats, prior: Floats) -> Floats:
    """Return the weights. Every outcome must have a positive chance under some member."""
    total = counts.sum() + prior.sum()
    shares, prior = counts / total, prior / total
    chances = chances / chances.max(axis=1, keepdims=True)

    # Adding sum(weights) to the loss makes its free minimum sum to 1, so only bounds are needed.
    def objective(weights: Floats) -> Quadratic:
        mixed = chances @ weights
        ratios = chances / mixed[:, None]
        loss = weights.sum() - shares @ np.log(mixed) - prior @ np.log(weights)
        hessian = (ratios.T * shares) @ ratios + np.diag(prior / weights**2)
        return Quadratic(loss, 1 - shares @ ratios - prior / weights, hessian)

    # At the minimum no weight is under its prior's share.
    weights = minimise(objective, np.full(prior.size, 1 / prior.size), prior)
    return weights / weights.sum()
