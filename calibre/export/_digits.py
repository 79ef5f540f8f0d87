"""Each class's log-odds to twelve decimals, from float32 operations alone.

A curve of log-odds may step at a training row, and float32's seven digits would miss the side. So a
number is held as three: a multiple of 2**-10, a multiple of 2**-21, and the rest. Sums and products
of the first two are exact. So, unlike the usual sums of two floats, they are not spoilt where an
engine fuses a multiplication with an addition, and they need no accurate ``exp`` or ``log``.
"""

from typing import NamedTuple

import numpy as np

from .. import _operations as op
from .._operations import Node

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
ERROR = 4e-12
"""About the most that the result is off by for a thousand classes. For ten it is a fifth of it."""

_COARSE = 2.0**-10
_FINE = 2.0**-21
_WHOLLY_COARSE = 2.0**14
"""From here on, every float32 is a multiple of the coarse unit."""
_TABLE_STEP = 2.0**-8
_LEAST_POWER = -32.0
_GREATEST_POWER = 12.0


class Digits(NamedTuple):
    coarse: Node
    fine: Node
    rest: Node

    def plus(self, other: "Digits") -> "Digits":
        return Digits(*(a + b for a, b in zip(self, other, strict=True)))

    def minus(self, other: "Digits") -> "Digits":
        return Digits(*(a - b for a, b in zip(self, other, strict=True)))

    def row_sum(self) -> "Digits":
        return Digits(*map(op.row_sum, self))

    def total(self) -> Node:
        return self.coarse + self.fine + self.rest

    def pair(self) -> tuple[Node, Node]:
        """Return a float32 near the number, and what that lacks."""
        high = self.coarse + self.fine
        return high, self.coarse - high + self.fine + self.rest


def _digits(x: Node) -> Digits:
    small = op.clip(x, -_WHOLLY_COARSE, _WHOLLY_COARSE)
    remainder = small - op.nearest(small, _COARSE)
    fine = op.nearest(remainder, _FINE)
    return Digits(x - remainder, fine, remainder - fine)


def _either(is_first: Node, first: Digits, second: Digits) -> Digits:
    return Digits(*(op.if_less(0, is_first, a, b) for a, b in zip(first, second, strict=True)))


def _tables() -> list[Node]:
    """Return exponentials as their first 11 bits, their next 11, and the rest. The least is 0."""
    values = np.exp(np.arange(_LEAST_POWER, _GREATEST_POWER + _TABLE_STEP, _TABLE_STEP))
    values[0] = 0.0
    unit = np.ldexp(1.0, np.frexp(values)[1] - 11)
    first = np.round(values / unit) * unit
    second = np.round((values - first) / unit * 2**11) * unit / 2**11
    return [op.constant(table) for table in (first, second, values - first - second)]


def _exp(x: Digits, tables: list[Node]) -> Digits:
    """Return ``exp(t) * (1 + r + r**2 / 2 + ...)``, where t is in the table and x is t + r."""
    coarse = op.clip(x.coarse, _LEAST_POWER, _GREATEST_POWER)
    tabled = op.nearest(coarse, _TABLE_STEP)
    position = (tabled - _LEAST_POWER) * (1 / _TABLE_STEP)
    first, second, third = (op.entry(table, position) for table in tables)
    short = coarse - tabled + x.fine  # 13 bits, so its product with 11 is exact
    r = short + x.rest
    higher_terms = r * r * (0.5 + r * (1 / 6 + r * (1 / 24)))
    small = third + (second + third) * short + (first + second + third) * (x.rest + higher_terms)
    large = _digits(first).plus(_digits(second + first * short))
    return large._replace(rest=large.rest + small)


def _log(x: Digits, tables: list[Node]) -> Digits:
    """Correct the engine's own logarithm of a number that is at least 1."""
    guess = _digits(op.nearest(op.log(x.total()), _FINE))
    miss = x.minus(_exp(guess, tables)).total() / x.total()
    return guess._replace(rest=guess.rest + miss + miss * miss * 0.5)  # -log(1 - miss)


def class_log_odds(logits: Node) -> tuple[Node, Node]:
    """Return ``z[k] - logsumexp(the other z)``, as two float32 numbers to be added.

    The others are set against the row's top logit. For a lone top class they are set against the
    runner-up, since beside the top they may all vanish.
    """
    tables = _tables()
    z = op.clip(logits, -LARGEST_FLOAT32, LARGEST_FLOAT32)
    top = op.row_max(z)
    is_top = op.if_less(z, top, 0, 1)
    is_lone_top = op.if_less(op.row_sum(is_top), 1.5, is_top, 0)
    below = op.if_less(z, top, z, -LARGEST_FLOAT32)
    runner_up = _digits(op.row_max(below))

    own = _digits(z)
    from_top = own.minus(_digits(top))
    odds = _exp(from_top, tables)
    odds_below = _exp(_digits(below).minus(runner_up), tables)
    others = _either(is_lone_top, odds_below.row_sum(), odds.row_sum().minus(odds))
    lead = _either(is_lone_top, own.minus(runner_up), from_top)
    return lead.minus(_log(others, tables)).pair()
