"""The command line, on text files as people save them."""

import codecs
import csv
import gzip
import importlib.util
import time
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import calibre
from calibre._cli.read import text as text_files

from ..oracles import close
from .running import (
    CLEAN,
    COLUMNS,
    DAYS,
    FIT,
    FRAME,
    P,
    Y,
    dataset,
    labelled,
    put,
    refused,
    run,
    spelt,
)

VARIANTS = {
    "semicolons and decimal commas": spelt(";", ","),
    "quoted decimal commas": spelt(",", ","),
    "tabs": spelt("\t"),
    "gzip": gzip.compress(spelt("\t").encode()),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-be", "utf-32", "cp1252")},
    "late accent": CLEAN.replace("é", "e", 50).encode("cp1252"),
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", "\n,,,,\n")},
    "no last newline": CLEAN.strip(),
    "title": 'Model "scores, by label\nsep=,\n\n' + CLEAN,
    "names": CLEAN.replace("score,label", " Score , LABEL"),
    "wrapped name": '"row\nnumber",' + CLEAN.strip().replace("\n", "\n1,"),
    "padding": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("é\n", "é,\n"),
    "quotes": spelt(note='5" disk, "new"\nline'),
    "stray NUL": CLEAN.replace("café", "ca\0fé", 1),
    "colour codes": CLEAN.replace("café", "\x1b[31mred\x1b[0m"),
    "stray quote": CLEAN.replace("café", '5" disk'),
    "percentages": spelt(score=[f"{100 * p:.2f}%" for p in P]),
    "comma percentages": spelt(";", score=[f"{100 * p:.2f} %".replace(".", ",") for p in P]),
    "spaces": spelt(" ", note="two words"),
    "aligned": FRAME.to_string(index=False),
    "comments": "# model 3, seed 0\n# id day\n" + spelt(" ").replace("\n008", "\n# a b c d\n008"),
    "comments among commas": CLEAN.replace("\n008", "\n#checked, twice\n008") + "# end\n",
    "comments after the cells": spelt(" ").replace("é\n", "é  # checked\n"),
    "spaces and tabs": spelt(" ").replace(" café", "\tcafé"),
    "commas in the comment alone": "# id,day,score,label,note" + spelt(" ")[23:],
    "commented header": "# " + CLEAN,
    "commented header and spaces": "# run 4\n# " + spelt(" "),
    "row names": FRAME.set_axis(range(1, 61)).to_csv(
        sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "bare row names": FRAME.rename("r{}".format).to_csv(sep="\t", index_label=False),
    "cells that start with #": "#," + CLEAN.strip().replace("\n", "\n# 4,"),
    "long exponents": spelt(label=[f"{y:.18e}" for y in Y]),
    "exponents": spelt(score=[f"{p:.4E}" for p in P]),
    **{no: labelled(no, yes) for no, yes in [("FALSE", "TRUE"), ("no", " Yes"), ("0.0", "1.0")]},
    **{
        form: spelt(day=DAYS.strftime(form))
        for form in [
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y %H:%M",
            "%Y%m%d",
            "%a %d/%m/%Y",
            "%H:%M %d %m %Y",
            "%b %d, %Y",
            "%d-%b-%y",
            "%Y-%m-%dT%H:%M:%SZ",
        ]
    },
}


@pytest.fixture(scope="module")
def held_out():
    return calibre.cross_val_calibrate(calibre.IsotonicCalibrator(), P, Y, cv=2)


@pytest.mark.parametrize("block", [1 << 22, 700])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_spelling_gives_the_clean_rows(variant, block, held_out, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", block)
    put(VARIANTS[variant])
    data = dataset(f"in.csv {COLUMNS} --time day --group id")
    found = [data.scores, data.labels, data.times, data.groups]
    np.testing.assert_array_equal(found, [P, Y, np.arange(60), np.arange(60) % 9])
    run(f"{FIT} --cv 2 --out-of-fold out.csv")
    again = dataset("out.csv --score calibrated --label label")
    close(again.scores, held_out, 0)


@pytest.mark.parametrize(
    ("content", "flags", "words", "settled_by"),
    [
        (labelled(1, 2), "", ["'1'", "'2'", "--positive"], "--positive 2"),
        (labelled("-", "+"), "", ["--positive"], "--positive +"),
        (
            spelt(
                day=DAYS.strftime("%y/%m/%d")[[0, 9] * 30].str[:-2]
                + [f"{1 + i % 20:02}" for i in range(60)]
            ),
            "--time day",
            ["--date-order"],
            "--date-order ymd",
        ),
        (labelled(-1, 1), "", ["--positive"], "--positive 1"),
        (labelled("ham", "spam"), "--positive eggs", ["eggs", "'spam'"], "--positive Spam"),
        (
            spelt(day=[f"{1 + i % 12:02}/{1 + i // 12:02}/2024" for i in range(60)]),
            "--time day",
            ["--date-order"],
            "--date-order dmy",
        ),
        (
            spelt(score=np.where(P > 0.5, "2,500", "1,000")),
            "",
            ["line 2", "--decimal"],
            "--decimal point",
        ),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(content, flags, words, settled_by):
    put(content)
    refused(f"{FIT} {flags}", *words)
    run(f"{FIT} {flags} {settled_by}")
    assert np.ptp(calibre.load("model.json").calibration_curve_.y) > 0.3


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("score", "", "empty"),
        ("score", "0.5x", "'0.5x'"),
        ("label", "NA", "'NA'"),
        ("label", "2", "'2'"),
        ("day", "soon", "'soon'"),
        ("id", "", "empty"),
    ],
)
def test_a_bad_cell_is_named_or_dropped(column, cell, words):
    frame = FRAME.astype(str).assign(note="two\nlines")
    frame.loc[7, column] = cell
    put("Title\n\n" + frame.to_csv(index=False))
    line = f"{FIT} --time day --group id --out-of-fold out.csv"
    refused(line, f"in.csv, line 18, column '{column}'", words, "--drop-missing")
    assert "Dropped 1 of 60 rows" in run(f"{line} --drop-missing").err
    expected = calibre.IsotonicCalibrator().fit(np.delete(P, 7), np.delete(Y, 7))
    close(calibre.load("model.json").transform(P), expected.transform(P))
    assert len(pd.read_csv("out.csv")) == 60


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("score", "prob"), ["no column 'score'", "'id', 'day', 'prob', 'label'"]),
        (CLEAN.replace("id,day,score", "SCORE,day,Score"), ["several columns"]),
        ("", ["empty"]),
        ('t\tscore\tlabel\n"great\t0.2\t0\n5"\t0.9\t1\n', ["line 2", "joins 2 whole rows"]),
        ("score,label\n", ["no rows"]),
        (CLEAN + "1,2,3,4,5,6\n", ["line 62", "6 cell"]),
        (CLEAN + '1,"2\n', ["line 62", "never closed"]),
        (CLEAN + "x" * 2**23, ["2 MiB"]),
        ("x" * 2**23, ["2 MiB"]),
        (CLEAN.encode() + b"\xff\n", ["line 62", "not valid UTF-8", "--encoding"]),
        (gzip.compress(CLEAN.encode())[:-30], ["damaged gzip"]),
        (b"PAR1\x15\x00 cut short", ["not a readable Parquet"]),
        (b"PK\x03\x04\x14\x00\x00\x00", ["damaged zip"]),
        ("0.2,0\n0.9,1\n", ["add a line of names"]),
        ("score,label\n0,25,0\n0,75,1\n", ["line 2", "3 cell"]),
        ("score,label\n12,5,0\n75,5,1\n", ["line 2", "3 cell"]),
        ("score label\n0.2 0\n0.3\n0.4 1\n", ["line 3", "1 cell"]),
        ("score,label\n0.2,0\n#N/A,1\n", ["line 3", "#N/A"]),
        ('score,label\n0.2,0\n0.3,"1\n', ["line 3", "never closed"]),
    ],
    ids=range(19),
)
def test_broken_files(content, words):
    put(content)
    refused(FIT, *words)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.parametrize("closing", ['5"', '"fine"', 'a"b'])
