"""``score_stability`` beside summarising both sides, and beside a plain index in NumPy."""

import numpy as np

import calibre
from calibre._bench.basics import forecasts

from .race import race


def _plain_psi(old, new):
    edges = np.quantile(old, np.arange(1, 10) / 10)
    a, b = (np.bincount(np.searchsorted(edges, x), minlength=10) / x.size for x in (old, new))
    return np.sum((a - b) * np.log(a / b))


def _races(n):
    (old, old_y), (new, new_y) = forecasts(n), forecasts(n, seed=1)
    new = new**1.2

    def ours():
        return calibre.score_stability(old, new).psi

    def summaries():
        return calibre.summarize(old_y, old), calibre.summarize(new_y, new)

    yield race("`score_stability`", n, ours, "two summaries", summaries)
    plain = "NumPy, with no test", lambda: _plain_psi(old, new)
    yield race("`score_stability`", n, ours, *plain, None, lambda a, b: abs(a - b), 5e-3)


def stability():
    for n in (10**3, 10**5, 10**7):
        yield from _races(n)
