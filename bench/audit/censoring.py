"""The audit's trials of censored outcomes, at a horizon of 1."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

import calibre

from .decisions import _rival
from .designs import Design, Sample
from .validation import segment_of


def risks(rng, n):
    return expit(rng.normal(-1, 1, n))


@dataclass(frozen=True)
class FollowUp:
    """Exponential times to the event, to any competing event and to censoring."""

    censored: float
    """The share of the rows that are censored before the horizon."""
    hazard_ratio: float
    """Of censoring, for each standard deviation of the forecasts' log-odds."""
    competes: bool = False
    """Whether a quarter of the rows without the event have another by the horizon."""
    also: str = ""
    """What censoring also depends on, and the weights are told of: "models" or "segments"."""

    def _hazards(self, p, chance):
        """Return the hazard of any event, the event's share of it, and that of censoring."""
        either = chance + (1 - chance) / 4 * self.competes
        z = logit(_rival(p) if self.also == "models" else p)
        relative = self.hazard_ratio ** ((z - z.mean()) / z.std())
        if self.also == "segments":
            relative *= 1.5 ** segment_of(p, 4)
        return -np.log1p(-either), chance / either, relative

    @cache  # noqa: B019
    def _censoring_rate(self):
        p = risks(np.random.default_rng(0), 100_000)
        hazard, _, relative = self._hazards(p, p)

        def excess(rate):
            both = hazard + rate * relative
            return np.mean(rate * relative / both * -np.expm1(-both)) - self.censored

        return brentq(excess, 0.01, 100)

    def draw(self, rng, p, chance):
        """Return each row's time and event."""
        hazard, share, relative = self._hazards(p, chance)
        happens = rng.exponential(1 / hazard)
        leaves = rng.exponential(1 / (self._censoring_rate() * relative))
        kind = np.where(rng.random(p.size) < share, 1, 2)
        return np.minimum(happens, leaves), kind * (happens <= leaves)

    def outcome(self, rng, p, chance):
        """Return the labels and the weights of one draw, or ``None`` if it is refused."""
        scores = {"old": p, "new": _rival(p)} if self.also == "models" else p
        segments = segment_of(p, 4) if self.also == "segments" else None
        try:
            return calibre.outcome_at_horizon(
                *self.draw(rng, p, chance), 1, scores, segments=segments
            )
        except ValueError as error:
            if "too late" not in str(error):
                raise
            return None

    def __call__(self, rng, p, chance):
        """Draw until the rows are accepted, so that no refusal counts as a success."""
        while (found := self.outcome(rng, p, chance)) is None:
            pass
        return Sample(found.labels, p, {"sample_weight": found.weights})


def is_refused(design, rng):
    p = design.forecasts(rng, design.n)
    return design.observe.outcome(rng, p, p) is None


CENSORED = {
    f"{share:.0%} censored{' by score' * (ratio > 1)}{', competing' * competes}, {n:,}": Design(
        n, risks, FollowUp(share, ratio, competes)
    )
    for share in (0.3, 0.7)
    for ratio in (1, 1.65)
    for competes in (False, True)
    for n in (300, 2000, 20_000)
}
BY_MODEL, BY_SEGMENT = (
    {
        f"50% censored by {also}, {n:,}": Design(n, risks, FollowUp(0.5, 1.65, also=also))
        for n in (2000, 20_000)
    }
    for also in ("models", "segments")
)