@pytest.mark.parametrize("gap", ["\n", "\n\n", "\r\n"])
def test_a_stray_quote_that_joins_rows_is_an_error(delimiter, text_first, closing, gap):
    notes = ["note", "ok", '"great', *["ok"] * 30, closing, "ok"]
    rows = [["score", "label"], *([str(p), str(y)] for p, y in zip(P, Y, strict=True))]
    cells = ([n, *row] if text_first else [*row, n] for n, row in zip(notes, rows, strict=False))
    put(gap.join(map(delimiter.join, cells)))
    refused(FIT, f"line {1 + 2 * gap.count(chr(10))}:", "joins 32 whole rows")


def test_a_cell_of_several_lines_with_commas_is_no_stray_quote():
    put('note,score,label\n"well, well, well\nagain",0.2,0\nok,0.9,1\n')
    assert dataset(f"in.csv {COLUMNS}").scores.tolist() == [0.2, 0.9]


def test_numpys_savetxt():
    for delimiter in (",", " ", "\t"):
        header = delimiter.join(["prob", "won"])
        np.savetxt("in.txt", np.c_[P, Y], delimiter=delimiter, header=header)
        run("fit in.txt --score prob --label won --method isotonic -o model.json --force")
        run("apply model.json in.txt -o out.txt --force")
        expected = np.c_[P, Y, calibre.IsotonicCalibrator().fit_transform(P, Y)]
        close(np.loadtxt("out.txt", delimiter=delimiter), expected)


