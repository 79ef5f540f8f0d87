"""The audit's trials of thresholds, payoffs, comparisons of models, and the gate."""

from functools import cache

import numpy as np
from scipy.special import ndtri
from sklearn.metrics import roc_auc_score

import calibre

from .designs import shifted
from .validation import chance


@cache
def population(forecasts):
    """Return many calibrated forecasts, highest first."""
    return np.sort(forecasts(np.random.default_rng(0), 1_000_000))[::-1]


def misses_target(design, rng, measure, recall=0.8, accept="above"):
    """The targets are that recall, one minus it, and the precision of the first third accepted."""
    p = population(design.forecasts)
    wanted = p if accept == "above" else 1 - p[::-1]
    targets = {"recall": recall, "false_positive_rate": 1 - recall}
    target = targets.get(measure, wanted[: p.size // 3].mean())
    sample = design.draw(rng)
    if not sample.y.any():
        return False
    found = design.call(calibre.choose_threshold, sample, accept=accept, **{measure: target})
    n_below = np.searchsorted(p[::-1], found.threshold, "left" if accept == "above" else "right")
    accepted = wanted[: p.size - n_below if accept == "above" else n_below]
    if not accepted.size:
        return False
    if measure == "false_positive_rate":
        return (accepted.size - accepted.sum()) / (p.size - wanted.sum()) > target
    return accepted.sum() / (wanted.sum() if measure == "recall" else accepted.size) < target


def prior_outcome(design, rng, change):
    """Estimate a base rate from two samples. Say whether the outcome that suits the change came.

    With no change it stays. With three times the odds it is not refused. Once the lowest fifth of
    the forecasts has left, it is refused.
    """
    many = population(design.forecasts)
    old, new = (design.forecasts(rng, design.n) for _ in range(2))
    if change == "rate":
        new = new[rng.random(new.size) < (1 + 2 * new) / 3]
    elif change == "mix":
        new = new[new > many[4 * many.size // 5]]
    if design.is_summarised:
        old, new = (calibre.summarize(np.zeros(p.size), p) for p in (old, new))
    prior = many.mean()
    try:
        found = calibre.PriorShift(prior).fit(new, old_scores=old).new_prior_
    except ValueError:
        return change == "mix"
    return change == "rate" or (change == "none" and bool(np.isclose(found, prior)))


def _rival(p):
    """Return other forecasts, which rank worse: the later digits move the log-odds."""
    return shifted(p, 2 * (p * 1009.37 % 1) - 0.6)


@cache
def _true_differences(forecasts):
    p = population(forecasts)[5::10]
    weights = calibre.sampling_weights(np.concatenate([p, 1 - p]))
    y = np.repeat([1, 0], p.size)

    def figures(forecast):
        arguments = y, np.tile(forecast, 2)
        auc = roc_auc_score(*arguments, sample_weight=np.asarray(weights))
        scores = calibre.log_loss, calibre.brier_score
        return np.array([*(score(*arguments, sample_weight=weights) for score in scores), auc])

    return figures(_rival(p)) - figures(p)


def differences_are_covered(design, rng):
    y, p, options = design.draw(rng)
    models = {"old": p, "new": _rival(p)}
    quick = calibre.IsotonicCalibrator()  # which has no part in these intervals
    rows = calibre.compare_models(y, models, calibrator=quick, **options).rows["new"].values()
    truths = _true_differences(design.forecasts)
    return [
        not (true < row["lower"] or true > row["upper"])
        for row, true in zip(rows, truths, strict=True)
    ]


def payoff_is_covered(design, rng, rule):
    """Act on about a third of the cases, by the forecasts or by their rival."""
    many = population(design.forecasts)
    cost = float(many[many.size // 3])
    task = calibre.DecisionTask(cost=cost, fraction=1 / 3 if rule == "rank" else None)
    y, p, options = design.draw(rng)
    policies = {name: calibre.DecisionPolicy(prediction=name, rule=rule) for name in ("old", "new")}
    columns = {"old": p, "new": _rival(p)}
    options = options | {"n_resamples": 400, "random_state": int(rng.integers(2**31))}
    found = calibre.decision_report(
        y, columns, task=task, policies=policies, reference="old", **options
    )
    lower, upper = found.intervals["new"]
    return lower <= _true_payoff_change(design.forecasts, cost, rule) <= upper


def _task_by_row(forecasts, p):
    """Return lognormal benefits and varied break-evens, from the later digits of the forecasts."""
    many = population(forecasts)
    benefit = np.exp(ndtri((p * 7919.1 % 1).clip(1e-4, 1 - 1e-4)))
    break_even = many[many.size // 3] * (0.5 + p * 104729.3 % 1)
    return calibre.DecisionTask(benefit=benefit, cost=benefit * break_even)


def payoff_by_row_is_covered(design, rng):
    y, p, options = design.draw(rng)
    policies = {name: calibre.DecisionPolicy(prediction=name) for name in ("old", "new")}
    options = options | {"n_resamples": 400, "random_state": int(rng.integers(2**31))}
    found = calibre.decision_report(
        y,
        {"old": p, "new": _rival(p)},
        task=_task_by_row(design.forecasts, p),
        policies=policies,
        reference="old",
        **options,
    )
    lower, upper = found.intervals["new"]
    return lower <= _true_change_by_row(design.forecasts) <= upper


@cache
def _true_change_by_row(forecasts):
    p = population(forecasts)
    task = _task_by_row(forecasts, p)
    new, old = (scores * task.benefit >= task.cost for scores in (_rival(p), p))
    return np.mean((p * task.benefit - task.cost) * (1.0 * new - old))


@cache
def _true_payoff_change(forecasts, cost, rule):
    p = population(forecasts)

    def payoff(scores):
        acts = np.argsort(-scores)[: p.size // 3] if rule == "rank" else scores > cost
        return (p[acts] - cost).sum() / p.size

    return payoff(_rival(p)) - payoff(p)


@cache
def _true_error(forecasts):
    """Return the L2 error, over 15 bins of equal mass, of forecasts that are off."""
    p = population(forecasts)
    true = chance(p, off=True)
    weights = calibre.sampling_weights(np.concatenate([true, 1 - true]))
    return calibre.plugin_calibration_error(
        np.repeat([1, 0], p.size), np.tile(p, 2), n_bins=15, sample_weight=weights
    )


def gate_fails(design, rng, off, share=1.0):
    """The limit is this share of the true error, which is 0 unless the forecasts are ``off``."""
    p = design.forecasts(rng, design.n)
    report = design.call(calibre.calibration_report, design.observe(rng, p, chance(p, off)))
    return report.least_error > (share * _true_error(design.forecasts) if off else 0.0)
