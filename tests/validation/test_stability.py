"""``score_stability`` against plain counts, Fisher's exact test and simulation."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy.stats import hypergeom

import calibre
from bench.audit.stability import SIDES, finds_change, psi_gate_fails
from calibre import frequency_weights, score_stability, summarize

RNG = np.random.default_rng(0)
OLD, NEW = RNG.beta(2, 8, 3000), RNG.beta(2.5, 8, 2000)


def shares(scores, edges, weights=None):
    counts = np.bincount(np.searchsorted(edges, scores, "right"), weights, edges.size + 1)
    return counts / counts.sum()


def assert_same(found, expected):
    for name in ("psi", "least_psi", "n_new", "mean_change", "outside_share", "new_share"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9)


def test_the_figures_are_those_of_the_old_deciles(on):
    found = score_stability(on(OLD), on(NEW * 1.3))
    a, b = shares(OLD, found.bin_edges), shares(NEW * 1.3, found.bin_edges)
    np.testing.assert_allclose([a, found.old_share], 0.1)
    assert found.psi == pytest.approx(np.sum((b - a) * np.log(b / a)))
    assert found.mean_change == pytest.approx(1.3 * NEW.mean() - OLD.mean())
    assert found.outside_share == np.mean((OLD.max() < 1.3 * NEW) | (OLD.min() > 1.3 * NEW)) > 0
    assert 0.6 * found.psi < found.least_psi < found.psi
    assert f"Bins that moved most: {found.bin_edges[-1]:.3g} to inf (10.0%" in str(found)


def test_no_edge_cuts_a_cell_so_labels_cannot_move_a_row():
    old, new = np.random.default_rng(1).beta(2, 8, (2, 60_000))
    groups = np.arange(old.size) // 2  # which makes the cells few
    summary = summarize(np.arange(old.size) % 2, old, groups=groups)
    found = score_stability(summary, new)
    assert not summary.is_exact
    np.testing.assert_allclose(found.old_share, shares(old, found.bin_edges))
    np.testing.assert_allclose(found.new_share, shares(new, found.bin_edges))
    assert_same(found, score_stability(old, new, old_groups=groups))


def test_counts_summaries_other_scales_and_lazy_columns_agree():
    da = pytest.importorskip("dask.array")
    old, new = OLD.round(2), NEW.round(2)
    expected = score_stability(old, new)
    scores, counts = np.unique(new, return_counts=True)
    stream, _ = calibre.stream([(part, part > 0) for part in np.split(new, 4)], cache_bytes=0)
    for found in [
        score_stability(old, scores, new_weight=frequency_weights(counts)),
        score_stability(summarize(old > 0.3, old), summarize(new < 0.1, new)),
        score_stability(da.from_array(old, chunks=700), stream),
    ]:
        assert_same(found, expected)
        assert found.p_value == pytest.approx(expected.p_value, rel=1e-6, abs=0)
    assert score_stability(300 + 550 * old, 300 + 550 * new).psi == pytest.approx(expected.psi)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_narrower_copy_of_tied_scores_has_not_changed(dtype):
    grades = np.repeat([0.1, 0.3, 0.7], 1000)
    found = score_stability(grades, grades.astype(dtype))
    assert (found.psi, found.p_value, found.outside_share) == (0, 1, 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scores_closer_than_float32s_step_keep_their_deciles(dtype):
    old, new = 1 - np.random.default_rng(6).lognormal([[-8], [-8.5]], 1, (2, 200_000))
    a, b = (shares(scores, np.quantile(old, np.arange(1, 10) / 10)) for scores in (old, new))
    found = score_stability(old, new.astype(dtype))
    np.testing.assert_allclose(found.old_share, 0.1, atol=0.002)
    assert found.psi == pytest.approx(np.sum((b - a) * np.log(b / a)), rel=0.01)


def test_an_empty_bin_holds_half_an_observation_at_most():
    old = [0.1] * 50 + [0.9] * 50
    expected = 0.5 * np.log(2) + (0.5 - 0.025) * np.log(0.5 / 0.025)
    assert score_stability(old, [0.1] * 20).psi == pytest.approx(expected)
    assert score_stability([0.1] * 9999 + [0.9], [0.1] * 20).psi < 1e-7


@pytest.mark.parametrize("new", [0.2, 0.4])
def test_a_move_from_one_score_is_seen_either_way(new):
    found = score_stability([0.3] * 50, [new] * 50)
    assert found.least_psi > 1
    assert found.outside_share == 1


def test_a_heavy_tie_is_parted_from_the_scores_below_it():
    assert score_stability([1] * 5 + [2] * 90 + [3] * 5, [2]).bin_edges.tolist() == [1.5, 2.5]


@pytest.mark.parametrize(("n", "m"), [(5, 5), (20, 20), (20, 10**6), (300, 10**4)])
def test_with_two_scores_it_is_as_strict_as_fishers_test(n, m):
    for k, share in itertools.product({0, 1, 2, 4, n // 2}, (0.001, 0.02, 0.2, 0.6, 0.9)):
        high = max(1, round(share * m))
        weights = frequency_weights([n - k, k]), frequency_weights([m - high, high])
        found = score_stability([0, 1], [0, 1], old_weight=weights[0], new_weight=weights[1])
        law = hypergeom(n + m, k + high, n)
        exact = min(1, 2 * law.cdf(k), 2 * law.sf(k - 1))
        assert found.p_value >= 0.9 * min(exact, 0.2)


def test_segments_are_compared_alone_and_new_or_gone_ones_are_listed():
    before, after = np.resize(list("abc"), OLD.size), np.resize(list("dba"), NEW.size)
    found = score_stability(OLD, NEW, old_segments=before, new_segments=after)
    a, _, c, d = found.segments
    alone = score_stability(OLD[before == "a"], NEW[after == "a"])
    assert (a.segment, a.psi) == ("a", pytest.approx(alone.psi))
    assert alone.p_value <= a.p_value <= 3 * alone.p_value
    assert 0 < a.least_psi < alone.least_psi
    assert (c.n_new, d.n_old, np.isnan(c.psi)) == (0, 0, True)
    assert "New, so not compared: 1 of 4 segments (d)" in str(found)
    assert "Gone, so not compared: 1 of 4 segments (c)" in str(found)
    assert list(found.to_frame().index) == ["(all)", *"abcd"]


def test_amounts_are_cut_alike_on_both_sides():
    ages = np.random.default_rng(2).uniform(18, 80, OLD.size)
    before, after = {"age": ages}, {"age": ages[: NEW.size] + 3}
    summary = summarize(NEW > 0.2, NEW, segments=after)
    for found in [
        score_stability(OLD, NEW, old_segments=before, new_segments=after),
        score_stability(OLD, summary, old_segments=before),
    ]:
        assert [bool(part.n_old and part.n_new) for part in found.segments] == [True] * 8
    with pytest.warns(calibre.CalibrationWarning, match="Only one side"):
        assert not score_stability(OLD, summary).segments


@pytest.mark.parametrize(
    "design",
    [
        "20 and 20",
        "500 and 500",
        "three scores, 30 and 3,000",
        "three scores, two rare",
        "both surveyed",
        "300 groups a side",
        "rare, by whole groups",
    ],
)
def test_the_levels_hold(design):
    rng = np.random.default_rng(3)
    assert np.mean([finds_change(SIDES[design], rng) for _ in range(150)]) <= 0.06
    assert np.mean([psi_gate_fails(SIDES[design], rng) for _ in range(100)]) <= 0.02


def test_the_level_holds_in_segments_that_lack_their_heavy_rows():
    trial = partial(finds_change, SIDES["sampled by score"], np.random.default_rng(4))
    assert sum(trial(n_segments=8) for _ in range(20)) <= 2


def test_the_bound_fails_a_limit_on_evidence_alone():
    rng = np.random.default_rng(5)
    assert all(psi_gate_fails(SIDES["5,000 and 5,000"], rng, limit=0.1) for _ in range(20))
    assert sum(psi_gate_fails(SIDES["500 and 500"], rng, limit=0.1) for _ in range(100)) > 35
    unchanged = [score_stability(OLD, rng.beta(2, 8, 50)) for _ in range(20)]
    assert np.median([found.psi for found in unchanged]) > 0.1
    assert max(found.least_psi for found in unchanged) < 0.1


def test_with_many_rows_the_bound_nears_the_index_where_a_rare_score_grew():
    old, new = frequency_weights([10**9, 10**5]), frequency_weights([10**9, 10**8])
    found = score_stability([0, 1], [0, 1], old_weight=old, new_weight=new)
    assert 0.99 * found.psi < found.least_psi < found.psi


@pytest.mark.parametrize(
    ("old", "options", "words"),
    [
        ([], {}, "old_scores must have at least one row"),
        ([0.1, np.nan], {}, "old_scores must not contain NaN"),
        (None, {}, "old_scores must be an array"),
        ([[0.1, 0.9]], {}, "old_scores must be one column"),
        ([0.1, 0.2], {"old_weight": [2, 3]}, "old_weight must be declared"),
        ([0.1], {"new_weight": [1]}, "^new_weight must be left out when new_scores is a Summary"),
        ([0.1], {"old_groups": [1, 2]}, "old_scores and old_groups must have the same length"),
        ([0.1], {"old_segments": ["a"]}, "Both sides must have segments"),
        ([0.1], {"n_bins": 1}, "n_bins"),
        ([700], {}, "old_scores must hold probabilities"),
        (summarize([0], [0.1], input="logit"), {}, "same input"),
    ],
)
def test_bad_input_is_refused(old, options, words):
    with pytest.raises(ValueError, match=words):
        score_stability(old, summarize([0], [0.1]), **options)


def test_the_plot_shows_both_sides_shares():
    plt = pytest.importorskip("matplotlib.pyplot")
    found = score_stability(OLD, NEW)
    heights = [bar.get_height() for bar in found.plot().patches]
    plt.close("all")
    np.testing.assert_allclose(heights, [*found.old_share, *found.new_share])
