"""Time a call beside a peer's, in this process."""

import tracemalloc

import numpy as np

from calibre._bench.basics import timed

from .harness import reported


def race(
    title, n, ours, peer, theirs, target=None, difference=None, tolerance=1e-9, rounds=5, **more
):
    """Time two calls in turn, so that a busy machine slows both, and keep the best of each.

    The peak is what ``tracemalloc`` sees. ``more`` goes into the record.
    """
    answers = ours(), theirs()
    seconds, peer_seconds = np.min(
        [[timed(f)[0] for f in (ours, theirs)] for _ in range(rounds)], 0
    )
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = {"seconds": seconds, "peak": peak, "peer": peer, "peer_seconds": peer_seconds}
    if difference:
        found |= {"difference": float(difference(*answers)), "tolerance": tolerance}
    return reported(title, n, target=target, **found, **more)
