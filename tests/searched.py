"""The rule by which a calibrator selects its own parameters, as a plain loop."""

import itertools

import numpy as np

import calibre


def first_near_tie(factory, grid, x, y, cv=5):
    candidates = [dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())]
    losses = []
    for candidate in candidates:
        p = calibre.cross_val_calibrate(factory(**candidate), x, y, cv=cv)
        losses.append(-np.log(np.where(y, p, 1 - p) if p.ndim == 1 else p[np.arange(len(y)), y]))
    excess = np.array(losses) - min(losses, key=np.mean)
    is_near = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(y)) / 2
    return candidates[is_near.argmax()]
