"""What a proper score states, and what follows from that."""

import copy
from typing import Any, Self

from .._types import Array
from ..backends._api import EPS, Backend, Softmax, sigmoid


def true_class(be: Backend, matrix: Array, y: Array) -> Array:
    """Return each row's entry for its own class, as float64."""
    xp = be.xp
    return be.widen(xp.take_along_axis(matrix, xp.reshape(y, (-1, 1)), axis=1)[:, 0])


def are_several_labels(be: Backend, y: Array) -> bool:
    return bool(y.ndim == 2 and y.dtype == be.xp.uint8)


class Score:
    """A proper score, as a loss. A new one sets the three names, and defines :meth:`loss`."""

    name: str
    """What ``scoring=`` and ``score=`` call it."""
    field: str
    """Its key in a result."""
    title: str
    """Its printed name."""
    needs_unit_targets = True
    """Whether it is defined only for targets in [0, 1]."""
    is_proper = True
    eps = EPS
    """How far probabilities are kept from 0 and 1, by a score that is unbounded there."""

    def loss(self, xp: Any, y: Array, p: Array) -> Array:
        """Return the loss of each float64 forecast ``p`` of a float64 target ``y``."""
        raise NotImplementedError

    def with_eps(self, eps: float) -> Self:
        score = copy.copy(self)
        score.eps = eps
        return score

    def of_classes(self, be: Backend, y: Array, p: Array) -> Array:
        """Return each row's loss, for class numbers or soft labels and a matrix of probabilities.

        By default it is the sum over the classes, each against the rest, which is proper too.
        """
        shares = y if y.ndim == 2 else be.xp.reshape(y, (-1, 1)) == be.arange(p.shape[1])
        return be.xp.sum(self.loss(be.xp, be.widen(shares), be.widen(p)), axis=1)

    def of_rows(self, be: Backend, y: Array, p: Array) -> Array:
        """Return each row's loss. With several labels a row, it is the mean of theirs."""
        if p.ndim == 2 and not are_several_labels(be, y):
            return self.of_classes(be, y, p)
        losses = self.loss(be.xp, be.widen(y), be.widen(p))
        return losses if p.ndim == 1 else be.xp.mean(losses, axis=1)

    def of_logits(self, be: Backend, y: Array, logits: Array) -> Array:
        """Return each row's loss, for logits in place of probabilities."""
        if logits.ndim == 2 and not are_several_labels(be, y):
            return self.of_rows(be, y, Softmax(logits=True).values(be, logits))
        return self.of_rows(be, y, sigmoid(be.xp, be.widen(logits)))

    def total(self, be: Backend, y: Array, p: Array, w: Array | None) -> float:
        """Return the weighted sum of the rows' losses; rows without weight count for nothing."""
        if p.ndim == 1:
            return be.loss_sum(self, y, p, w)
        return be.weighted_sum(self.of_rows(be, y, p), w)
