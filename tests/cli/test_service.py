"""Floors and caps, grades, the gate on a ratio, and the pages of ``report`` and ``fit``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibre

from ..oracles import close, overconfident
from ..test_pages import Page
from .running import COLUMNS, applied, refused, run
from .test_export import selected

N = 600
P, Y = overconfident(N)
ROWS = pd.DataFrame({"score": P, "label": Y, "shop": np.arange(N) % 3, "day": np.arange(N) // 100})
REPORT = f"report in.csv {COLUMNS}"
FIT = f"fit in.csv {COLUMNS} -o model.json"
BOUNDS = "--y-min 0.3 --y-max 0.6"


@pytest.fixture(autouse=True)
def rows(folder):
    ROWS.assign(other=1 - P).to_csv("in.csv", index=False)


def reported(flags, status=0):
    return json.loads(run(f"{REPORT} {flags} --json", status).out)


def counted(**columns):
    """Write a row for each label, with its count: ``events`` of ``n`` in each segment."""
    frame = pd.DataFrame(columns)
    both = frame.assign(label=1, w=frame.events), frame.assign(label=0, w=frame.n - frame.events)
    pd.concat(both).to_csv("in.csv", index=False)
    return "--weight w --weight-kind frequency"


def check_exports(expected, segmented):
    close(applied("in.csv")[0].calibrated, expected, 1e-12)
    close(selected(run("export model.json --to sql --dialect sqlite").out, ROWS), expected, 1e-9)
    onnx, reference = pytest.importorskip("onnx"), pytest.importorskip("onnx.reference")
    run("export model.json --to onnx --dtype float64 -o model.onnx")
    inputs = {"scores": P} | ({"segments": ROWS.shop.to_numpy()} if segmented else {})
    (found,) = reference.ReferenceEvaluator(onnx.load("model.onnx")).run(None, inputs)
    close(found, expected, 1e-9)


METHODS = "auto platt beta spline isotonic centered nearly_isotonic venn_abers ensemble"


@pytest.mark.parametrize("how", [*METHODS.split(), "auto --by shop", "isotonic --by shop"])
def test_bounds_reach_the_held_out_values_the_model_and_its_exports(how):
    run(f"{FIT} --method {how} --out-of-fold free.csv")
    free = applied("in.csv")[0].calibrated
    printed = run(f"{FIT} --method {how} {BOUNDS} --out-of-fold held.csv --force")
    assert ("without the floor and the cap" in printed.out) == (how == "auto")
    held = pd.read_csv("held.csv").calibrated
    assert (held.min(), held.max()) == (0.3, 0.6)
    if "isotonic" not in how.split():  # which clips its knots, and so moves the slopes beside them
        close(held, pd.read_csv("free.csv").calibrated.clip(0.3, 0.6), 1e-9)
    check_exports(free.clip(0.3, 0.6), "--by" in how)


def test_a_saved_shift_of_a_segmented_calibrator_is_applied_and_exported():
    by = ROWS[["shop"]]
    inner = calibre.SegmentedCalibrator(calibre.PlattCalibrator())
    inner.fit(ROWS[["score"]], Y | (ROWS.shop == 1), segments=by)
    shift = calibre.PriorShift(calibrator=inner, target_mean=0.4, y_min=0.2, y_max=0.9)
    calibre.save(shift.fit(ROWS[["score"]], segments=by), "model.json")
    expected = np.ravel(shift.transform(P, segments=by))
    close([expected.mean(), expected.min(), expected.max()], [0.4, 0.2, 0.9], 1e-9)
    check_exports(expected, segmented=True)


def test_flags_that_cannot_hold_are_refused():
    matrix = "in.csv --score other score --label label --classes 0 1"
    refused(f"{FIT} --y-min 0.5 --y-max 0.1", "--y-min must not exceed --y-max")
    refused(f"fit {matrix} -o model.json --y-min 0.1", "--y-min", "several score columns")
    refused(f"{FIT} --grades 0.5", "--html")
    refused(f"report {matrix} --max-ratio 2", "one score column")
    refused(f"{REPORT} --group shop --max-ratio 2", "--max-ratio needs at least 10 groups")
    run(f"summarize in.csv {COLUMNS} -o day.json")
    refused("fit day.json -o model.json --html page.html", "--html", "a summary")


@pytest.mark.parametrize("flag", ["--grades 1,5", "--grades 0.2,0.1", "--max-ratio 0.5"])
def test_bad_edges_and_ratios_are_refused(flag):
    with pytest.raises(SystemExit, match="2"):
        run(f"{REPORT} {flag}")


def test_grades_are_in_the_text_the_json_and_the_page():
    table = calibre.calibration_table(Y, P, grades=[0.2, 0.5])
    found = reported("--by shop --grades 0,0.2,0.5,1")
    assert found["grades"]["count"] == table.count.tolist()
    close(found["grades"]["jeffreys_p_value"], table.jeffreys_p_value, 1e-9)
    assert found["by"] == reported("--by shop")["by"]
    assert str(table) in run(f"{REPORT} --grades 0.2,0.5 --html page.html").out
    assert "".join(table._lines()[1]) in Page(Path("page.html")).text


@pytest.mark.parametrize("kind", ["probability", "logit", "log_probability"])
def test_a_large_file_has_exact_grades_and_a_saved_summary_says_that_it_may_not(monkeypatch, kind):
    p, y = overconfident(40_000)
    p[:500] = 0.25
    scores = {"probability": p, "logit": np.log(p / (1 - p)), "log_probability": np.log(p)}[kind]
    pd.DataFrame({"score": scores, "label": y, "shop": np.arange(p.size) % 3}).to_parquet("in.csv")
    grades = "--grades 0.123,0.25,0.777 --max-ratio 100"
    held = reported(f"--input {kind} --by shop {grades}")
    monkeypatch.setattr("calibre._cli.read.scan.MOST_ROWS_HELD", 100)
    streamed = reported(f"--input {kind} --by shop {grades} --html page.html")
    assert streamed["error_bound"]
    for key in ("segments", "count", "events"):
        assert streamed["grades"][key] == held["grades"][key]
        assert streamed["by"][key] == held["by"][key]
    assert streamed["least_ratio"] == pytest.approx(held["least_ratio"], rel=0.02)
    text = Page(Path("page.html")).text
    assert all(f"{count:,}" in text for count in held["grades"]["count"])
    assert "an edge can move" not in text
    run(f"summarize in.csv {COLUMNS} --input {kind} -o day.json")
    assert "an edge can move" in run(f"report day.json {grades} --html day.html").out
    assert "an edge can move" in Page(Path("day.html")).text


def test_the_ratio_gate_catches_what_the_error_gate_passes():
    weights = counted(score=[0.002], events=[120], n=[20_000])
    assert reported(f"{weights} --max-error 0.02")["passed"]
    found = reported(f"{weights} --max-error 0.02 --max-ratio 1.5", status=1)
    assert (found["passed"], found["max_error"], found["max_ratio"]) == (False, 0.02, 1.5)
    exact = stats.binomtest(120, 20_000).proportion_ci(0.99).low / 0.002
    assert found["least_ratio"] == pytest.approx(exact, rel=1e-4)
    assert "It is 3.000 overall" in run(f"{REPORT} {weights} --max-ratio 1.5", 1).out
    assert reported(f"{weights} --max-ratio 3")["passed"]
    assert not reported(f"{weights} --max-ratio 3 --max-error 0", status=1)["passed"]


@pytest.mark.parametrize(("n", "status"), [(1000, 0), (20_000, 1)])
def test_no_event_fails_only_where_many_were_expected(n, status):
    found = reported(f"{counted(score=[0.002], events=[0], n=[n])} --max-ratio 2", status)
    assert found["least_ratio"] == pytest.approx(max(0.002 / (1 - 0.005 ** (1 / n)), 1), rel=1e-4)


def test_the_ratio_gate_covers_combinations_and_grades_at_a_shared_level():
    columns = {"a": list("xxyy"), "b": list("uvuv"), "events": [180, 20, 20, 180], "n": 10_000}
    flags = f"{counted(score=0.01, **columns)} --max-ratio 2"
    assert reported(f"{flags} --by a")["least_ratio"] == 1
    upper = stats.binomtest(20, 10_000).proportion_ci(1 - 0.01 / 3 / 4).high
    found = reported(f"{flags} --by a --by b", status=1)
    assert found["least_ratio"] == pytest.approx(0.01 / upper, rel=1e-4)
    counted(score=[0.002, 0.2], events=[100, 2000], n=10_000)
    assert reported(flags)["passed"]
    assert "in [0, 0.01)" in run(f"{REPORT} {flags} --grades 0.01", 1).out


@pytest.mark.parametrize("target", ["false_positive_rate", "precision"])
def test_a_threshold_accepts_low_scores(target):
    flags = f"--{target.replace('_', '-')} 0.6 --accept below --json"
    expected = calibre.choose_threshold(Y, P, accept="below", **{target: 0.6}).to_dict()
    assert json.loads(run(f"threshold in.csv {COLUMNS} {flags}").out) == pytest.approx(expected)


@pytest.mark.parametrize("flags", ["", "--time day --by other --numeric other=2 --weight shop"])
def test_the_page_of_a_fit_is_of_the_bounded_held_out_values(tmp_path, flags):
    flags += " --weight-kind sampling" * bool(flags)
    outputs = "-o model.json --html page.html --out-of-fold held.csv"
    run(f"fit {tmp_path}/in.csv {COLUMNS} --method platt {BOUNDS} --grades 0.5 {outputs} {flags}")
    held = pd.read_csv("held.csv").dropna()
    loss = calibre.log_loss(held.label, held.calibrated, sample_weight=held.shop if flags else None)
    text = Page(Path("page.html")).text
    for words in (f"to {loss:.4f}", f"Filein.csvRows{len(held)}", "y_min=0.3", "By grade, after"):
        assert words in text
    assert tmp_path.name not in text


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_per_cent_score_on_an_edge_is_in_the_upper_grade(dtype):
    scores = np.resize([0.3, 0.7, 1.1, 2.9, 5.7], N).astype(dtype)
    ROWS.assign(score=scores).to_parquet("in.csv")
    printed = run(f"{REPORT} --percent --grades 0.007,0.011,0.029,0.057 --json")
    assert json.loads(printed.out)["grades"]["count"] == [N // 5] * 5
    assert "--grades are probabilities" in printed.err
    assert "0.03 is 3%" in run(f"{FIT} --percent --method platt --y-min 0.03").err


def test_the_page_of_a_fit_does_not_take_credit_points_for_forecasts():
    ROWS.assign(score=(800 - 300 * P).round()).to_csv("in.csv", index=False)
    line = f"{FIT} --method platt --html page.html --out-of-fold held.csv --force"
    run(line)
    loss = calibre.log_loss(Y, pd.read_csv("held.csv").calibrated)
    text = Page(Path("page.html")).text
    assert f"log loss{loss:.4f}" in text
    assert "Before" not in text
    run(f"{line} --input logit")
    assert "Before" in Page(Path("page.html")).text


def test_a_page_names_every_file_whole():
    for day in (1, 2):
        run(f"summarize in.csv {COLUMNS} -o day={day}.json")
    run("report day=1.json day=2.json --html page.html")
    assert "Fileday=1.json, day=2.jsonRows1,200" in Page(Path("page.html")).text


def test_the_advice_on_a_falling_score_can_be_followed():
    ROWS.assign(points=1000 - 500 * P).to_csv("in.csv", index=False)
    line = "threshold in.csv --score points --label label --recall 0.8"
    assert "with --positive, and reverse --accept" in run(line).out
    printed = run(f"{line} --positive 0 --accept below --json")
    assert "stands for '1'" in printed.err
    expected = calibre.choose_threshold(Y, P, recall=0.8).threshold
    assert json.loads(printed.out)["threshold"] == pytest.approx(1000 - 500 * expected)
