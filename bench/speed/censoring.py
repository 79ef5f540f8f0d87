"""Censoring weights and a Brier score, beside each survival library that is installed.

The peers are scikit-survival, hazardous and tausurv, which needs Python 3.12. Answers are compared
without ties, on which all four libraries differ.
"""

import importlib.util
from functools import partial

import numpy as np

import calibre

from ..audit.censoring import FollowUp, risks
from .race import race


def _ours(time, event, risk, strata):
    labels, weights = calibre.outcome_at_horizon(time, event, 1, risk, strata=strata)
    return calibre.brier_score(labels, risk, sample_weight=weights)


def _sksurv(time, event, survival):
    from sksurv.metrics import brier_score
    from sksurv.util import Surv

    records = Surv.from_arrays(event > 0, time)
    return lambda: brier_score(records, records, survival, [1])[1][0]


def _hazardous(time, event, survival):
    from hazardous.metrics import brier_score_survival

    y = {"event": event, "duration": time}
    return lambda: brier_score_survival(y, y, survival, np.ones(1))[0]


def _tausurv(time, event, survival):
    from tausurv.metrics.brier import score

    return lambda: score(time, event, survival, [1.0])[0]


PEERS = {"sksurv": _sksurv, "hazardous": _hazardous, "tausurv": _tausurv}


def censoring(cases=((1000, False), (10**6, False), (10**6, True))):
    """Each case has a number of rows, and says whether times are tied, as whole days are."""
    peers = [name for name in PEERS if importlib.util.find_spec(name)]
    if missing := sorted(set(PEERS) - set(peers)):
        print(f"No comparison with {', '.join(missing)}, which must be installed.")
    for n, is_tied in cases:
        rng = np.random.default_rng(0)
        risk = risks(rng, n)
        time, event = FollowUp(0.3, 1).draw(rng, risk, risk)
        time = np.ceil(time * 730.5) / 730.5 if is_tied else time
        event[np.argsort(time)[-2:]] = 1  # scikit-survival needs a curve that stays above 0
        target = 5 if n >= 10**6 else 2
        for peer in peers:
            theirs = PEERS[peer](time, event, 1 - risk[:, None])
            for strata in (None, "auto"):
                ours = partial(_ours, time, event, risk, strata)
                difference = None if strata or is_tied else lambda a, b: abs(a - b)
                title = f"weights and Brier{', tied' * is_tied}, strata={strata}"
                yield race(title, n, ours, peer, theirs, target, difference, 1e-5, rounds=3)
