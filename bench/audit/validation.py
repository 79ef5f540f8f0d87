"""The audit's trials of the table by segment and of the validation statistics."""

from functools import cache, partial

import numpy as np
from scipy.special import expit, logit

import calibre
from calibre._cli.gates import least_ratio

_IF_CALIBRATED = {"slope": 1, "intercept": 0, "observed_expected": 1, "spiegelhalter_z": 0}
_IF_CALIBRATED |= {"ici": 0, "e50": 0, "e90": 0}


def chance(p, off):
    """Return the true probability. Forecasts that are ``off`` are too extreme and too low."""
    return expit(0.4 + 0.7 * logit(p)) if off else p


def segment_of(p, n_segments):
    """Deal forecasts by their later digits into uneven segments, the last being the smallest."""
    return (n_segments * (p * 1009.37 % 1) ** 3).astype(int)


def flags(design, rng, rows_a_segment=None, shift=0.0):
    sample = design.draw(rng, shift)
    by = segment_of(sample.p, design.n // rows_a_segment if rows_a_segment else 4)
    return design.call(calibre.calibration_table, sample, by).flagged.any()


def jeffreys_rejects(design, rng):
    """Test the lower of two grades, which has the fewer events, at 5%."""
    edge = np.median(design.forecasts(np.random.default_rng(0), 10_000)).round(4)
    table = design.call(calibre.calibration_table, design.draw(rng), grades=[edge])
    return table.jeffreys_p_value[0] <= 0.05


def ratio_is_covered(design, rng):
    drawn = design.forecasts(rng, design.n)
    true = chance(drawn, off=True)
    sample = design.observe(rng, drawn, true)
    table = design.call(calibre.calibration_table, sample, segment_of(sample.p, 4))
    events, expected = (np.bincount(segment_of(drawn, 4), v, 4) for v in (true, drawn))
    at, covered = np.array(table.segments), np.ones(4, bool)
    ratio = events[at] / expected[at]
    covered[at] = (table.lower <= ratio) & (ratio <= table.upper)
    return covered


@cache
def true_statistics(forecasts, off):
    """Return the statistics of a population, in which each forecast has both outcomes by weight."""
    p = np.sort(forecasts(np.random.default_rng(0), 1_000_000))[25::50]
    weights = calibre.sampling_weights(np.concatenate([chance(p, off), 1 - chance(p, off)]))
    found = calibre.validation_statistics(
        np.repeat([1, 0], p.size), np.tile(p, 2), sample_weight=weights
    )
    # Off the null, z grows with the sample, and so has no true value.
    truth = {name: getattr(found, name) for name in found.intervals if name != "spiegelhalter_z"}
    return truth if off else truth | _IF_CALIBRATED


def finds_fault(design, rng):
    found = design.call(calibre.validation_statistics, design.draw(rng))
    return not str(found).endswith("within noise.")


def statistics_are_covered(design, rng, off=False):
    p = design.forecasts(rng, design.n)
    sample = design.observe(rng, p, chance(p, off))
    limits = design.call(calibre.validation_statistics, sample).intervals
    truth = true_statistics(design.forecasts, off)
    return [limits[name][0] <= value <= limits[name][1] for name, value in truth.items()]


def ratio_gate_fails(design, rng, ratio, n_segments=1, limit=None):
    """The true O/E is ``ratio`` in every segment, and by default the gate's limit is that too."""
    p = design.forecasts(rng, design.n)
    sample = design.observe(rng, p / max(ratio, 1), p * min(ratio, 1))
    table = partial(design.call, calibre.calibration_table, sample)
    tables = [partial(table, grades=(0, 1))]
    if n_segments > 1:
        by = segment_of(sample.p, n_segments)
        edges = np.quantile(sample.p, [0.2, 0.4, 0.6, 0.8])
        tables += [partial(table, by), partial(table, grades=np.unique(edges))]
    return least_ratio(tables)[0] > (limit or max(ratio, 1 / ratio))
