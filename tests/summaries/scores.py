"""Scores that are hard to pool, each with the true chance of its rows."""

import numpy as np
from scipy.special import expit

import calibre


def hard(kind, n, seed=0):
    """Return scores and labels."""
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2, n)
    chance = expit(z)
    x = expit(1.8 * z)
    if kind == "spike":  # nearly all within 1e-6 of one score, with the signal among them
        x = np.where(rng.random(n) < 0.95, 0.3 + 1e-6 * np.tanh(z / 4), x)
    elif kind == "saturated":
        x = expit(8 * z + 8).astype(np.float32)
    elif kind == "tiny":
        x = np.exp(-690 * (1 - chance))
    elif kind == "ties":
        x = np.where(rng.random(n) < 0.6, x.round(1), x)
    elif kind == "rare":
        x = chance = expit(0.55 * z - 5.9)
    elif kind == "sorted":
        x, chance = np.sort(x), np.sort(chance)
    return x, (rng.random(n) < chance).astype(np.int64)


HARD = ["overconfident", "spike", "saturated", "tiny", "ties", "rare", "sorted"]


def weights(kind, y, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "none": None,
        "equal": np.full(y.size, 0.5),
        "frequency": calibre.frequency_weights(rng.integers(0, 5, y.size)),
        "down-sampled": calibre.sampling_weights(np.where(y, 1.0, 20.0)),
        "survey": calibre.sampling_weights(rng.lognormal(0, 0.8, y.size)),
        "bare": rng.uniform(0.5, 2, y.size),
        "huge": calibre.sampling_weights(1e200 * rng.uniform(0.5, 2, y.size)),
    }[kind]


WEIGHTS = ["none", "equal", "frequency", "down-sampled", "survey", "bare", "huge"]


def figures(result):
    """Return every number of a result."""
    result = result.to_dict() if hasattr(result, "to_dict") else result
    if isinstance(result, dict | list | tuple):
        parts = result.values() if isinstance(result, dict) else result
        return [number for part in parts for number in figures(part)]
    return [] if isinstance(result, str | None) else np.ravel(result).tolist()
