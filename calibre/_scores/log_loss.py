"""The log loss: minus the logarithm of the probability given to what happened."""

from typing import Any

import numpy as np

from .._types import Array
from ..backends._api import EPS, NEVER, Backend, bernoulli, shifted_logits
from .base import Score, are_several_labels, true_class


class LogLoss(Score):
    name = "log_loss"
    field = "log_loss"
    title = "log loss"

    def loss(self, xp: Any, y: Array, p: Array) -> Array:
        one = xp.ones_like(p)
        floor = self.eps * one
        # An outcome that did not happen costs nothing, even where its probability is zero.
        hit = xp.where(y > 0, xp.minimum(xp.maximum(p, floor), one - floor), one)
        miss = xp.where(y < 1, xp.minimum(xp.maximum(one - p, floor), one - floor), one)
        with np.errstate(divide="ignore"):
            return -(y * xp.log(hit) + (1 - y) * xp.log(miss))

    def of_classes(self, be: Backend, y: Array, p: Array) -> Array:
        if y.ndim == 1:
            given = true_class(be, p, y)
            return self.loss(be.xp, be.xp.ones_like(given), given)
        # A class with no share of the label costs nothing, even at probability zero.
        has_share = be.widen(y > 0)
        losses = self.loss(be.xp, has_share, be.widen(p) * has_share)
        return be.xp.sum(be.widen(y) * losses, axis=1)

    def of_logits(self, be: Backend, y: Array, logits: Array) -> Array:
        """Finite logits need no clip, so they get none at the default ``eps``."""
        xp = be.xp
        if self.eps > EPS or (y.ndim == 2 and not are_several_labels(be, y)):
            return super().of_logits(be, y, logits)
        if y.ndim == logits.ndim:
            losses = bernoulli(xp, be.widen(logits), be.widen(y))[0]
            return losses if y.ndim == 1 else xp.mean(losses, axis=1)
        shifted = shifted_logits(xp, be.widen(logits), True)
        own = true_class(be, shifted, y)
        with np.errstate(under="ignore"):
            losses = xp.log(xp.sum(xp.exp(shifted), axis=1)) - own
        return xp.where(own == NEVER, self.loss(xp, xp.ones_like(own), xp.zeros_like(own)), losses)


LOG_LOSS = LogLoss()
