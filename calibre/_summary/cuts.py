"""Where a summary's cells begin.

The bits of the scores form a binary tree, and a cell is one of its nodes. Any two nodes are apart
or nested, so summaries can be added any number of times without blurring. The nodes with the most
weight are split, as in the q-digest (Shrivastava, Buragohain, Agrawal and Suri 2004).

A fixed grid is cut as well. It is about even in log-odds, so that a cell with little weight is
still narrow, and it gives 0 and 1 cells of their own.
"""

import functools

import numpy as np

from ..backends._api import Floats, Integers, floats_of, ranks_of

_FINE_GRID_BUDGET = 1024


@functools.cache
def _grid(steps: int) -> Floats:
    """Cut each doubling from 2**-53 to 2**10 into steps, and beyond those every eighth doubling."""
    fine = np.ldexp(1 + np.arange(steps) / steps, np.arange(-53, 10)[:, None]).ravel()
    sizes = np.concatenate([fine, np.ldexp(1.0, np.arange(-1015, 1024, 8))])
    around_the_ends = [0.0, np.nextafter(0, 1), np.nextafter(1, 2)]
    return np.unique(np.concatenate([-sizes, sizes, 1 - fine[fine < 0.5], around_the_ends]))


def _spread(bits: Integers) -> Integers:
    """Set every bit below the highest one."""
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return bits


def _keys(scores: Floats) -> Integers:
    """Return unsigned integers in the order of the scores."""
    return ranks_of(scores).view(np.uint64) ^ np.uint64(1 << 63)


def node_of(low: Floats, high: Floats) -> Floats:
    """Name the least node that holds two different scores, by where its upper half begins."""
    upper = _keys(high)
    middle = upper & ~(_spread(_keys(low) ^ upper) >> 1)
    return floats_of((middle ^ np.uint64(1 << 63)).view(np.int64))


def _heaviest_nodes(scores: Floats, weight: Floats, budget: int) -> Floats:
    """Return where to split the ``budget`` heaviest nodes over distinct, rising scores.

    Weight is measured on the arcsine scale, as in the t-digest (Dunning and Ertl 2019), so that
    cells are lighter towards both ends.
    """
    keys = _keys(scores)
    below = _spread(keys[:-1] ^ keys[1:])  # the bits that vary in the node of each two neighbours
    first = np.searchsorted(keys, keys[1:] & ~below)
    stop = np.searchsorted(keys, keys[1:] | below, side="right")
    before = np.append(0.0, np.cumsum(weight))
    scale = np.arcsin(np.sqrt(before / before[-1]))
    mass = scale[stop] - scale[first]
    lightest = np.partition(mass, -budget)[-budget] if mass.size > budget else -1.0
    split = np.flatnonzero(mass > lightest)
    return node_of(scores[split], scores[split + 1])


def edges_for(
    scores: Floats, weight: Floats, extent: tuple[float, float], budget: int, keep_all: bool = False
) -> Floats:
    """Return where cells begin, for distinct, rising scores with these weights.

    A score that is heavy, or at either end of the ``extent``, gets a cell of its own. With
    ``keep_all``, every one does.
    """
    grid = _grid(8 if budget >= _FINE_GRID_BUDGET else 2)
    edges = [grid[(grid > extent[0]) & (grid <= extent[1])]]
    if not keep_all:
        edges.append(_heaviest_nodes(scores, weight, budget))
        scores = scores[weight * budget > weight.sum()]
    alone = np.append(scores, extent)
    with np.errstate(over="ignore"):
        found = np.unique(np.concatenate([*edges, alone, np.nextafter(alone, np.inf)]))
    return found[np.isfinite(found)]
