"""Where pickles of release 0.1.0 look for these classes."""

from ._by_class import OneVsRest
from ._one_vs_rest import OneVsRestCalibrator
from ._temperature import Temperature, TemperatureScaler

__all__ = ["OneVsRest", "OneVsRestCalibrator", "Temperature", "TemperatureScaler"]