@pytest.mark.parametrize(
    "content",
    [
        "win prob\n0.2\n0.45\n",
        "win prob\n0,2\n0,45\n",
        "win prob\n20 %\n45 %\n",
        '"win prob"\n"1" 0.2\n"2" 0.45\n',
        "id,win prob,note\n#a,0.2\n#b,0.45,x\n",
    ],
)
def test_narrow_files(content):
    run(FIT)
    put(content)
    run("apply model.json in.csv --score win_prob -o out.npy")
    close(np.load("out.npy"), calibre.load("model.json").transform([0.2, 0.45]))


def test_a_first_value_is_not_taken_for_a_name():
    run(FIT)
    put("0.2\n0.5\n0.7\n")
    refused("apply model.json in.csv -o out.csv", "starts with 0.2", "add a name")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_kept_and_named_unless_it_is_utf_8(encoding):
    run(FIT)
    put(CLEAN.encode(encoding))
    printed = run("apply model.json in.csv -o -")
    assert (f"in.csv was read as {encoding}." in printed.err) != encoding.startswith("utf-8")
    assert printed.raw.startswith("id,day".encode(encoding))
    assert printed.raw.decode(encoding).count(",café,") == 60


@pytest.mark.parametrize("word", ["™®©", "½", "Ã©", "ÀÉÎÕÜ", "Москва", "東京", "a\u200bb", "😀"])
def test_utf_8_is_never_taken_for_another_encoding(word):
    put(f"score,label,note\n0.2,0,{word}\n0.9,1,{word}\n")
    assert set(dataset(f"in.csv {COLUMNS} --by note").segments["note"]) == {word}


@pytest.mark.parametrize(
    ("encoding", "no", "yes"), [("cp1251", "нет", "да"), ("shift_jis", "負け", "勝ち")]
)
def test_another_encoding_can_be_named(encoding, no, yes):
    text = spelt(label=np.where(Y, yes, no), note=no)
    put(text.encode(encoding))
    put("\n".join(["won", *np.where(Y, yes, no)]).encode(encoding), "won.txt")
    refused(f"{FIT} --positive {yes}", "--encoding")
    for label in ("label", "won.txt"):
        flags = f"in.csv --score score --label {label} --positive {yes} --encoding {encoding}"
        close(dataset(flags).labels, Y)
    run(f"{FIT} --positive {yes} --enc {encoding}")
    written = run(f"apply model.json in.csv --encoding {encoding} -o -").raw.decode(encoding)
    assert [line.rpartition(",")[0] for line in written.splitlines()] == text.splitlines()
    refused("apply model.json in.csv --encoding utf-8 -o out.csv", "not valid utf-8", "--encoding")


@pytest.mark.parametrize("name", ["klingon", "hex"])
def test_a_name_that_is_no_encoding_is_refused(name):
    with pytest.raises(SystemExit, match="2"):
        run(f"{FIT} --encoding {name}")


def test_a_carriage_return_inside_a_line_does_not_end_it():
    run(FIT)
    put('note,score\n"a\rb",0.2\nc\r,0.4\n"d"\r,0.5\r\n')
    run("apply model.json in.csv -o out.parquet")
    assert pd.read_parquet("out.parquet").note.tolist() == ["a\rb", "c", "d"]


