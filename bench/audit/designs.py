"""The simulated data of the statistical audit. In each, the truth is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

import calibre


class Sample(NamedTuple):
    y: np.ndarray
    p: np.ndarray
    options: dict
    """``sample_weight`` or ``groups``, where the design has them."""


def shifted(p, shift):
    return expit(logit(p) + shift)


def uniform(rng, n):
    return rng.random(n)


def rare(rng, n):
    return rng.beta(1, 99, n)


def very_rare(rng, n):
    return rng.beta(3, 497, n)


def uncommon(rng, n):
    return rng.beta(1, 9, n)


def sharp(rng, n):
    return expit(rng.normal(0, 6, n))


def moderate(rng, n):
    return expit(rng.normal(0, 1.5, n))


def nearly_certain(rng, n):
    return np.where(rng.random(n) < 1 / 16, 0.88, 0.999)


def middling(rng, n):
    return rng.beta(12, 28, n)


def tenths(rng, n):
    return (rng.integers(10, size=n) + 0.5) / 10


def independent(rng, p, chance):
    return Sample(rng.random(p.size) < chance, p, {})


def in_groups(n_groups):
    """Groups of neighbouring forecasts, whose outcomes all come from one random number."""

    def observe(rng, p, chance):
        groups = np.empty(p.size, int)
        groups[np.argsort(p + rng.normal(0, 0.1, p.size))] = np.arange(p.size) * n_groups // p.size
        return Sample(rng.random(n_groups)[groups] < chance, p, {"groups": groups})

    return observe


def aggregated(rng, p, chance):
    """One row for each forecast and label, with its count."""
    pairs = np.column_stack([rng.random(p.size) < chance, p])
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    return Sample(*pairs.T, {"sample_weight": calibre.frequency_weights(counts)})


def surveyed(rng, p, chance):
    """Skewed whole-number weights, unrelated to the outcomes."""
    weights = np.ceil(100 * rng.lognormal(0, 0.8, p.size))
    options = {"sample_weight": calibre.sampling_weights(weights)}
    return Sample(rng.random(p.size) < chance, p, options)


def down_sampled(rng, p, chance, one_in=20):
    """Every event, and one non-event in so many."""
    y = rng.random(p.size) < chance
    kept = y | (rng.random(p.size) < 1 / one_in)
    weights = calibre.sampling_weights(np.where(y[kept], 1, one_in))
    return Sample(y[kept], p[kept], {"sample_weight": weights})


def undeclared(observe):
    """The same rows, with their weights as bare whole numbers."""

    def bare(rng, p, chance):
        y, p, options = observe(rng, p, chance)
        return Sample(y, p, {"sample_weight": np.asarray(options["sample_weight"])})

    return bare


def one_large_group(rng, p, chance):
    """A fifth of the rows are one group, whose outcomes come from one random number."""
    groups = np.maximum(np.arange(p.size) - p.size // 5, 0)
    return Sample(rng.random(p.size)[groups] < chance, p, {"groups": groups})


def labelled_by_score(rng, p, chance):
    """One row in five, but only one in 500 of those whose log-odds are under -1."""
    weights = np.where(logit(p) < -1, 500, 5)
    kept = rng.random(p.size) < 1 / weights
    options = {"sample_weight": calibre.sampling_weights(weights[kept])}
    return Sample((rng.random(p.size) < chance)[kept], p[kept], options)


@dataclass(frozen=True)
class Design:
    n: int
    forecasts: Callable = uniform
    observe: Callable = independent
    is_summarised: bool = False

    def draw(self, rng, shift=0.0):
        """Draw a sample whose true log-odds are the forecasts' plus ``shift``."""
        p = self.forecasts(rng, self.n)
        return self.observe(rng, p, shifted(p, shift))

    def call(self, function, sample, segments=None, **more):
        """Make a call on the rows, or on the sum of the summaries of their two halves."""
        y, p, options = sample
        columns = {"y_true": y, "y_pred": p, **options}
        columns |= {} if segments is None else {"segments": segments}
        if self.is_summarised:
            halves = slice(y.size // 2), slice(y.size // 2, None)
            parts = ({name: column[rows] for name, column in columns.items()} for rows in halves)
            return function(sum(calibre.summarize(**part) for part in parts), **more)
        if function is calibre.compare_calibrators:
            return function(p, y, **options, **more)
        if function is calibre.consistency_bands:
            return function(p, **options, **more)
        return function(y, p, **{name: columns[name] for name in list(columns)[2:]}, **more)


@cache
def expected_score(forecasts, metric, shift=0.0):
    """Return the true score of calibrated forecasts, once their log-odds are moved by ``shift``."""
    p = forecasts(np.random.default_rng(0), 1_000_000)
    moved = shifted(p, shift)
    outcomes = np.repeat([1, 0], p.size)
    return metric(outcomes, np.tile(moved, 2), sample_weight=np.concatenate([p, 1 - p]))


DESIGNS = {
    "plain, 30": Design(30),
    "plain, 200": Design(200),
    "plain, 2,000": Design(2000),
    "1% events, 200": Design(200, rare),
    "1% events, 2,000": Design(2000, rare),
    "sharp, 200": Design(200, sharp),
    "tied, 200": Design(200, tenths),
    "5 groups": Design(200, observe=in_groups(5)),
    "15 groups": Design(300, observe=in_groups(15)),
    "60 groups": Design(600, observe=in_groups(60)),
    "60 groups, 10% events": Design(600, uncommon, in_groups(60)),
    "aggregated": Design(5000, tenths, aggregated),
    "survey, 50": Design(50, observe=surveyed),
    "survey, 500": Design(500, observe=surveyed),
    "survey, 1% events": Design(1500, rare, surveyed),
    "down-sampled, 10% events": Design(3000, uncommon, down_sampled),
    "down-sampled, 50% events": Design(1000, uniform, down_sampled),
}
SUMMARISED = {
    "summary": Design(30_000, is_summarised=True),
    "summary, 1% events": Design(30_000, rare, is_summarised=True),
    "summary, 30 groups": Design(10_000, observe=in_groups(30), is_summarised=True),
    "summary, 1,000 groups": Design(10_000, observe=in_groups(1000), is_summarised=True),
    "summary, aggregated": Design(50_000, tenths, aggregated, is_summarised=True),
    "summary, survey": Design(30_000, observe=surveyed, is_summarised=True),
    "summary, down-sampled": Design(150_000, uncommon, down_sampled, is_summarised=True),
}
"""All but the aggregated one have too many distinct forecasts for a summary to be exact."""
DESIGNS |= SUMMARISED
ALL = tuple(DESIGNS)
"""Those that a procedure takes by default. The rest are each for a few."""
DESIGNS |= {
    "600 groups, 10% events": Design(18_000, uncommon, in_groups(600)),
    "1 in 100 kept": Design(100_000, rare, partial(down_sampled, one_in=100)),
    "labelled by score": Design(20_000, moderate, labelled_by_score),
    "labelled by score, 200,000": Design(200_000, moderate, labelled_by_score),
    "summary, 10,000 groups": Design(30_000, observe=in_groups(10_000), is_summarised=True),
    "nearly certain, 64": Design(64, nearly_certain),
    "about 30%, 20,000": Design(20_000, middling),
    "survey, undeclared": Design(2000, observe=undeclared(surveyed)),
    "1 in 100 kept, undeclared": Design(
        100_000, rare, undeclared(partial(down_sampled, one_in=100))
    ),
    "aggregated, undeclared": Design(5000, tenths, undeclared(aggregated)),
    "1% events, 1,000,000": Design(1_000_000, rare),
    **{f"0.6% events, {n:,}": Design(n, very_rare) for n in (5000, 10_000, 20_000, 50_000)},
    "one large group": Design(2000, observe=one_large_group),
}
