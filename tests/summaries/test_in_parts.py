"""Dask arrays and streams go through one summary, and a stream that is held goes anywhere."""

import numpy as np
import pandas as pd
import pytest

import calibre
from calibre import calibration_report, stream, summarize

from ..oracles import classes, close, overconfident
from ..processes import python
from .scores import figures

N = 1200
GRID = np.linspace(0.01, 0.99, 20)
X, Y = overconfident(N)
FRAME = pd.DataFrame(
    {
        "p": X.round(3),
        "y": Y,
        'the "weight"': np.where(np.arange(N) < 300, 0, 1 + np.arange(N) % 3),
        "user": [f"u{at % 300}" for at in range(N)],
        "shop": np.array(["b", "a", "c"])[np.arange(N) // 450],
    }
)


def as_dask(passes):
    da = pytest.importorskip("dask.array")

    def read(block, block_id):
        passes.append(block_id == (0,))
        return block

    x, *others = (da.from_array(np.asarray(FRAME[name]), 300) for name in FRAME)
    return x.map_blocks(read, meta=X[:0], name=f"read-{id(passes)}"), *others


def as_stream(passes):
    def batches():
        passes.append(True)
        return (FRAME[at : at + 250].to_dict("list") for at in range(0, N, 250))

    return stream(batches, columns=list(FRAME), cache_bytes=0)


CALLS = {
    "report": lambda x, y, s, **o: calibration_report(y, x, include_brier_interval=True, **o),
    "test": lambda x, y, s, **o: calibre.calibration_test(y, x, n_resamples=20, **o),
    "confidence": lambda x, y, s, **o: calibre.confidence_bands(y, x, n_resamples=20, **o),
    "statistics": lambda x, y, s, **o: calibre.validation_statistics(y, x, **o),
    "table": lambda x, y, s, **o: calibre.calibration_table(y, x, segments=s, **o),
    "comparison": lambda x, y, s, **o: calibre.compare_calibrators(x, y, cv=2, **o).scores,
    "ensemble": lambda x, y, s, **o: calibre.EnsembleCalibrator().fit(x, y, **o).transform(GRID),
    "segments": lambda x, y, s, **o: (
        calibre.SegmentedCalibrator().fit(x, y, segments=s, **o).offsets_
    ),
}


@pytest.mark.parametrize("convert", [as_dask, as_stream])
@pytest.mark.parametrize("name", CALLS)
def test_each_call_reads_the_rows_once(convert, name, monkeypatch):
    monkeypatch.setattr("calibre._sources.reader._PART_VALUES", 300)
    passes = []
    x, y, w, groups, shops = convert(passes)
    found = CALLS[name](x, y, shops, sample_weight=calibre.frequency_weights(w), groups=groups)
    assert sum(passes) == 1
    x, y, w, groups, shops = (FRAME[name] for name in FRAME)
    options = {"sample_weight": calibre.frequency_weights(w), "groups": groups}
    summary = summarize(y, x, segments=shops if name in ("table", "segments") else None, **options)
    data = (summary, None) if name in ("comparison", "ensemble", "segments") else (None, summary)
    close(figures(found), figures(CALLS[name](*data, None)), 1e-7)


@pytest.mark.parametrize("convert", [as_dask, as_stream])
def test_bands_pages_and_faults(convert, tmp_path):
    x, y, _, _, shops = convert([])
    found = calibre.consistency_bands(x, n_resamples=20)
    close(found["prediction_values"], np.unique(FRAME["p"]))
    calibre.html_report(y, x, tmp_path / "page.html", segments=shops, calibrated=x)
    assert "By segment, after" in (tmp_path / "page.html").read_text()
    with pytest.raises(ValueError, match="In one part of the rows: y_true must hold 0/1"):
        summarize(x, x)
    with pytest.raises(ValueError, match="same length"):
        summarize(y, x, sample_weight=np.ones(N + 1))


@pytest.mark.parametrize("convert", [as_dask, as_stream])
def test_every_transform_is_lazy(convert):
    passes = []
    x, _, _, users, shops = convert(passes)
    named = {"shop": FRAME["shop"], "user": FRAME["user"]}
    model = calibre.SegmentedCalibrator().fit(FRAME["p"], Y, segments=named)
    lazy = model.transform(x, segments={"user": users, "shop": shops})
    short = model.calibrator_.transform(x, dtype=np.float32)
    assert not any(passes)
    close(lazy.compute(), model.transform(FRAME["p"], segments=named))
    assert short.compute().dtype == np.float32
    close(short.compute(), model.calibrator_.transform(FRAME["p"]), 1e-7)


def test_a_dask_transform_keeps_extra_axes():
    da = pytest.importorskip("dask.array")
    _, y, logits = classes(240, 3)
    model = calibre.TemperatureScaler(input="logit").fit(logits, y)
    images = logits.reshape(4, 6, 10, 3).transpose(0, 3, 1, 2)
    lazy = model.transform(da.from_array(images, 2), class_axis=1)
    close(lazy.compute(), model.transform(images, class_axis=1))


def tables(folder):
    FRAME.to_parquet(path := folder / "rows.parquet", row_group_size=500)
    return {
        "polars": lambda polars: polars.scan_parquet(path),
        "duckdb": lambda duckdb: duckdb.read_parquet(str(path)),
        "pyarrow.dataset": lambda dataset: dataset.dataset(path),
        "pandas": lambda _: FRAME,
    }


@pytest.mark.parametrize("library", ["polars", "duckdb", "pyarrow.dataset", "pandas"])
def test_a_table_is_read_by_column_names(library, tmp_path):
    pytest.importorskip("pyarrow")
    table = tables(tmp_path)[library](pytest.importorskip(library))
    x, y, w, users, shops = stream(table, columns=list(FRAME), cache_bytes=0)
    found = summarize(
        y, x, sample_weight=calibre.frequency_weights(w), groups=users, segments=shops
    )
    assert repr(found).endswith("exact, frequency weights, groups, 3 segments)")
    expected = calibre.IsotonicCalibrator().fit(*(FRAME[name] for name in list(FRAME)[:3]))
    close(calibre.IsotonicCalibrator().fit(x, y, w).transform(GRID), expected.transform(GRID))
    matrix, _ = stream(table, columns=[["p", 'the "weight"'], "y"])
    close(matrix.compute(), FRAME[["p", 'the "weight"']])
    with pytest.raises(ValueError, match=r"names \['score'\], but the table has \['p', 'y'"):
        stream(table, columns=["score", "y"])
    with pytest.raises(ValueError, match="columns must list where the scores"):
        stream(table)


def test_other_columns_follow_the_labels_through_extra_axes(on):
    _, y, logits = classes(60, 3)
    y[::7] = -100
    batch = (
        on(logits.reshape(6, 10, 3)),
        on(y.reshape(6, 10)),
        list("abcdef"),
        on(np.arange(60.0).reshape(6, 10)),
    )
    *_, names, w = stream([batch], columns=range(4), class_axis=-1, ignore_index=-100)
    assert names.compute().tolist() == np.repeat(list("abcdef"), 10)[y >= 0].tolist()
    close(on.host(w.compute()), np.flatnonzero(y >= 0))


def test_a_stream_that_is_held_is_taken_by_every_call(on):
    p, y, _ = classes(300, 3)
    groups = np.arange(300) % 30
    batches = [(on(p[at::2]), on(y[at::2]), groups[at::2].astype(str)) for at in range(2)]
    scores, labels, names = stream(iter(batches), columns=range(3))
    order = np.r_[0:300:2, 1:300:2]
    p, y, groups = p[order], y[order], groups[order].astype(str)
    by_class = calibre.OneVsRestCalibrator(calibre.VennAbersCalibrator())
    held_out = calibre.cross_val_calibrate(by_class, scores, labels, groups=names)
    close(on.host(held_out.compute()), calibre.cross_val_calibrate(by_class, p, y, groups=groups))
    for call in [
        lambda x, y: calibre.classwise_ece(y, x),
        lambda x, y: calibration_report(y, x, include_brier_interval=True, interval_n_resamples=20),
        lambda x, y: calibre.compare_calibrators(x, y, calibrators={"one": by_class}).scores,
        lambda x, y: by_class.fit(x, y).transform(p),
        lambda x, y: calibre.make_folds(x, y),
    ]:
        close(figures(call(scores, labels)), figures(call(p, y)))


RANKS = """
import json, os, numpy as np, torch, torch.distributed as dist, torch.multiprocessing as mp
import calibre
from tests.oracles import classes, overconfident

def figures(rows, distributed):
    x, y = (column[rows] for column in overconfident(900))
    _, labels, logits = (column[rows] for column in classes(900, 3))
    options = {"distributed": distributed}
    one = calibre.CalibrationMeter(**options)
    several = calibre.CalibrationMeter(input="logit", **options)
    one.update(y, x)
    several.update(labels, logits)
    column = calibre.stream([(x, y)], **options)
    matrix = calibre.stream([(logits, labels)], **options)
    fits = calibre.IsotonicCalibrator(), calibre.BetaCalibrator(), calibre.VennAbersCalibrator()
    return [
        one.compute().miscalibration,
        several.compute().debiased_calibration_error,
        calibre.TemperatureScaler(input="logit").fit(*matrix).temperature_,
        calibre.calibration_report(*column[::-1]).n_observations,
        *(model.fit(*column).transform(0.4) for model in fits),
    ]

def work(rank):
    dist.init_process_group("gloo", "file://" + os.environ["STORE"], rank=rank, world_size=2)
    rows = slice(200) if rank else slice(200, None)
    np.testing.assert_allclose(figures(rows, True), figures(slice(None), False), 1e-6)
    x, y = (column[rows] for column in overconfident(900))
    scores, labels = calibre.stream([(x, y)], distributed=True)
    held_out = calibre.cross_val_calibrate(calibre.PlattCalibrator(), scores, labels).compute()
    assert held_out.shape == x.shape
    try:
        calibre.summarize(*calibre.stream([(x, y + 2 * rank)], distributed=True)[::-1])
    except ValueError as error:
        print("0/1 labels" in str(error), flush=True)
    dist.destroy_process_group()

mp.start_processes(work, nprocs=2, start_method="fork")
"""


@pytest.mark.slow
def test_meters_and_streams_sum_over_ranks(tmp_path):
    pytest.importorskip("torch")
    printed = python(RANKS, STORE=str(tmp_path / "store"), GLOO_SOCKET_IFNAME="lo")
    assert printed.count("True") == 2


def test_the_columns_of_a_dask_frame():
    frame = pytest.importorskip("dask.dataframe").from_pandas(FRAME, npartitions=3)
    for names in ("shop", ["shop", "user"]):
        found = calibre.calibration_table(frame["y"], frame["p"], segments=frame[names])
        expected = calibre.calibration_table(FRAME["y"], FRAME["p"], segments=FRAME[names])
        assert (found.names, found.segments) == (expected.names, expected.segments)
        close(found.lower, expected.lower)


def test_a_stream_that_is_held_gets_the_folds_of_a_splitter():
    from sklearn.model_selection import KFold

    folds = calibre.assign_folds(*stream([(X, Y)]), cv=KFold(3))
    close(folds, calibre.assign_folds(X, Y, cv=KFold(3)))
