"""The one temperature that minimises the log loss of a softmax (Guo et al. 2017).

For (n, k) logits z and ``beta = 1 / temperature``, the loss is the weighted mean of
``logsumexp(beta * z) - beta * z[label]``. It is convex in beta, and its derivatives are the
cumulants of z under the softmax, which one pass gives together.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.rows import Rows
from .._types import Array
from ..backends._api import Backend, Floats, SoftmaxSums, add_all, shifted_logits
from .newton import Local, minimise, pilot


def softmax(backend: Backend, x: Array, logits: bool, temperature: float) -> Array:
    xp = backend.xp
    with np.errstate(under="ignore"):
        odds = xp.exp(shifted_logits(xp, backend.widen(x), logits) / temperature)
        return odds / xp.sum(odds, axis=1, keepdims=True)


def _curvature(sums: SoftmaxSums) -> float:
    """Return the mean curvature on the way to the minimum of the loss's fourth-order series.

    A Newton step with it quadruples the correct digits, which saves a pass over the rows. Far from
    the minimum the series is no guide, and the plain curvature is returned.
    """
    curvature = plain = max(sums.variance, 0.0)
    for _ in range(8):
        if not abs(sums.slope) < 0.2 * curvature:
            return plain
        step = -sums.slope / curvature
        curvature = plain + sums.third * step / 2 + sums.fourth * step**2 / 6
    return curvature if plain / 2 < curvature < 2 * plain else plain


class Tempered(NamedTuple):
    temperature: float
    at_bound: bool
    n_left_out: int
    """Rows that give their own class a probability of zero, which no temperature changes."""


def fit_temperature(rows: Rows, logits: bool, max_log: float) -> Tempered | None:
    """Minimise over the inverse temperature, in which the loss is convex.

    Returns ``None`` if every row has to be left out.
    """
    lowest, highest = math.exp(-max_log), math.exp(max_log)
    seen: list[SoftmaxSums] = []

    def objective(rows: Rows, point: Floats) -> Local:
        beta = float(point[0])

        def part(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            return be.softmax_sums(logits, 0.0, beta, x, y, w)

        sums = SoftmaxSums(*rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=True))
        seen.append(sums)
        weight = sums.weight or 1.0
        slope, curvature = sums.slope / weight / beta, _curvature(sums) / weight / beta**2
        return Local(sums.loss / weight, np.array([slope]), np.array([[curvature]]))

    beta = np.ones(1)
    for part in (pilot(rows), rows):
        if part is not None:
            beta = minimise(partial(objective, part), beta, lowest, highest)
    last = seen[-1]
    if last.weight == 0:
        return None
    # If every row's own class is on top the loss falls for ever, though soon too little to see.
    found = highest if last.own == 0 and last.slope < 0 else float(beta[0])
    at_bound = math.isclose(found, lowest) or math.isclose(found, highest)
    return Tempered(1 / found, at_bound, int(last.n_left_out))
