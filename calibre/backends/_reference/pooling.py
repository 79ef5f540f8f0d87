"""Range sums and pooling of adjacent violators, data-parallel, in the array API standard.

Sums come from a pyramid of pairwise sums. Differences of one running sum would be shorter, but
would lose a light block that follows a heavy one.
"""

from typing import Any

from array_api_compat import device

from .._types import Array, Blocks

_STALLED = 0.875
"""If more than this share of blocks survive a round, the next two rounds use ``_reach``."""


def _halve(xp: Any, values: Array) -> Array:
    """Sum aligned pairs along the last axis; an odd last value stands alone."""
    if values.shape[-1] % 2:
        values = xp.concat([values, xp.zeros_like(values[..., :1])], axis=-1)
    return values[..., 0::2] + values[..., 1::2]


def _pick(xp: Any, values: Array, index: Array, wanted: Array) -> Array:
    """Take ``values[..., index]`` where wanted, and zero elsewhere."""
    picked = xp.take(values, xp.where(wanted, index, xp.zeros_like(index)), axis=values.ndim - 1)
    return xp.where(wanted, picked, xp.zeros_like(picked))


def segment_ends(xp: Any, starts: Array, size: int) -> Array:
    """Return one past the last position of each segment."""
    return xp.concat([starts[1:], xp.full_like(starts[:1], size)])


def segment_sum(xp: Any, values: Array, starts: Array) -> Array:
    """Sum along the last axis, from each of the rising ``starts`` to the next."""
    low, high = starts, segment_ends(xp, starts, values.shape[-1])
    sums: Any = 0.0
    for _ in range(int(xp.max(high - low)).bit_length()):
        left, right = low & 1, high & 1
        sums = sums + _pick(xp, values, low, (left == 1) & (low < high))
        sums = sums + _pick(xp, values, high - 1, (right == 1) & (low < high))
        low, high = (low + left) >> 1, high >> 1
        values = _halve(xp, values)
    return sums


def with_first(xp: Any, flags: Array) -> Array:
    """Turn n - 1 flags between neighbours into n flags on points, by prepending ``True``."""
    return xp.concat([xp.ones(1, dtype=xp.bool, device=device(flags)), flags])


def _reach(xp: Any, sums: Array, barrier: Array) -> Array:
    """Pool each violator with the increasing run before it; flag the remaining boundaries.

    A plain round would pool one point of that rise at a time. This climbs the pyramid and comes
    down again, taking whole nodes while their first point is not below the pooled mean.
    """
    size = sums.shape[1]
    mean = sums[1, :] / sums[0, :]
    falls = mean[1:] <= mean[:-1]
    runs = xp.nonzero(with_first(xp, falls | barrier))[0]
    if runs.shape[0] == 1:
        return ~falls
    floor, drop = runs[:-1], runs[1:]
    floor = xp.where(xp.take(barrier, drop - 1), drop, floor)

    pyramid = [sums]
    while pyramid[-1].shape[1] > 1:
        pyramid.append(_halve(xp, pyramid[-1]))
    levels = list(range(len(pyramid)))
    start, pooled = drop, xp.take(sums, drop, axis=1)
    for step, level in enumerate(levels + levels[::-1]):
        width = 1 << level
        aligned = start % (2 * width) == width if step < len(levels) else start % width == 0
        possible = aligned & (start - width >= floor)
        trial = pooled + _pick(xp, pyramid[level], (start - width) >> level, possible)
        taken = possible & (_pick(xp, mean, start - width, possible) >= trial[1, :] / trial[0, :])
        start = xp.where(taken, start - width, start)
        pooled = xp.where(taken, trial, pooled)

    point = xp.arange(1, size, device=device(sums))
    limit = xp.concat([start, xp.full_like(start[:1], size)])
    return point <= xp.take(limit, xp.searchsorted(drop, point))


def pool_blocks(xp: Any, blocks: Blocks, n_points: int) -> Blocks:
    """Pool blocks until their means rise strictly within each stretch of ``n_points``.

    Each round pools every run of neighbours whose means do not rise. A round that removes little is
    followed by two of :func:`_reach`, one in each direction.
    """
    first, last = blocks.first, blocks.last
    sums = xp.stack([blocks.weight, blocks.total])
    pending: list[str] = []
    while (size := first.shape[0]) > 1:
        problem = first // n_points
        barrier = problem[1:] != problem[:-1]
        side = pending.pop() if pending else None
        if side == "left":
            kept = _reach(xp, sums, barrier)
        elif side == "right":
            mirror = xp.flip(xp.stack([sums[0, :], -sums[1, :]]), axis=1)
            kept = xp.flip(_reach(xp, mirror, xp.flip(barrier)))
        else:
            mean = sums[1, :] / sums[0, :]
            kept = (mean[1:] > mean[:-1]) | barrier
        starts = xp.nonzero(with_first(xp, kept))[0]
        if starts.shape[0] == size:
            if side is None:
                break
            continue
        if side is None and starts.shape[0] > _STALLED * size and size > 64:
            pending = ["right", "left"]
        sums = segment_sum(xp, sums, starts)
        first, last = xp.take(first, starts), xp.take(last, segment_ends(xp, starts, size) - 1)
    return Blocks(first, last, sums[0, :], sums[1, :])
