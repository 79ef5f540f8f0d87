"""Every calibrator of the registry, with rows that suit it. A new one needs no line here.

Arguments are chosen by the parameter's name. Only a new parameter that is required, or that starts
a search, has to be added.
"""

import functools
import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import calibre
from calibre.calibrators import _REGISTRY

from .oracles import classes, sample

Uncalibrated = _REGISTRY["Uncalibrated"]
"""What a comparison returns when nothing beats the scores. It is not in ``__all__``."""


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    segments: np.ndarray | None

    def take(self, positions):
        return Rows(*(None if column is None else column[positions] for column in self))

    @property
    def extra(self):
        """The keywords that ``fit`` and ``transform`` need beside the scores."""
        return {} if self.segments is None else {"segments": self.segments}

    def fit(self, model, weights=None, on=np.asarray):
        return model.fit(on(self.x), self.y, weights, **self.extra)

    def transform(self, model, on=np.asarray):
        return model.transform(on(self.x), **self.extra)


def _arguments(matrix):
    """Return a value for each parameter that has no default, or whose default is a search."""
    members = [calibre.PlattCalibrator(smoothing=0.01), calibre.IsotonicCalibrator()]
    if matrix:
        members = [calibre.TemperatureScaler(smoothing=amount) for amount in (0.001, 0.1)]
    return {
        "alpha": 1e-3,
        "calibration_size": 1000,
        "calibrator": calibre.IsotonicCalibrator(),
        "calibrators": members,
        "lam": 0.7,
        "min_increment": 1e-4,
        "n_knots": 5,
        "old_prior": [0.2, 0.3, 0.5] if matrix else 0.2,
    }


@dataclass(frozen=True)
class Case:
    """One class, on one column of scores or on a matrix."""

    kind: Any
    matrix: bool

    def __str__(self):
        return self.kind.__name__ + (" of a matrix" if self.matrix else "")

    @property
    def parameters(self):
        return inspect.signature(self.kind).parameters

    def default(self):
        """Return the calibrator with only its required arguments."""
        required = [name for name, p in self.parameters.items() if p.default is p.empty]
        required += ["old_prior", "calibration_size"] * (self.kind is calibre.PriorShift)
        return self.kind(**{name: _arguments(self.matrix)[name] for name in required})

    def fixed(self, **offered):
        """Return the calibrator with nothing to search for, and those arguments that it takes."""
        offered = _arguments(self.matrix) | offered
        if self.matrix and self.kind is calibre.PriorShift:  # whose calibrator takes the matrix
            offered["calibrator"] = offered["calibrators"][0]
        return self.kind(**{name: offered[name] for name in offered if name in self.parameters})

    def rows(self, n=120, seed=0):
        x, y, _ = classes(n, 3, seed) if self.matrix else sample("ties", n, seed)
        if self.kind._is_multilabel:
            y = (np.random.default_rng(seed).random(x.shape) < x * [1, 0.5, 0.9]).astype(int)
        if not self.default()._takes_segments:
            return Rows(x, y, None)
        segments = np.array(["app", "web"])[np.arange(n) % 2]
        return Rows(x, np.where(segments == "app", y | np.roll(y, 1), y), segments)


def _cases(kind):
    cases = [Case(kind, matrix) for matrix in (False, True)]
    return [c for c in cases if c.default().calibrator_tags().matrix in (None, c.matrix)]


CASES = [case for kind in _REGISTRY.values() for case in _cases(kind)]


@functools.cache
def fitted(case):
    """Return the calibrator with its defaults, fitted to ``case.rows()``. Do not change it."""
    return case.rows().fit(case.default())
