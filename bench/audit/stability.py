"""The audit's trials of ``score_stability``: its test, and the bound behind ``--max-psi``."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, logit, ndtr

import calibre


def plain(rng, n):
    """Return standard normal values, which each design turns into scores, and any options."""
    return rng.normal(size=n), {}


def aggregated(rng, n):
    z, counts = np.unique(rng.normal(size=n).round(1), return_counts=True)
    return z, {"sample_weight": calibre.frequency_weights(counts)}


def surveyed(rng, n):
    return rng.normal(size=n), {"sample_weight": calibre.sampling_weights(rng.lognormal(0, 1, n))}


def sampled_by_score(rng, n):
    """Every high score, and one in 50 of the lowest third."""
    z = rng.normal(size=n)
    weights = np.where(z < -0.43, 50, 1)
    kept = rng.random(n) * weights < 1
    return z[kept], {"sample_weight": calibre.sampling_weights(weights[kept])}


def in_groups(rng, n, n_groups, shared=0.5, largest=0.0):
    """Each group has this share of the variance. One has the ``largest`` share of the rows."""
    groups = np.where(np.arange(n) < largest * n, 0, np.arange(n) % n_groups)
    z = shared**0.5 * rng.normal(size=n_groups)[groups] + (1 - shared) ** 0.5 * rng.normal(size=n)
    return z, {"groups": groups}


@dataclass(frozen=True)
class Sides:
    n_old: int
    n_new: int
    draw: object = plain
    steps: tuple = ()
    """If any, the scores are tied between these normal values."""
    summarised: str = ""

    def scores(self, z):
        return np.digitize(z, self.steps) / 4 + 0.1 if self.steps else expit(z - 2)

    def side(self, rng, name, shift, n_segments):
        z, options = self.draw(rng, getattr(self, f"n_{name}"))
        p = self.scores(z + shift)
        if n_segments:
            options["segments"] = rng.integers(n_segments, size=p.size)
        if name in self.summarised:
            return {f"{name}_scores": calibre.summarize(rng.random(p.size) < p, p, **options)}
        named = {key.removeprefix("sample_"): value for key, value in options.items()}
        return {f"{name}_{key}": value for key, value in {"scores": p, **named}.items()}

    def compare(self, rng, shift=0.0, n_segments=0):
        old, new = self.side(rng, "old", 0.0, n_segments), self.side(rng, "new", shift, n_segments)
        return calibre.score_stability(**old, **new)

    def true_psi(self, edges, shift):
        if self.steps:
            cuts = np.array(self.steps)[((edges - 0.1) * 4).astype(int)]
        else:
            cuts = logit(edges) + 2
        a, b = (np.diff(ndtr(cuts - mean), prepend=0, append=1) for mean in (0, shift))
        return np.sum((a - b) * np.log(a / b))


SIDES = {
    "20 and 20": Sides(20, 20),
    "500 and 500": Sides(500, 500),
    "5,000 and 5,000": Sides(5000, 5000),
    "20 and 100,000": Sides(20, 100_000),
    "100,000 and 20": Sides(100_000, 20),
    "three scores, 30 and 3,000": Sides(30, 3000, steps=(-1.0, 1.5)),
    "three scores, two rare": Sides(30_000, 1000, steps=(2.5, 3.3)),
    "1 in 1,000 high": Sides(30_000, 1000, steps=(3.09,)),
    "both aggregated": Sides(5000, 300, aggregated),
    "both surveyed": Sides(1000, 100, surveyed),
    "sampled by score": Sides(20_000, 1500, sampled_by_score),
    "12 groups a side": Sides(1200, 1200, partial(in_groups, n_groups=12)),
    "300 groups a side": Sides(3000, 3000, partial(in_groups, n_groups=300)),
    "rare, by whole groups": Sides(3000, 3000, partial(in_groups, n_groups=20, shared=1), (1.3,)),
    "a fifth in one group": Sides(2000, 2000, partial(in_groups, n_groups=500, largest=0.2)),
    "summary and 200 rows": Sides(30_000, 200, summarised="old"),
    "two summaries": Sides(100_000, 30_000, summarised="old new"),
    "two summaries, groups": Sides(20_000, 20_000, partial(in_groups, n_groups=200), (), "old new"),
}
SPLIT = [name for name in SIDES if name != "both aggregated"]
"""Those whose rows can be dealt among segments without making the segments differ."""


def finds_change(design, rng, shift=0.0, n_segments=0):
    found = design.compare(rng, shift, n_segments)
    return any(part.p_value <= 0.05 for part in (found, *found.segments))


def psi_gate_fails(design, rng, shift=0.5, n_segments=0, limit=None):
    """By default the limit is the true index. A shift of 0.5 makes that about 0.25."""
    found = design.compare(rng, shift, n_segments)
    return any(
        part.least_psi > (limit or design.true_psi(part.bin_edges, shift) + 1e-12)
        for part in (found, *found.segments)
    )
