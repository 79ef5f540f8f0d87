"""The host data that every backend is given."""

from functools import cached_property

import numpy as np

import calibre

from ..speed.calls import forecasts


class Inputs:
    """Inputs of one shape, each made when it is first asked for."""

    def __init__(self, rows, classes=1):
        self.rows = rows
        self.classes = classes

    @cached_property
    def _labelled(self):
        if self.classes == 1:
            x, y = forecasts(self.rows)
            return x, y.astype(np.uint8)
        rng = np.random.default_rng(0)
        logits = 2 * rng.standard_normal((self.rows, self.classes), np.float32)
        y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
        return 1.8 * logits, y

    @property
    def x(self):
        """Overconfident float64 probabilities, or float32 logits if there are several classes."""
        return self._labelled[0]

    @property
    def y(self):
        return self._labelled[1]

    @cached_property
    def float32(self):
        return self.x.astype(np.float32)

    @cached_property
    def scaler(self):
        return calibre.TemperatureScaler(input="logit").fit(self.x, self.y)

    @cached_property
    def saturated(self):
        """Float32 scores for the same labels, many of them exactly 1."""
        return forecasts(self.rows, saturated=True)[0]

    @cached_property
    def folds(self):
        """Five folds, as ``assign_folds`` stores them. It would take longer than all the fits."""
        return np.random.default_rng(1).integers(5, size=self.rows, dtype=np.int8)

    @cached_property
    def ensemble(self):
        return calibre.EnsembleCalibrator().fit(self.x, self.y)

    @cached_property
    def model(self):
        return calibre.IsotonicCalibrator().fit(self.x, self.y)
