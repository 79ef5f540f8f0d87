"""``apply`` holds a file to its model, and writes every row where it is told to."""

import gzip
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from scipy.special import logit

import calibre
from calibre._cli import write

from ..oracles import classes, close
from ..persistence.editing import without_checksum
from ..processes import ROOT
from .running import CLEAN, COLUMNS, FIT, FRAME, P, applied, put, refused, run, spelt


@pytest.mark.parametrize("method", ["auto", "platt", "spline", "Venn-Abers"])
def test_fit_then_apply_keeps_the_text_as_it_was(method):
    put(text := spelt(note='"a", b\nc'))
    assert "Fitted" in run(f"fit in.csv {COLUMNS} --method {method} --cv 2 -o model.json").out
    run("apply model.json in.csv --score score -o out.csv")
    expected, written = calibre.load("model.json").transform(P), Path("out.csv").read_text()
    frame = pd.read_csv("out.csv", dtype=str)
    close(frame.calibrated.astype(float), expected, 0)
    assert frame.drop(columns="calibrated").to_csv(index=False, lineterminator="\n") == text
    assert written.startswith("id,day,score,label,note,calibrated\n000,2024-01-05,")


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
@pytest.mark.parametrize("target", ["out.parquet", "out.tsv.gz", "out.csv"])
def test_the_output_takes_the_format_that_its_name_says(source, target):
    FRAME.to_parquet("in.parquet")
    run(FIT)
    run(f"apply model.json {source} --score score -o {target}")
    if target == "out.parquet":
        frame = pd.read_parquet(target)
    else:
        frame = pd.read_csv(target, sep="\t" if "tsv" in target else ",", dtype=str)
    assert list(frame) == [*FRAME, "calibrated"]
    assert (list(frame.id), list(frame.note)) == (list(FRAME.id), list(FRAME.note))
    close(frame.calibrated.astype(float), calibre.load("model.json").transform(P), 0)


def test_apply_keeps_a_row_without_a_score_only_if_asked():
    run(FIT)
    put("score;id\n0,5;007\n;008\n", "new.csv")
    refused("apply model.json new.csv --score score -o out.csv", "line 3")
    run("apply model.json new.csv --score score -o out.csv --drop-missing")
    value = str(calibre.load("model.json").predict(0.5)).replace(".", ",")
    assert Path("out.csv").read_text() == f"score;id;calibrated\n0,5;007;{value}\n;008;\n"


@pytest.mark.parametrize("trouble", ["full disk", signal.SIGINT, signal.SIGTERM])
def test_a_write_that_is_cut_short_leaves_the_old_files(monkeypatch, trouble):
    def cut_short(*_):
        if trouble == "full disk":
            raise OSError(28, "No space left on device")
        os.kill(os.getpid(), trouble)
        signal.pause()

    put("old", "out.csv")
    monkeypatch.setattr(write, "_lines", cut_short)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        run(f"{FIT} --out-of-fold out.csv --force", 2 if trouble == "full disk" else 130)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]
    assert Path("out.csv").read_text() == "old"


def test_class_columns_are_matched_by_name():
    p, y, _ = classes(100, 3)
    frame = pd.DataFrame(p, columns=["p_cat", "p_dog", "p_eel"])
    put(frame.assign(label=np.array(["cat", "dog", "eel"])[y]).to_csv(index=False))
    run("fit in.csv --score p_cat p_dog p_eel --label label --method platt -o model.json")
    inputs = json.loads(Path("model.json").read_text())["inputs"]
    assert inputs.pop("horizon") is None
    assert inputs == {"classes": ["cat", "dog", "eel"], "scale": "unit", "kind": "probability"}
    expected = calibre.load("model.json").transform(frame)
    for names in (list(frame), ["Cat", "Dog", "Eel"], ["cat_prob", "dog_prob", "eel_prob"]):
        put(frame.set_axis(names, axis=1).to_csv(index=False))
        found, said = applied(f"in.csv --score {names[1]} {names[2]} {names[0]}")
        close(found[[f"calibrated_{name}" for name in names]], expected)
        assert "warning" not in said
    put(frame.set_axis(["a", "b", "c"], axis=1).to_csv(index=False))
    assert "matched by position" in applied("in.csv --score a b c")[1]
    put(frame.set_axis(["p_dog", "p_cat", "p_fox"], axis=1).to_csv(index=False))
    refused("apply model.json in.csv --score p_dog p_cat p_fox -o out.csv", "Only some")


