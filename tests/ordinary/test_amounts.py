"""Columns of amounts as segments."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import calibre
from calibre import CalibrationWarning, SegmentedCalibrator, calibration_table, numeric_segments

from ..exported import run_onnx
from ..marks import each_library
from ..oracles import close

pl = pytest.importorskip("polars")

RNG = np.random.default_rng(0)
AGES = RNG.uniform(18, 90, 2000)
P = RNG.beta(4, 8, 2000)
Y = RNG.random(2000) < expit(logit(P) + 1.5 * (AGES > 63))


@each_library
def test_the_table_cuts_fractions_into_quantile_bins_and_says_so(on):
    table = calibration_table(Y, on(P), segments=on(AGES))
    assert table.flagged.tolist() == [False] * 5 + [True] * 3
    assert 225 < table.count.min() < table.count.max() < 275
    (edges,) = table.bin_edges.values()
    assert edges == tuple(round(edge, 1) for edge in edges)
    close(table.count, np.bincount(np.digitize(AGES, edges)))
    assert "cut into quantile bins" in str(table)


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, lambda v: pd.array(v, "Float64")])
def test_any_kind_of_column_gives_the_same_bins(column):
    expected = calibration_table(Y, P, segments=AGES).segments
    assert calibration_table(Y, P, segments=column(AGES)).segments == expected


def test_codes_stay_labels_and_either_can_be_declared():
    stores = np.arange(2000) % 100
    for codes in (stores, stores + 0.0, pd.Categorical(stores + 0.5)):
        assert len(calibration_table(Y, P, segments=codes)) == 100
    assert len(calibration_table(Y, P, segments=calibre.categorical_segments(stores + 0.5))) == 100
    declared = calibration_table(Y, P, segments=numeric_segments(stores, 4))
    close(declared.count, [500] * 4, 40)
    assert "quantile" not in str(declared)
    assert "numeric_segments" in str(calibration_table(Y, P, segments=np.arange(2000)))
    with pytest.raises(ValueError, match="edges that rise"):
        numeric_segments(stores, [3, 2])
    with pytest.raises(ValueError, match="must not be missing"):
        calibration_table(Y, P, segments=np.append(AGES[1:], np.nan))


def test_a_run_of_zeros_is_a_bin_and_weights_move_the_quantiles():
    claims = np.where(np.arange(2000) < 1400, 0.0, AGES)
    assert calibration_table(Y, P, segments=claims).count[0] == 1400
    counts = 1 + 4 * (AGES > 70)
    weighted = calibration_table(
        Y, P, segments=AGES, sample_weight=calibre.frequency_weights(counts)
    )
    repeated = calibration_table(Y.repeat(counts), P.repeat(counts), segments=AGES.repeat(counts))
    assert weighted.segments == repeated.segments


def features(rng, n):
    frame = pd.DataFrame(rng.normal(size=(n, 16))).add_prefix("x")
    return frame.assign(**{name: rng.integers(5, size=n) for name in "abcd"})


def test_many_features_lead_with_those_most_off():
    frame = features(RNG, 20_000)
    p = RNG.beta(4, 8, 20_000)
    y = RNG.random(p.size) < expit(logit(p) + 0.4 * frame.x11 + 0.15 * (frame.c - 2))
    table = calibration_table(y, p, segments=frame)
    assert list(dict.fromkeys(name for name, _ in table.segments))[:2] == ["x11", "c"]
    assert str(table).splitlines()[2].startswith("x11")
    assert "Most off: x11, c" in str(table)
    assert table.to_frame().loc["c"]["count"].sum() == 20_000
    assert len(calibration_table(y, p, segments=frame[[*"abcd"]])) == 625
    assert len(calibration_table(y, p, segments=frame[[*"abcd"]], combine=False)) == 20
    assert len(calibration_table(y, p, segments=frame[["a", "x0"]], combine=True)) == 40


def test_the_calibrator_keeps_its_edges_through_saving_and_every_export(tmp_path):
    columns = {"age": AGES.round(1), "shop": np.arange(2000) % 3}
    y = Y | (columns["shop"] == 0) & np.roll(Y, 1)
    with pytest.warns(CalibrationWarning, match=r"quantile bins \(age\)"):
        model = SegmentedCalibrator(calibre.PlattCalibrator()).fit(P, y, segments=columns)
    calibre.save(model, tmp_path / "model.json")
    model = calibre.load(tmp_path / "model.json")
    edges, none = model.bin_edges_
    assert (len(edges), none) == (7, None)
    ages = np.array([-5, *edges, *np.subtract(edges, 0.01), 200])
    shops = np.arange(16) % 3
    x = np.full(16, 0.25)
    expected = model.transform(x, segments={"shop": shops, "age": ages})
    assert expected[15] > expected[0] + 0.15
    close(model.transform(x, segments=[np.float32(ages), shops]), expected)

    query = (
        f"SELECT {calibre.to_sql(model, 'p', dialect='sqlite')} FROM (SELECT ? p, ? age, ? shop)"
    )
    with closing(sqlite3.connect(":memory:")) as database:
        rows = zip(x, ages, shops.tolist(), strict=True)
        close([database.execute(query, row).fetchone()[0] for row in rows], expected)
    torch = pytest.importorskip("torch")
    inputs = np.float32(x), np.float32([ages, shops]).T.copy()
    close(calibre.to_torch(model)(*map(torch.from_numpy, inputs)), expected, 1e-7)
    close(run_onnx(calibre.to_onnx(model), *inputs), expected, 1e-7)


def test_bins_help_out_of_fold():
    model = SegmentedCalibrator(calibre.PlattCalibrator())
    held = calibre.cross_val_calibrate(model, P, Y, segments=numeric_segments(AGES))
    assert (
        calibre.log_loss(Y, held) < calibre.log_loss(Y, model.calibrator.fit_transform(P, Y)) - 0.03
    )


def in_a_stream(*columns):
    return calibre.stream([columns], columns=range(3), cache_bytes=0, part_size=300)


def in_dask(*columns):
    return [pytest.importorskip("dask.array").from_array(each, chunks=300) for each in columns]


@pytest.mark.parametrize("in_parts", [in_a_stream, in_dask])
@pytest.mark.parametrize("values", [AGES, AGES // 1 + 0.5, np.where(AGES < 68, 0, AGES)])
def test_parts_share_one_set_of_edges(in_parts, values):
    order = np.argsort(values)
    p, y, ages = in_parts(P[order], Y[order], values[order])
    table = calibration_table(y, p, segments=ages)
    assert table.segments == calibration_table(Y, P, segments=values).segments
    assert "quantile bins" in str(table)
    model = SegmentedCalibrator().fit(p, y, segments=numeric_segments(ages, 4))
    lazy = model.transform(p, segments=ages).compute()
    close(lazy, model.transform(P[order], segments=values[order]))


def test_summaries_add_only_at_the_same_edges(tmp_path):
    halves = slice(1000), slice(1000, None)
    with pytest.raises(ValueError, match="same edges"):
        sum(calibre.summarize(Y[rows], P[rows], segments=AGES[rows]) for rows in halves)
    ages = numeric_segments(AGES, [40, 63])
    total = sum(calibre.summarize(Y[rows], P[rows], segments=ages[rows]) for rows in halves)
    calibre.save(total, tmp_path / "summary.json")
    assert SegmentedCalibrator().fit(calibre.load(tmp_path / "summary.json")).bin_edges_ == [
        (40, 63)
    ]


def test_a_saved_summary_gives_the_same_table(tmp_path):
    summary = calibre.summarize(Y, P, segments={"age": AGES, "shop": np.arange(2000) % 2})
    calibre.save(summary, tmp_path / "summary.json")
    assert str(calibration_table(calibre.load(tmp_path / "summary.json"))) == str(
        calibration_table(summary)
    )


@pytest.mark.parametrize("values", [np.arange(2000), pd.date_range("2024", periods=2000, freq="s")])
def test_a_segment_for_each_row_draws_advice(values):
    assert "a row or two" in str(calibration_table(Y, P, segments=values))
    with pytest.warns(CalibrationWarning, match="a row or two"):
        SegmentedCalibrator(calibre.PlattCalibrator()).fit(P, Y, segments=values)
    assert "a row or two" not in str(
        calibration_table(Y, P, segments=calibre.categorical_segments(values))
    )
