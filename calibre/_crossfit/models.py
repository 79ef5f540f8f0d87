"""Fitted maps from scores to probabilities, and applying a different one to each fold."""

from collections.abc import Sequence
from typing import Protocol

from .._curve import Curve, pack
from .._operations import Node
from .._types import Array
from ..backends._api import Backend


class Model(Protocol):
    """A fitted map. It holds NumPy arrays only, and applies on any backend.

    It may also have a ``formula``, which a backend can then write straight into the result.
    """

    def apply(self, backend: Backend, x: Array) -> Array: ...

    def _describe(self, x: Node, /) -> Node:
        """Return the same map as a formula, from which every export is made."""


def apply_each(models: Sequence[Model], backend: Backend, x: Array, which: Array) -> Array:
    """Apply to each row the model that ``which`` names; curves share one pass."""
    if not x.shape[0]:
        return backend.widen(x)
    curves = [model for model in models if isinstance(model, Curve)]
    if len(curves) == len(models):
        return backend.evaluate(pack(curves), x, which)
    xp = backend.xp
    places, values = [], []
    for number, model in enumerate(models):
        index = xp.nonzero(which == number)[0]
        if index.shape[0]:
            places.append(index)
            values.append(model.apply(backend, backend.take(x, index)))
    return backend.scatter(xp.concat(places), xp.concat(values), x.shape[0])
