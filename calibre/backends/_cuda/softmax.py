"""Launch the kernels of ``softmax.cu``."""

import numpy as np

from .._reference.likelihoods import Softmax, SoftmaxSums
from .._types import Array, Floats
from . import precision
from .launcher import by_block, dense, launch
from .matrix import Matrix, variant_for
from .precision import Lane

_LEAST_MEAN_LOSS = 1e-20
"""Below this, float32's ``exp`` may have lost all that there is to the slope."""
_MOST_LEVERAGE = 16
"""Rounding in the mean of u moves the temperature by that over its variance, which is far where
the scores say next to nothing."""


def softmax_sums(
    logits: bool, smoothing: float, beta: float, x: Matrix, y: Array, w: Array | None
) -> Floats:
    kind = variant_for(logits, smoothing)

    def run(lane: Lane) -> Floats:
        used = float(precision.DTYPES[lane](beta))
        arguments = *x, dense(y), dense(w), smoothing, used
        partials = by_block("softmax_sums", x.work, 8, *arguments, R=lane, KIND=kind)
        sums = SoftmaxSums(*partials.sum(axis=0))
        if used != beta:  # the series leads from the rounded value to the one asked for
            t = beta / used - 1
            slope = (1 + t) * (sums.slope + sums.variance * t)
            sums = sums._replace(loss=sums.loss + sums.slope * t, slope=slope)
        return np.array(sums)

    def is_close(found: Floats) -> bool:
        sums = SoftmaxSums(*found)
        mean = sums.slope + sums.own
        is_curved = abs(mean) <= _MOST_LEVERAGE * sums.variance
        return is_curved and sums.loss >= _LEAST_MEAN_LOSS * sums.weight

    lane = precision.lane_for_sums(x) if precision.are_ordinary(smoothing, beta) else "double"
    return precision.summed(lane, run, is_close)


def write_softmax(formula: Softmax, x: Matrix, out: Array) -> None:
    numbers = formula.smoothing, 1 / formula.temperature
    lane = precision.lane_for(x, out) if precision.are_ordinary(*numbers) else "double"
    kind = variant_for(formula.logits, formula.smoothing)
    launch("softmax_map", x.work, *x, *numbers, out, R=lane, KIND=kind)