@pytest.mark.parametrize("year", [1990, 2026, 2095])
def test_dates_do_not_depend_on_the_clock(year, monkeypatch):
    now = time.localtime
    then = datetime(year, 6, 15).timestamp()
    monkeypatch.setattr(time, "time", lambda: then)
    monkeypatch.setattr(time, "localtime", lambda seconds=None: now(seconds or then))
    spec = importlib.util.find_spec("calibre._cli.read.values")
    spec.loader.exec_module(dates := importlib.util.module_from_spec(spec))
    for texts, expected in [
        (["5 Jan 69", "5 Jan 30", "5 Jan 68"], ["1969-01-05", "2030-01-05", "2068-01-05"]),
        (["March 2024", "2023", "5 March", "12:30"], ["2024-03-01", "2023-01-01", "NaT", "NaT"]),
        (["31/01/24", "01/02/24"], ["2024-01-31", "2024-02-01"]),
    ]:
        seconds = (np.array(expected, "M8[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        np.testing.assert_array_equal(dates.read_dates("day", texts, None), seconds)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_beyond_what_chardet_examines(encoding, monkeypatch):
    monkeypatch.setattr(text_files, "_MOST_BYTES_DETECTED", 10_000)
    put(("score,label,note\n" + "0.25,0,a\n0.75,1,b\n" * 1000 + "0.5,1,café\n").encode(encoding))
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 4000)
    run(FIT)
    assert "0.5,1,café,".encode(encoding) in run("apply model.json in.csv -o -").raw
    if encoding == "cp1252":
        refused("apply model.json in.csv -o out.parquet", "--encoding")
        refused(f"report in.csv {COLUMNS} --by note", "--encoding")


@pytest.mark.parametrize("block", [200, 1 << 21])
def test_ragged_rows_keep_their_places(block, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", block)
    ends = [",a"] * 5 + [",a,"] * 30 + [""] * 5 + [",a", ",a,,"] * 10
    put("score,label,note\n" + "".join(f"{p},{y}{e}\n" for p, y, e in zip(P, Y, ends, strict=True)))
    close(dataset(f"in.csv {COLUMNS}").scores, P, 0)


def test_a_file_with_no_rows_is_copied_with_its_header():
    run(FIT)
    put("id;score\n")
    assert run("apply model.json in.csv -o -").out == "id;score;calibrated\n"


def test_a_late_accent_in_a_ragged_row_is_one_error(monkeypatch):
    monkeypatch.setattr(text_files, "_MOST_BYTES_DETECTED", 10_000)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 4000)
    put(("score,label,note\n" + "0.25,0,a\n0.75,1,b\n" * 1000 + "0.5,1,café,\n").encode("cp1252"))
    assert "Traceback" not in refused(FIT, "in.csv is not valid UTF-8", "--encoding")


def test_a_file_in_two_encodings_is_refused():
    rows = CLEAN.partition("\n")[2]
    put(CLEAN.encode() + rows.encode("cp1252"))
    refused(FIT, "in.csv seems to be partly UTF-8", "--encoding cp1252")
    run(f"{FIT} --encoding cp1252")
    put(CLEAN.replace("café", "SÃO JOÃO").encode("cp1252"))
    assert "partly" not in run(f"{FIT} --force").err


@pytest.mark.parametrize("word", ["Москва", "東京", "Αθήνα", "5 €", "Łódź"])
def test_damaged_utf_8_is_refused_in_any_script(word):
    lines = CLEAN.replace("café", word).encode().split(b"\n")
    lines[4] += b"\xe9"
    put(b"\n".join(lines))
    refused(FIT, "not valid", "--encoding")


def test_a_byte_that_windows_1252_lacks_is_refused_in_plain_words():
    put(CLEAN.replace("café", "Zürich café").encode("cp1252") + b"1,2024-01-01,0.5,1,\x81\n")
    assert "charmap" not in refused(f"{FIT} --encoding cp1252", "not valid", "--encoding")


@pytest.mark.parametrize("delimiter", [",", " "])
def test_quoted_cells_are_neither_comments_nor_spacing(delimiter):
    run(FIT)
    rows = [["tag", "score", "note"], ["# 1", "0.2", "#ff0000"], ["a", "0.3", "b\tc  d"]]
    lines = [delimiter.join(f'"{cell}"' for cell in row) for row in rows]
    put("\n".join(["# exported", *lines, delimiter.join(["# 9", "0.4", "old"])]))
    run("apply model.json in.csv -o out.txt")
    run("apply model.json out.txt --column again -o out.parquet")
    assert pd.read_parquet("out.parquet").iloc[:, :3].to_numpy().tolist() == rows[1:]


@pytest.mark.parametrize("block", [200, 1 << 21])
def test_rows_that_end_in_a_delimiter(block, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", block)
    text = "score,label\n" + "0.25,0,\n0.75,1,\n" * 100
    put(text + "0.5,1\n0.5,0,,\n")
    assert dataset(f"in.csv {COLUMNS}").scores.tolist() == [0.25, 0.75] * 100 + [0.5, 0.5]
    put(text + "0,5,1\n" + "0.25,0,\n" * 100)
    refused(FIT, "line 202", "3 cell")


def test_a_line_separator_in_a_json_string_ends_no_line():
    put('{"note": "a\u2028b", "score": 0.2, "label": 0}\n{"score": 0.9, "label": 1}\n')
    assert dataset(f"in.csv {COLUMNS}").scores.tolist() == [0.2, 0.9]
