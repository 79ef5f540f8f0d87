"""Censoring weights and a Brier score, beside three survival libraries.

The peers are scikit-survival, hazardous and tausurv, in an environment of their own. Answers are
compared without ties, on which all four libraries differ.
"""

from functools import partial
from importlib.metadata import version

import numpy as np

import calibre

from ..audit.censoring import FollowUp, risks
from .harness import apart
from .peer import peer_python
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


PEERS = {"scikit-survival": _sksurv, "hazardous": _hazardous, "tausurv": _tausurv}


def _races(cases):
    """Each case has a number of rows, and says whether times are tied, as whole days are."""
    records = []
    for n, is_tied in cases:
        rng = np.random.default_rng(0)
        risk = risks(rng, n)
        time, event = FollowUp(0.3, 1).draw(rng, risk, risk)
        time = np.ceil(time * 730.5) / 730.5 if is_tied else time
        event[np.argsort(time)[-2:]] = 1  # scikit-survival needs a curve that stays above 0
        target = 5 if n >= 10**6 else 2
        for peer in PEERS:
            theirs = PEERS[peer](time, event, 1 - risk[:, None])
            for strata in (None, "auto"):
                ours = partial(_ours, time, event, risk, strata)
                difference = None if strata or is_tied else lambda a, b: abs(a - b)
                title = f"Weighted Brier{', tied' * is_tied}{', stratified' * bool(strata)}"
                record = race(title, n, ours, peer, theirs, target, difference, 1e-5, rounds=3)
                records.append(record | {"versions": {peer: version(peer)}})
    return records


def censoring(cases=((1000, False), (10**6, False), (10**6, True))):
    yield from apart(_races, cases, python=peer_python("survival"))
