"""Whether two backends gave the same result."""

import math

import numpy as np

import calibre

from ..speed.calls import GRID

_MOST_VALUES = 100_000


def answer(result):
    """Reduce any call's result to a vector on the host."""
    if isinstance(result, calibre.CalibratorComparison):
        return answer(result.scores)
    if isinstance(result, calibre.Summary):
        return answer(calibre.calibration_report(result))
    if isinstance(result, calibre.CalibrationReport):
        return answer(result.to_dict())
    if isinstance(result, dict):
        parts = [answer(value) for value in result.values() if not isinstance(value, str | None)]
        return np.concatenate([np.empty(0), *parts])
    if isinstance(result, calibre.TemperatureScaler):
        return answer(result.temperature_)
    if isinstance(result, calibre.BaseCalibrator):
        return result.transform(GRID)
    if np.isscalar(result):
        return np.array([result], float)
    return calibre.to_device(result[:: 1 + len(result) // _MOST_VALUES], "cpu").astype(float)


def difference(found, expected):
    """Return the greatest difference, which is infinite for a NaN or another shape."""
    if found.shape != expected.shape:
        return math.inf
    gap = float(np.max(np.abs(found - expected)))
    return math.inf if math.isnan(gap) else gap


class Reference:
    """The first answer to one piece of work, against which the later ones are checked."""

    def __init__(self):
        self.expected = None

    def check(self, found, tolerance):
        """Return the fields of a record. The first answer, which nothing checks, has none."""
        if self.expected is None:
            self.expected = found
            return {}
        gap = difference(found, self.expected)
        return {"difference": gap, "agrees": gap <= tolerance}
