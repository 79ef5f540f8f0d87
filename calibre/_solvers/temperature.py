"""The one temperature that minimises the log loss of a softmax (Guo et al. 2017).

For (n, k) logits z and ``beta = 1 / temperature``, the loss is the weighted mean of
``logsumexp(beta * z) - beta * z[label]``. It is convex in beta, and its derivatives are the
cumulants of z under the softmax, which one pass gives together.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._types import Array, Auto
from ..backends._api import EPS, NEVER, Backend, Floats, SoftmaxSums, add_all, shifted_logits
from .newton import Quadratic, minimise, separable_loss
from .smoothing import GRID, choose_smoothing
from .training_sets import pilot

_EXACT_REACH, _ROUGH_REACH = 1e-3, 0.1
"""Within this share t of a pass's beta, its series replaces a pass, and errs by about t**4."""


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


def _shifted(sums: SoftmaxSums, t: float) -> SoftmaxSums:
    """Return the loss and its first two derivatives at ``beta * (1 + t)``, from their series."""
    loss, slope, variance, third, fourth = sums[:5]
    return sums._replace(
        loss=loss + t * (slope + t * (variance / 2 + t * (third / 6 + t * fourth / 24))),
        slope=(slope + t * (variance + t * (third / 2 + t * fourth / 6))) * (1 + t),
        variance=(variance + t * (third + t * fourth / 2)) * (1 + t) ** 2,
    )


def _soft_sums(
    be: Backend, logits: bool, smoothing: float, beta: float, x: Array, y: Array, w: Array | None
) -> Floats:
    """Return the sums for soft labels, as if each row were repeated for each class's share.

    Only the terms at the true class differ from those of a label on the row's top class.
    """
    xp = be.xp
    z, shares = shifted_logits(xp, be.widen(x), logits, smoothing), be.widen(y)
    shares = shares if w is None else shares * xp.reshape(w, (-1, 1))
    lost = (z == NEVER) & (shares > 0)
    shares = xp.where(lost, xp.zeros_like(shares), shares)
    top, weight = be.row_summary(z).column, xp.sum(shares, axis=1)
    sums = SoftmaxSums(*be.softmax_sums(logits, smoothing, beta, x, top, weight))
    at_labels = beta * float(xp.sum(shares * z))
    sums = sums._replace(loss=sums.loss - at_labels, slope=sums.slope - at_labels, own=at_labels)
    return np.array(sums._replace(n_left_out=be.count_nonzero(xp.any(lost, axis=1))))


class Tempered(NamedTuple):
    """A fitted temperature."""

    temperature: float
    at_bound: bool
    n_left_out: int
    """Rows that give their own class a probability of zero, which no temperature changes."""
    loss: float
    """The mean log loss, with those rows at the usual clip."""


def fit_temperature(
    rows: Rows,
    logits: bool,
    max_log: float,
    smoothing: float = 0.0,
    known: Mapping[float, float] | None = None,
    rough: bool = False,
) -> Tempered | None:
    """Minimise over the inverse temperature, in which the loss is convex.

    ``known`` maps smoothings to temperatures fitted before, and the nearest gives the start.
    A ``rough`` fit to n rows errs by about 1 / n. Returns ``None`` if every row has to be left out.
    """
    lowest, highest = math.exp(-max_log), math.exp(max_log)
    reach = min(_ROUGH_REACH, len(rows) ** -0.25) if rough else _EXACT_REACH
    passes: list[tuple[float, SoftmaxSums]] = []
    seen: list[SoftmaxSums] = []

    def objective(rows: Rows, point: Floats) -> Quadratic:
        beta = float(point[0])

        def part(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            total = partial(_soft_sums, be) if y.ndim == 2 else be.softmax_sums
            return total(logits, smoothing, beta, x, y, w)

        if not passes or abs(beta / passes[-1][0] - 1) > reach:
            whole = not rows.has_soft_labels
            totals = rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=whole)
            passes.append((beta, SoftmaxSums(*totals)))
        sums = _shifted(passes[-1][1], beta / passes[-1][0] - 1)
        seen.append(sums)
        weight = sums.weight or 1.0
        slope, curvature = sums.slope / weight / beta, _curvature(sums) / weight / beta**2
        return Quadratic(sums.loss / weight, np.array([slope]), np.array([[curvature]]))

    known = known or {}
    nearest = min(sorted(known), key=lambda value: abs(value - smoothing), default=None)
    beta = np.array([1.0 if nearest is None else 1 / known[nearest]])
    for part in (None if nearest == smoothing else pilot(rows), rows):
        if part is not None:
            enough = separable_loss(part)
            passes.clear()
            beta = minimise(partial(objective, part), beta, lowest, highest, low_enough=enough)
    last = seen[-1]
    if last.weight == 0:
        return None
    at_bound = math.isclose(beta[0], lowest) or math.isclose(beta[0], highest)
    left_out = rows.total_weight - last.weight if last.n_left_out else 0.0
    loss = (last.loss - left_out * math.log(EPS)) / rows.total_weight
    return Tempered(1 / float(beta[0]), at_bound, int(last.n_left_out), loss)


@dataclass
class Temperatures:
    """Fits the temperature of one set of rows, once for each smoothing that is asked for."""

    rough: bool = False
    known: dict[float, float] = field(default_factory=dict)
    """Temperatures by smoothing, from which fits start."""
    _fits: dict[tuple[float, bool, float | Auto], tuple[Tempered, float]] = field(
        default_factory=dict
    )

    def fit(
        self, rows: Rows, logits: bool, max_log: float, smoothing: float | Auto
    ) -> tuple[Tempered, float]:
        """Return the fit, and the smoothing that it was given or that suits it best."""
        if (max_log, logits, smoothing) in self._fits:
            return self._fits[max_log, logits, smoothing]

        def fitted(part: Rows, value: float, rough: bool) -> Tempered | None:
            fit = fit_temperature(part, logits, max_log, value, self.known, rough)
            if fit is not None and not fit.at_bound and fit.loss > separable_loss(part):
                self.known[value] = fit.temperature
            return fit

        def mean_loss(part: Rows, value: float) -> float:
            fit = fitted(part, value, rough=True)
            return math.inf if fit is None else fit.loss

        value = choose_smoothing(rows, mean_loss) if smoothing == "auto" else float(smoothing)
        fit = fitted(rows, value, self.rough)
        if fit is not None and fit.n_left_out and smoothing == "auto" and not logits:
            # A sample missed these rows, whose loss would be infinite without some smoothing.
            value = GRID[-1]
            fit = fitted(rows, value, self.rough)
        if fit is None:
            raise ValueError(
                "X must give some row's true class a positive probability, found none."
            )
        self._fits[max_log, logits, smoothing] = self._fits[max_log, logits, value] = fit, value
        return fit, value
