"""Thresholds, against binomial tails and against their promise."""

import math

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import beta, binom

import calibre
from calibre import choose_threshold, frequency_weights, sampling_weights, summarize

RNG = np.random.default_rng(0)
P = RNG.random(3000)
Y = (RNG.random(3000) < P).astype(int)
each_target = pytest.mark.parametrize("target", [{"precision": 0.8}, {"recall": 0.9}], ids=str)


@each_target
def test_the_figures_are_those_of_the_accepted_rows(on, target):
    found = choose_threshold(on(Y), on(P), **target)
    accepted = found.threshold <= P
    hits = Y[accepted].sum()
    total = accepted.sum() if "precision" in target else Y.sum()
    assert found.coverage == pytest.approx(accepted.mean())
    assert found.achieved == pytest.approx(hits / total)
    assert found.target <= found.bound <= beta.ppf(0.1, hits, total - hits + 1) + 1e-12
    assert found.achieved < found.target + 0.03
    assert found.is_exact


def test_recall_is_the_order_statistic_of_the_binomial_tail():
    scores = np.arange(1, 101) / 101
    n_missed = int(np.flatnonzero(binom.cdf(np.arange(100), 100, 0.1) <= 0.1).max())
    assert choose_threshold([1] * 100, scores, recall=0.9).threshold == scores[n_missed]


@each_target
def test_every_form_of_the_data_gives_one_threshold(target):
    p = P.round(2)
    expected = choose_threshold(Y, p, **target)
    pairs, counts = np.unique(np.column_stack([Y, p]), axis=0, return_counts=True)
    batches = [(p[:999], Y[:999]), (p[999:], Y[999:])]
    for found in [
        choose_threshold(summarize(Y[:99], p[:99]) + summarize(Y[99:], p[99:]), **target),
        choose_threshold(summarize(Y, p, segments=np.arange(3000) % 3), **target),
        choose_threshold(*pairs.T, sample_weight=frequency_weights(counts), **target),
        choose_threshold(Y, p, sample_weight=sampling_weights(np.full(3000, 7)), **target),
        choose_threshold(Y, p, groups=np.arange(3000), **target),
        choose_threshold(*calibre.stream(batches, cache_bytes=0)[::-1], **target),
    ]:
        assert found.threshold == expected.threshold
        assert found.bound == pytest.approx(expected.bound)


@each_target
def test_copies_in_one_group_add_no_evidence(on, target):
    rows = np.arange(3000).repeat(4)
    found = choose_threshold(on(Y[rows]), on(P[rows]), groups=rows, **target)
    expected = choose_threshold(Y, P, **target)
    assert found.coverage == pytest.approx(expected.coverage, abs=0.02)
    assert not found.is_exact


@each_target
def test_parts_that_were_cut_differently_never_overstate(target):
    rng = np.random.default_rng(1)
    parts = [rng.random(50_000), rng.normal(0.6, 0.01, 50_000), rng.beta(1, 3, 50_000)]
    labels = [rng.random(p.size) < p for p in parts]
    found = choose_threshold(sum(map(summarize, labels, parts)), **target)
    y = np.concatenate(labels)
    accepted = np.concatenate(parts) >= found.threshold
    achieved = y[accepted].mean() if "precision" in target else accepted[y].mean()
    assert found.achieved - 1e-12 <= achieved < found.target + 0.015
    assert found.coverage == pytest.approx(accepted.mean(), abs=0.003)


def test_a_matrix_accepts_its_top_label(on):
    logits = 4 * np.random.default_rng(0).normal(size=(2000, 4))
    chances = softmax(logits, axis=1)
    labels = (chances.cumsum(axis=1) < P[:2000, None]).sum(axis=1)
    right = chances.argmax(axis=1) == labels
    expected = choose_threshold(right, chances.max(axis=1), precision=0.9)
    found = choose_threshold(on(labels), on(logits), precision=0.9, input="logit")
    assert found.threshold == pytest.approx(expected.threshold)


def test_the_threshold_of_logits_is_a_logit():
    found = choose_threshold(Y, 100 * P - 50, precision=0.8, input="logit")
    assert found.threshold == 100 * choose_threshold(Y, P, precision=0.8).threshold - 50


@pytest.mark.parametrize("measure", ["precision", "recall"])
def test_the_rows_said_to_be_needed_are_enough(measure):
    found = choose_threshold([1] * 20, [0.9] * 20, **{measure: 0.95})
    assert (found.threshold, found.coverage) == (math.inf, 0)
    assert f"about {found.rows_needed} rows" in str(found)
    n = found.rows_needed
    assert choose_threshold([1] * n, [0.9] * n, **{measure: 0.95}).coverage == 1


