"""Payoffs and their intervals, against a plain loop."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

from calibre import (
    DecisionPolicy,
    DecisionTask,
    decision_report,
    evaluate_decision_policy,
    frequency_weights,
    sampling_weights,
    select_decision_policy,
)

N = 2000
RNG = np.random.default_rng(0)
P = RNG.random(N)
Y = (RNG.random(N) < P).astype(int)
COLUMNS = {"p": P, "coarse": P.round(1), "noise": RNG.random(N).round(1)}
BY_THRESHOLD = {
    "p": DecisionPolicy(prediction="p"),
    "coarse": DecisionPolicy(prediction="coarse"),
    "all": DecisionPolicy(rule="all"),
    "none": DecisionPolicy(rule="none"),
}
BY_RANK = {
    "p": DecisionPolicy(prediction="p", rule="rank"),
    "coarse": DecisionPolicy(prediction="coarse", rule="rank"),
    "broken": DecisionPolicy(prediction="coarse", rule="rank", tie_breaker="noise"),
}
TASKS = [
    DecisionTask(benefit=2, cost=1),
    DecisionTask(cost=0.2, capacity=0),
    DecisionTask(cost=0.2, capacity=7),
    DecisionTask(benefit=3, cost=0.2, fraction=0.2903),
    DecisionTask(fraction=1),
]


def policies_of(task):
    return BY_THRESHOLD if task.capacity is None and task.fraction is None else BY_RANK


def report(task, y=Y, columns=COLUMNS, **options):
    return decision_report(
        y, columns, task=task, policies=policies_of(task), reference="p", **options
    )


def plain(task, policy, w, are_counts=True):
    acts = np.full(N, float(policy.rule == "all"))
    if policy.rule == "threshold":
        acts = COLUMNS[policy.prediction] >= task.cost / task.benefit
    if policy.rule == "rank":
        budget = task.capacity if task.fraction is None else task.fraction * w.sum()
        budget = np.floor(budget) if are_counts else budget
        scores = COLUMNS[policy.prediction] + COLUMNS.get(policy.tie_breaker, 0) / 100
        place = np.unique(-scores, return_inverse=True)[1]
        tied = np.bincount(place, w)
        acts = np.clip((budget - tied.cumsum() + tied) / np.maximum(tied, 1e-300), 0, 1)[place]
    return np.average(acts * (task.benefit * Y - task.cost), weights=w)


@pytest.mark.parametrize("kind", [None, frequency_weights, sampling_weights])
@pytest.mark.parametrize("task", TASKS, ids=range(len(TASKS)))
def test_a_payoff_is_its_definition(on, task, kind):
    w = np.arange(N) % 4 if kind else np.ones(N)
    columns = {name: on(column) for name, column in COLUMNS.items()}
    found = report(task, on(Y), columns, n_resamples=0, sample_weight=kind and kind(on(w)))
    expected = {
        name: plain(task, policy, w, kind is not sampling_weights)
        for name, policy in policies_of(task).items()
    }
    assert found.values == pytest.approx(expected, abs=1e-12)
    assert (found.intervals, found.interval_level) == ({}, None)


@pytest.mark.parametrize("design", ["rows", "weights", "groups"])
@pytest.mark.parametrize("task", [TASKS[0], TASKS[3]], ids=["threshold", "rank"])
def test_the_intervals_are_those_of_a_plain_bootstrap(task, design):
    w = 0.5 + np.arange(N) % 3 if design == "weights" else np.ones(N)
    unit = np.argsort(np.argsort(P)) // 5 if design == "groups" else np.arange(N)
    found = report(task, sample_weight=w, groups=unit if design == "groups" else None)
    rng = np.random.default_rng(1)
    size = unit.max() + 1
    policies = policies_of(task)
    draws = []
    for counts in rng.multinomial(size, np.full(size, 1 / size), 1000):
        new, old = (plain(task, policies[name], w * counts[unit]) for name in ("coarse", "p"))
        draws.append(new - old)
    expected = np.quantile(draws, [0.025, 0.975])
    np.testing.assert_allclose(found.intervals["coarse"], expected, atol=0.08 * np.ptp(expected))


def test_counts_are_repeats_and_a_frame_is_a_dict():
    counts = np.arange(N) % 3
    rows = np.arange(N).repeat(counts)
    repeated = report(TASKS[0], Y[rows], pd.DataFrame(COLUMNS).iloc[rows])
    assert report(TASKS[0], sample_weight=frequency_weights(counts)) == repeated


def test_of_equal_payoffs_the_first_is_selected():
    columns = {"p": [0.9, 0.1, 0.1, 0.1, 0.1], "coarse": [0.9, 0.9, 0.9, 0.1, 0.1]}
    options = {"task": TASKS[0], "policies": BY_THRESHOLD, "reference": "p", "case_ids": range(5)}
    assert select_decision_policy([1, 1, 0, 0, 0], columns, **options).selected == "p"


def test_a_selection_pickles_under_public_names():
    options = {"task": TASKS[0], "policies": BY_THRESHOLD, "reference": "none"}
    picked = select_decision_policy(Y, COLUMNS, case_ids=np.arange(N), **options)
    stored = pickle.dumps(picked)
    assert not re.findall(rb"calibre[\w.]*\._\w+", stored)
    assert pickle.loads(stored) == picked


def test_a_selection_is_judged_on_other_cases_only():
    options = {"task": TASKS[0], "policies": BY_THRESHOLD, "reference": "none"}
    picked = select_decision_policy(Y, COLUMNS, case_ids=np.arange(N), **options)
    assert picked.validation.values[picked.selected] == max(picked.validation.values.values())
    found = evaluate_decision_policy(picked, 1 - Y, COLUMNS, case_ids=range(N, 2 * N))
    assert found == decision_report(1 - Y, COLUMNS, **options)
    for ids, words in [
        (range(N - 1, 2 * N - 1), "found 1 in both"),
        ([-1] * N, "must be unique"),
        ([None, *range(-N, -1)], "case_ids"),
        ([-1], "same length"),
    ]:
        with pytest.raises(ValueError, match=words):
            evaluate_decision_policy(picked, Y, COLUMNS, case_ids=ids)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: DecisionTask(benefit=0), "benefit must"),
        (lambda: DecisionTask(capacity=1, fraction=0.1), "found both"),
        (lambda: DecisionPolicy(), "must name a column"),
        (lambda: DecisionPolicy(prediction="p", rule="all"), "takes no prediction"),
        (lambda: DecisionPolicy(prediction="p", tie_breaker="q"), "needs rule='rank'"),
        (lambda: report(DecisionTask(capacity=N + 1)), "at most the 2,000 cases"),
        (lambda: report(TASKS[0], columns={"p": P}), "the column 'coarse'"),
        (lambda: report(TASKS[0], columns=COLUMNS | {"p": 9 * P}), "Only rule='rank'"),
        (lambda: report(TASKS[0], columns=COLUMNS | {"p": P[1:]}), "same length"),
        (lambda: report(TASKS[0], Y + 1), "0/1 labels"),
        (lambda: report(TASKS[0], n_resamples=1), "n_resamples must"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


BENEFIT = RNG.lognormal(1, 0.5, N)
COST = RNG.uniform(0, 3, N)
PLAIN = {name: BY_THRESHOLD[name] for name in ("p", "all", "none")}


@pytest.mark.parametrize("groups", [None, np.arange(N) % 200])
def test_amounts_for_each_row_give_the_plain_mean(on, groups):
    w = np.arange(N) % 3 * 0.7
    columns = {name: on(values) for name, values in COLUMNS.items()}
    options = {"reference": "p", "n_resamples": 50, "sample_weight": on(w), "groups": groups}
    task = DecisionTask(benefit=on(BENEFIT), cost=COST.tolist())
    found = decision_report(on(Y), columns, task=task, policies=PLAIN, **options)
    for name, acts in {"p": P * BENEFIT >= COST, "all": 1, "none": 0}.items():
        assert found.values[name] == pytest.approx(
            np.average(acts * (BENEFIT * Y - COST), weights=w)
        )
    assert found.intervals["all"][0] < found.differences["all"] < found.intervals["all"][1] < 0


def test_a_budget_takes_the_amounts_of_the_rows_that_fill_it():
    task = DecisionTask(benefit=BENEFIT, cost=1, capacity=100)
    found = decision_report(Y, COLUMNS, task=task, policies=BY_RANK, reference="p", n_resamples=0)
    assert found.values["p"] == pytest.approx((BENEFIT * Y - 1)[np.argsort(-P)[:100]].sum() / N)


def test_equal_amounts_for_each_row_are_one_amount():
    one, each = (
        decision_report(Y, {"p": P.round(1)}, task=task, policies=PLAIN, reference="none")
        for task in (DecisionTask(benefit=0.7, cost=c) for c in (0.07, np.full(N, 0.07)))
    )
    assert each.action_rates == pytest.approx(one.action_rates)
    assert each.values == pytest.approx(one.values)
    assert each.action_rates["p"] == pytest.approx(np.mean(P.round(1) >= 0.1))
    assert each.intervals["p"] == pytest.approx(one.intervals["p"], abs=2e-3)


def test_test_cases_need_their_own_amounts():
    options = {"policies": BY_THRESHOLD, "reference": "all", "case_ids": range(N)}
    picked = select_decision_policy(Y, COLUMNS, task=DecisionTask(cost=COST / 3), **options)
    test = picked, Y, COLUMNS
    with pytest.raises(ValueError, match="its own rows"):
        evaluate_decision_policy(*test, case_ids=range(N, 2 * N))
    task = DecisionTask(cost=COST)
    found = evaluate_decision_policy(*test, case_ids=range(N, 2 * N), task=task, n_resamples=0)
    assert found.values["all"] == pytest.approx(np.mean(Y - COST))


@pytest.mark.parametrize(
    ("cost", "words"),
    [
        (COST[1:], "cost"),
        (-COST, "at least 0"),
        (np.append(COST[1:], np.nan), "finite"),
        (np.ones((N, 2)), "a number or a column"),
        (pd.Series(COST)[::-1], "index"),
    ],
)
def test_bad_amounts_are_refused(cost, words):
    options = {"policies": BY_THRESHOLD, "reference": "all"}
    with pytest.raises(ValueError, match=words):
        decision_report(pd.Series(Y), COLUMNS, task=DecisionTask(cost=cost), **options)


def test_a_report_gives_the_amounts_as_plain_values():
    task = DecisionTask(benefit=pd.Series(BENEFIT), cost=COST)
    found = decision_report(Y, COLUMNS, task=task, policies=PLAIN, reference="p", n_resamples=0)
    assert found.to_dict()["task"]["cost"] == COST.tolist()
    assert found.to_dict()["task"]["benefit"] == BENEFIT.tolist()


def test_merging_nearly_equal_gains_keeps_the_plain_standard_error():
    rng = np.random.default_rng(3)
    y, amount = rng.integers(0, 2, 50_000), rng.lognormal(0, 1, 50_000)
    task = DecisionTask(benefit=amount, cost=0.4 * amount)
    policies = {name: BY_THRESHOLD[name] for name in ("all", "none")}
    found = decision_report(y, {}, task=task, policies=policies, reference="none")
    margin = 1.96 * np.std(amount * (y - 0.4)) / np.sqrt(y.size)
    assert np.ptp(found.intervals["all"]) / 2 == pytest.approx(margin, rel=0.05)
