"""Minimise a convex loss: by Newton's method with bounds if it has few unknowns, or else by L-BFGS.

The objective sums over the rows on their device; the step is found here, on the host.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._inputs.rows import Rows
from .._utils.messages import warn
from ..backends._api import Floats, small_algebra

_MOST_STEPS = 300
_RELATIVE, _LEAST_GAIN = 1e-11, 1e-15
"""The search ends when a step promises less than this, relative to the loss or absolutely.
Separable data have no minimum, and end on the absolute limit."""
_ROUNDING = 1e-8
"""A promised gain under this share of the loss may be lost in the rounding of its sum."""
_FLOAT32_ROUNDING = 1e-6
"""The same, for a kernel that computes in float32."""
_DAMPING = 1e-13


class Quadratic(NamedTuple):
    """A mean loss, of order 1 or less, and its derivatives at one point.

    Separate problems can share their steps. The loss is then their sum, and the point, the gradient
    and the Hessian have a leading axis, with an entry for each.
    """

    loss: float
    gradient: Floats
    hessian: Floats


def _has_fallen(before: float, after: float, gain: float, slope: float, share: float) -> bool:
    """Say whether a convex loss fell enough over a ``share`` of a step, by Armijo's rule.

    Its derivative along the whole step is ``-gain`` at the start, and ``slope`` at the new point.
    """
    if after <= before - 1e-4 * share * gain or slope < 0:
        return True
    # Where rounding hides the change, the mean of the two slopes shows it.
    return abs(after - before) <= _FLOAT32_ROUNDING * before and slope <= gain / 2


def _bounded_step(here: Quadratic, low: Floats, high: Floats) -> Floats:
    """Minimise the quadratic model within bounds on the step, by an active-set method."""
    # Where every row is saturated the curvature vanishes; the floor keeps the step finite.
    curvature = np.maximum(here.hessian.diagonal(0, -2, -1), 1e-12 * np.abs(here.gradient))
    scale = 1 / np.sqrt(np.maximum(curvature, 1e-290))
    identity = np.eye(scale.shape[-1])
    matrix = here.hessian * scale[..., None] * scale[..., None, :]
    matrix = np.where(identity, 1 + _DAMPING, matrix)
    gradient, low, high = here.gradient * scale, low / scale, high / scale
    step, slope = np.zeros(gradient.shape), gradient
    free = ~(((low == 0) & (gradient >= 0)) | ((high == 0) & (gradient <= 0)))
    for _ in range(10 * len(identity)):
        reduced = np.where(free[..., None] & free[..., None, :], matrix, identity)
        move = -np.linalg.solve(reduced, (slope * free)[..., None])[..., 0]
        limit = np.where(move < 0, low, high)
        gap = limit - step
        is_blocked = np.abs(move) > np.abs(gap)
        if is_blocked.any():
            room = np.divide(gap, move, out=np.ones(gap.shape), where=is_blocked)
            share = room.min(axis=-1, keepdims=True)
            hit = is_blocked & (room == share)
            step, free = np.where(hit, limit, step + share * move), free & ~hit
            slope = gradient + (matrix @ step[..., None])[..., 0]
            continue
        step += move
        if free.all():
            break
        slope = gradient + (matrix @ step[..., None])[..., 0]
        pull = np.where(step <= low, -slope, slope) * ~free
        strongest = pull.max(axis=-1, keepdims=True)
        is_pulled = strongest > 1e-12 * np.abs(gradient).max(axis=-1, keepdims=True)
        if not is_pulled.any():
            break
        free |= is_pulled & (pull == strongest)
    return step * scale


def minimise(
    objective: Callable[[Floats], Quadratic],
    start: Floats,
    lower: Floats | float = -np.inf,
    upper: Floats | float = np.inf,
    *,
    rough: bool = False,
    low_enough: float = 0.0,
) -> Floats:
    """Return the minimum within the bounds, or warn and return the best point reached.

    A ``rough`` minimum, good to about six digits, is enough to rank candidates. The search stops at
    a loss under ``low_enough``, since separable data have no minimum.
    """
    tolerance, reach = (1e-6, 0.1) if rough else (_RELATIVE, 1e-3)
    point = start.clip(lower, upper)
    here = objective(point)
    for _ in range(_MOST_STEPS):
        if here.loss < low_enough:
            return point
        step = _bounded_step(here, lower - point, upper - point)
        gain = -float(np.vdot(here.gradient, step))
        if gain <= tolerance * here.loss + _LEAST_GAIN:
            # Near a minimum one more step doubles the digits, and needs no pass to check it.
            short = np.abs(step).max() <= reach * (1 + np.abs(point).max())
            return (point + step).clip(lower, upper) if short else point
        share = 1.0
        while share > 1e-20:
            trial = (point + share * step).clip(lower, upper)
            there = objective(trial)
            if _has_fallen(here.loss, there.loss, gain, (there.gradient * step).sum(), share):
                break
            if gain <= _ROUNDING * here.loss:
                return point
            share /= 2 if share > 0.1 else 10
        else:
            break
        point, here = trial, there
    warn("The Newton solver stopped short of the minimum, so the fit may not be the best one.")
    return point


def separable_loss(rows: Rows) -> float:
    """Return a mean log loss that only a fit with no misclassified row can fall below."""
    return 0.0 if rows.has_soft_labels else rows.weight_range[0] / rows.total_weight / 2


# SciPy's L-BFGS takes no preconditioner, without which a fit takes several times the passes.

_MOST_LBFGS_STEPS = 3000
_MEMORY = 20
_STEPS_A_PRECONDITIONER = 4
"""The preconditioner is renewed this often. Keeping it until progress stalls costs more passes."""

Inverse: TypeAlias = Callable[[Floats], Floats]
"""A preconditioner, which multiplies by a positive definite approximate inverse Hessian."""
History: TypeAlias = deque[tuple[Floats, Floats, float]]
"""Recent changes s of the point and y of the gradient, with ``s @ y``."""


class Slope(NamedTuple):
    """A mean loss, of order 1 or less, and its gradient at one point."""

    loss: float
    gradient: Floats
    inverse: Callable[[], Inverse]
    """Builds the preconditioner at this point, which may be expensive."""


def _direction(gradient: Floats, inverse: Inverse, history: History) -> tuple[Floats, float]:
    """Return the step and its gain, by the two loops of Nocedal and Wright 2006, algorithm 7.4."""
    step, shares = -gradient, []
    for s, y, product in reversed(history):
        shares.append(s @ step / product)
        step -= shares[-1] * y
    step = inverse(step)
    for (s, y, product), share in zip(history, reversed(shares), strict=True):
        step += (share - y @ step / product) * s
    return step, -float(gradient @ step)


def minimise_lbfgs(
    objective: Callable[[Floats], Slope], start: Floats, tolerance: float, low_enough: float = 0.0
) -> Floats:
    """Return a point whose loss is ``low_enough``, or can fall by about ``tolerance`` of itself."""
    point, here = start, objective(start)
    history: History = deque(maxlen=_MEMORY)
    with small_algebra():
        inverse = here.inverse()
    for number in range(_MOST_LBFGS_STEPS):
        if here.loss < low_enough:
            return point
        enough = tolerance * here.loss + _LEAST_GAIN
        with small_algebra():
            step, gain = _direction(here.gradient, inverse, history)
            if number and number % _STEPS_A_PRECONDITIONER == 0 and gain > enough:
                inverse = here.inverse()
                step, gain = _direction(here.gradient, inverse, history)
        if gain <= enough:
            # Near a minimum one more step adds digits, and needs no pass to check it.
            return point + step if abs(step).max() <= 1e-2 else point
        share = 1.0
        while share > 1e-20:
            there = objective(point + share * step)
            slope = float(there.gradient @ step)
            if _has_fallen(here.loss, there.loss, gain, slope, share):
                break
            if gain <= _ROUNDING * here.loss and share < 0.01:
                return point
            # Go to where the slope would be zero if it were linear, within safe bounds.
            share *= min(0.5, max(0.1, gain / (gain + slope)))
        else:
            break
        s, y = share * step, there.gradient - here.gradient
        if (product := float(s @ y)) > 0:
            history.append((s, y, product))
        point, here = point + s, there
    warn("The solver stopped short of the minimum, so the fit may not be the best one.")
    return point