def test_another_single_column_draws_a_warning_where_the_fitted_one_is_there():
    run(FIT)
    put(spelt(other=1 - P))
    assert "fitted on 'score'" in applied("in.csv --score other")[1]
    assert "warning" not in applied("in.csv")[1]


SCALES = {"unit": P, "hundred": 100 * P, "logit": logit(P.clip(0.01, 0.99)), "wide": 900 * P}


@pytest.mark.parametrize("method", ["isotonic", "platt"])
@pytest.mark.parametrize(
    ("fitted", "given", "status", "words"),
    [
        ("logit", "unit", 2, "If they are probabilities"),
        ("logit", "unit --input probability", 2, "--input says probability"),
        ("unit", "logit", 2, "or are they logits"),
        ("unit", "hundred", 2, "Is --percent missing"),
        ("logit", "wide", 0, "same scale"),
        ("hundred", "unit", 2, "If they are probabilities"),
        ("hundred", "hundred --percent", 2, "leave it out"),
        ("unit", "unit --percent", 2, "leave it out"),
        ("hundred --percent", "hundred", 2, "pass it here too"),
        ("hundred --percent", "unit --percent", 0, "--percent be left out"),
        ("hundred --percent", "unit", 0, None),
        ("unit", "hundred --percent", 0, None),
        ("logit", "logit", 0, None),
        ("logit", "unit --input logit", 0, None),
    ],
)
def test_scores_are_held_to_the_scale_of_the_fit(method, fitted, given, status, words):
    put(spelt(**SCALES))
    run(f"fit in.csv --label label --score {fitted} --method {method} -o model.json")
    put(spelt(x=SCALES[given.split()[0]]))
    said = run(f"apply model.json in.csv --score x {given.partition(' ')[2]} -o o.csv", status).err
    assert words in said if words else "warning" not in said
    assert Path("o.csv").exists() == (status == 0)


def test_a_few_logits_may_look_like_probabilities():
    put(spelt(**SCALES))
    run("fit in.csv --label label --score logit --method platt -o model.json")
    put("logit\n0.2\n0.9\n")
    assert "If they are probabilities" in applied("in.csv")[1]


def test_a_model_of_format_1_still_applies():
    for name in ("IsotonicCalibrator", "PlattCalibrator"):
        put((ROOT / f"tests/saved/v1/{name}.json").read_bytes(), "model.json")
        found, said = applied("in.csv --score score")
        close(found.calibrated, calibre.load("model.json").transform(P))
        assert "warning" not in said


def test_damaged_inputs_in_a_model_are_refused():
    run(FIT)
    document = without_checksum(Path("model.json").read_text())
    for inputs in (3, {"classes": ["one"]}, {"scale": 100}):
        put(json.dumps(document | {"inputs": inputs}), "model.json")
        refused("apply model.json in.csv -o out.csv", "Cannot load model.json", "inputs")


@pytest.mark.parametrize("empty", ['""', "", " ", "NA"])
def test_an_empty_cell_in_the_only_column_is_a_row(empty):
    run(FIT)
    put(f"prob\n0.2\n{empty}\n0.7\n\n")
    refused("apply model.json in.csv --score prob -o out.csv", "line 3", "--drop-missing")
    found, _ = applied("in.csv --score prob --drop-missing")
    low, high = calibre.load("model.json").transform([0.2, 0.7])
    close(found.calibrated, [low, np.nan, high])


