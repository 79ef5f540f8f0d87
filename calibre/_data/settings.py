"""The rules for the options that the measures share."""

import math
from typing import Any

from .options import check_integer, check_number, check_option


def check_eps(eps: Any) -> float:
    return check_number("eps", eps, 0, 0.5)


def check_bins(n_bins: Any) -> int:
    return check_integer("n_bins", n_bins, 1, 2**24)


def check_level(level: Any, name: str = "level") -> float:
    return check_number(name, level, 0, 1, exclusive=True)


def check_resamples(n_resamples: Any, name: str = "n_resamples") -> int:
    return check_integer(name, n_resamples, 2)


def check_norm(norm: Any) -> float:
    is_maximum = isinstance(norm, float) and norm == math.inf
    return math.inf if is_maximum else check_number("norm", norm, 1)


def is_uniform(strategy: Any) -> bool:
    return check_option("strategy", strategy, ("uniform", "quantile")) == "uniform"