def test_a_few_events_that_rank_first_are_enough():
    assert (
        choose_threshold([1] * 90 + [0] * 5000, [0.9] * 90 + [0.1] * 5000, precision=0.95).threshold
        == 0.9
    )


def test_a_target_out_of_reach_is_not_blamed_on_the_rows():
    found = choose_threshold(np.arange(3000) % 2, P, precision=0.95)
    assert found.rows_needed is None
    assert "at least 45 accepted rows" in str(found)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "found none"),
        ({"precision": 0.9, "recall": 0.9}, "one target"),
        ({"recall": 0.9, "false_positive_rate": 0.1}, "one target"),
        ({"false_positive_rate": 0}, "false_positive_rate must"),
        ({"recall": 0.9, "accept": "low"}, "accept must"),
        ({"precision": 95}, "precision must"),
        ({"recall": 0.9, "confidence": 1}, "confidence must"),
    ],
)
def test_bad_targets_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        choose_threshold(Y, P, **options)


def test_recall_needs_an_event():
    with pytest.raises(ValueError, match="must have an event"):
        choose_threshold([0, 0], [0.1, 0.2], recall=0.9)


@pytest.mark.slow
@pytest.mark.parametrize("precision", [0.8, 0.9999])
def test_the_plot_marks_any_threshold(precision):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    found = choose_threshold(Y, P, precision=precision)
    ax = calibre.plot_risk_coverage(found, ax=figure.subplots())
    marks = [line.get_xydata().tolist() for line in ax.lines if line.get_marker() == "o"]
    assert marks == ([[[found.coverage, 1 - found.achieved]]] if found.coverage else [])


@pytest.mark.parametrize("measure", ["precision", "recall", "false_positive_rate"])
def test_accepting_below_mirrors_accepting_above(on, measure):
    target = {measure: 0.1 if measure == "false_positive_rate" else 0.8}
    found = choose_threshold(on(Y), on(P), accept="below", **target)
    mirror = choose_threshold(1 - Y, -P, input="logit", **target)
    assert (found.threshold, found.bound) == pytest.approx((-mirror.threshold, mirror.bound))
    assert found.coverage == pytest.approx(np.mean(found.threshold >= P))
    assert not found.score_falls
    assert "at or below" in str(found)


@pytest.mark.parametrize("scores", [P, P.round(2), P.astype(np.float32)], ids=["all", "tied", "32"])
def test_a_false_positive_rate_has_the_binomial_bound(on, scores):
    found = choose_threshold(on(Y), on(scores), false_positive_rate=0.05)
    accepted = scores >= found.threshold
    wrong, n = accepted[Y == 0].sum(), (Y == 0).sum()
    assert (found.achieved, found.coverage) == pytest.approx((wrong / n, accepted.mean()))
    assert found.bound == pytest.approx(beta.ppf(0.9, wrong + 1, n - wrong))
    assert 0.04 < found.bound <= 0.05
    assert "false positive rate on new rows like these is at most 5%" in str(found)


@pytest.mark.parametrize("accept", ["above", "below"])
def test_without_a_promise_no_row_is_accepted(accept):
    few = choose_threshold(Y[:30], P[:30], false_positive_rate=0.01, accept=accept)
    tied = choose_threshold(Y, np.full(Y.size, 0.5), false_positive_rate=0.01, accept=accept)
    for found in (few, tied):
        assert (found.threshold, found.coverage) == (
            math.inf if accept == "above" else -math.inf,
            0,
        )
        assert "Nothing can be promised" in str(found)
    assert few.rows_needed > 230
    assert tied.rows_needed is None


def test_minus_infinity_is_not_accepted_without_a_promise():
    logs = np.array([-math.inf, -1, -0.5])
    found = choose_threshold(
        [1, 0, 1], logs, precision=0.9, accept="below", input="log_probability"
    )
    assert not (logs <= found.threshold).any()


def test_a_matrix_is_not_accepted_from_below():
    with pytest.raises(ValueError, match="needs one column"):
        choose_threshold(Y, np.column_stack([1 - P, P]), precision=0.8, accept="below")


@pytest.mark.slow
@pytest.mark.parametrize("accept", ["above", "below"])
def test_the_plot_of_a_false_positive_rate_has_that_as_its_risk(accept):
    pytest.importorskip("matplotlib")
    found = choose_threshold(Y, P, false_positive_rate=0.05, accept=accept)
    assert found.plot().lines[-1].get_xydata().tolist() == [[found.coverage, found.achieved]]