def test_a_row_of_empty_cells_keeps_its_place():
    run(FIT)
    put(pd.DataFrame({"id": [1, None, 3], "score": [0.2, None, 0.7]}).to_csv(index=False))
    found, said = applied("in.csv")
    assert (found.calibrated.isna().tolist(), "1 of 3" in said) == ([False, True, False], True)


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (["9999-12-31", "2020-01-01T00:00:00.123456", "NaT"], "us"),
        (["0001-01-01", "2020-01-01", "2021-01-01"], "us"),
        (["2020-01-01T00:00:00.123456789", "1970-01-01", "NaT"], "ns"),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_int96_times_are_unchanged(times, unit, nested):
    column = pa.array(np.array(times, f"M8[{unit}]"))
    column = pa.StructArray.from_arrays([column], ["at"]) if nested else column
    table = pa.table({"until": column, "score": P[:3]})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run(FIT)
    run("apply model.json in.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["until"].equals(table["until"])


READERS = {
    "csv.bz2": pd.read_csv,
    "csv.xz": pd.read_csv,
    "feather": pd.read_feather,
    "jsonl": lambda name: pd.read_json(name, lines=True),
    "ndjson.gz": lambda name: pd.read_json(name, lines=True),
    "npy": lambda name: pd.DataFrame({"calibrated": np.load(name), "note": "café"}),
}


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("name", ["in.csv", "in.parquet", "in.jsonl"])
def test_more_output_formats(name, suffix):
    FRAME.astype({"note": "category"}).to_parquet("in.parquet")
    FRAME.astype({"day": str}).to_json("in.jsonl", orient="records", lines=True)
    run(FIT)
    run(f"apply model.json {name} -o out.{suffix}")
    found = READERS[suffix](f"out.{suffix}")
    close(found.calibrated, calibre.load("model.json").transform(P))
    assert set(found.note) == {"café"}


def test_json_lines_keep_their_text():
    run(FIT)
    put('{"score": 0.50, "x": {"a": [1]}}\n\n{"score": null, "y": "é" }\n{}\n', "in.jsonl")
    refused("apply model.json in.jsonl -o out.jsonl", "line 3")
    value = calibre.load("model.json").predict(0.5)
    assert run("apply model.json in.jsonl --drop-missing -o -").out == (
        f'{{"score": 0.50, "x": {{"a": [1]}}, "calibrated": {value}}}\n'
        '{"score": null, "y": "é", "calibrated": null}\n{"calibrated": null}\n'
    )


@pytest.mark.parametrize("suffix", ["json", "npz", "h5", "csv.zip", "xls.gz"])
def test_a_format_that_is_not_written_is_refused_by_name(suffix):
    run(FIT)
    refused(f"apply model.json in.csv -o out.{suffix}", "Cannot write .")


def test_standard_input_and_output():
    model = run(FIT.replace("in.csv", "-").replace("model.json", "-"), stdin=CLEAN.encode())
    put(model.raw, "model.json")
    run("apply model.json in.csv -o out.csv")
    piped = run("apply model.json - -o -", stdin=gzip.compress(CLEAN.encode()))
    assert (piped.raw, "Wrote 60 rows" in piped.err) == (Path("out.csv").read_bytes(), True)
    piped = run("apply model.json - -o - --format parquet", stdin=FRAME.to_parquet())
    close(pd.read_parquet(io.BytesIO(piped.raw)).calibrated, pd.read_csv("out.csv").calibrated)
    held = run(f"fit - {COLUMNS} -o auto.json --cv 2 --out-of-fold -", stdin=CLEAN.encode())
    assert pd.read_csv(io.StringIO(held.out)).shape == (60, 6)
    refused(f"fit in.csv {COLUMNS} -o - --out-of-fold /dev/stdout", "two outputs")
    assert not Path("-").exists()


def test_a_log_behind_standard_output_is_appended_to():
    run(FIT)
    put("earlier\n", "log.txt")
    line = "-m calibre apply model.json /dev/stdin --device cpu -o /dev/stdout --force"
    with open("log.txt", "ab") as log:
        subprocess.run(
            [sys.executable, *line.split()],
            input=CLEAN.encode(),
            stdout=log,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            check=True,
        )
    expected = run("apply model.json in.csv -o -").raw
    assert Path("log.txt").read_bytes() == b"earlier\n" + expected


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_bytes_go_into_text_only_if_they_are_text(name):
    run(FIT)
    pd.DataFrame({"score": [0.5], "raw": [b"\xff"]}).to_parquet("in.parquet")
    refused(f"apply model.json in.parquet -o {name}", "'raw' is not text")
    pd.DataFrame({"score": [0.5], "raw": [b"cat"]}).to_parquet("in.parquet")
    run(f"apply model.json in.parquet -o {name}")
    assert '"cat"' in Path(name).read_text()
