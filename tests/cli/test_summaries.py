"""``summarize``, and summaries in place of a file of rows."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import calibre

from ..oracles import close
from .running import COLUMNS, FIT, FRAME, P, Y, applied, put, refused, run, spelt


def halves(first=FRAME, second=FRAME, flags=("", "")):
    """Summarise half of the rows from text into a.json, and half from Parquet into b.json."""
    put(first[:30].to_csv(index=False), "a.csv")
    second[30:].to_parquet("b.parquet")
    for name, own in zip(("a.csv", "b.parquet"), flags, strict=True):
        run(f"summarize {name} {'' if '--score' in own else COLUMNS} {own} -o {name[0]}.json")


def test_a_summary_is_the_librarys():
    put(spelt(w=np.arange(60) % 3 + 1))
    line = f"summarize in.csv {COLUMNS} --weight w --weight-kind frequency -o all.json"
    assert "60 rows" in run(line).out
    weights = calibre.frequency_weights(np.arange(60) % 3 + 1)
    expected = calibre.summarize(Y, P, sample_weight=weights)
    assert repr(calibre.load("all.json")) == repr(expected)
    assert run("report all.json").out == f"{calibre.calibration_report(expected)}\n"
    refused(line, "--force")
    run(f"{line} --force")


def test_summaries_add_up_to_the_file():
    halves()
    found = json.loads(run("report a.json b.json --json").out)
    close(found["brier_score"], calibre.brier_score(Y, P))
    assert "uncalibrated" in run("compare --cv 3 a.json b.json").out
    run("summarize a.json b.json -o all.json")
    assert json.loads(run("report all.json --json").out) == found
    refused("fit a.json b.json -o b.json --force", "is an input")


def test_a_summary_may_be_piped_or_packed():
    raw = run(f"summarize in.csv {COLUMNS}").raw
    put(gzip.compress(raw), "all.gz")
    assert run("report -", stdin=raw).out == run("report all.gz").out


@pytest.mark.parametrize("method", ["isotonic", "platt"])
@pytest.mark.parametrize(
    ("scores", "flag"),
    [(100 * P, "--percent"), (4 * P - 2, "--input logit"), (np.log(P), "--input log_probability")],
)
def test_a_model_from_summaries_applies_as_one_from_the_file(method, scores, flag):
    frame = FRAME.assign(score=scores, label=np.where(Y, "spam", "ham"))
    put(frame.to_csv(index=False))
    flags = f"{flag} --positive spam"
    halves(frame, frame, (flags, flags))
    results = []
    for given in (f"in.csv {COLUMNS} {flags}", "a.json b.json"):
        run(f"fit {given} --method {method} -o model.json --force")
        rows, said = applied(f"in.csv {flag}")
        results.append(
            (rows.calibrated, said, json.loads(Path("model.json").read_text())["inputs"])
        )
    np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-7)
    assert results[0][1:] == results[1][1:]


def test_those_of_save_serve_too():
    halves()
    calibre.save(calibre.summarize(Y[30:], P[30:]), "own.json")
    assert run("report a.json own.json").out == run("report a.json b.json").out
    run("fit own.json --method isotonic -o model.json")
    rows, _ = applied("in.csv --score score")
    close(rows.calibrated, calibre.IsotonicCalibrator().fit(P[30:], Y[30:]).transform(P))
    calibre.save(calibre.summarize(Y, 9 * P - 4, input="logit"), "logits.json")
    assert "sigmoid" in run("report logits.json").err


def test_groups_and_segments_go_by_value_across_files():
    users = np.arange(60) % 20
    shops = np.array(["1", "2"] * 29 + ["1", "web"])
    first = FRAME.assign(user=users.astype(float), shop=shops)
    second = FRAME.assign(user=users, shop=shops)
    halves(first, second, ["--group user --by shop"] * 2)
    calibre.save(calibre.summarize(Y, P, groups=users, segments={"shop": shops}), "own.json")
    assert run("report a.json b.json").out == run("report own.json").out
    assert "by segment" in run("fit a.json b.json -o model.json").out
    assert calibre.load("model.json").segments_ == [["1", "2", "web"]]


def test_classes_may_be_spelt_differently():
    halves(second=FRAME.assign(label=Y.astype(bool)))
    run("report a.json b.json")


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({"score": 100 * P}, "--percent", "the scale"),
        ({}, "--input logit", "the kind"),
        ({}, "--positive 0", "the classes"),
        ({"other": P}, "--score other --label label", "the score column"),
        ({}, "--group id", "groups"),
        ({}, "--by id", "segments"),
    ],
)
def test_summaries_must_agree(changes, flags, words):
    halves(second=FRAME.assign(**changes), flags=("", flags))
    refused("report a.json b.json", "a.json", "b.json", words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report a.json in.csv", "in.csv is not"),
        (f"report in.csv a.json {COLUMNS}", "in.csv is not"),
        (f"report in.csv a.csv {COLUMNS}", "one file of rows"),
        ("report in.csv --score score", "Pass --label"),
        ("report a.json a.json", "twice"),
        (f"report a.json {COLUMNS}", "leave out --score and --label"),
        ("report a.json --weight w", "--weight does not go with a summary"),
        ("report a.json --by id", "--by does not go with a summary"),
        ("compare a.json --time day", "--time does not go with a summary"),
        ("fit a.json -o m.json --out-of-fold o.csv", "--out-of-fold does not go"),
        ("report a.json --device tpu", "device"),
        ("report model.json", "is a model"),
        ("report cut.json", "truncated"),
        ("apply a.json in.csv -o out.csv", "a summary, not a model"),
        ("export a.json --to sql", "a summary, not a model"),
        ("apply model.json a.json -o out.csv", "has no rows"),
        (f"summarize in.csv {COLUMNS} --ties half -o c.json", "--ties drop"),
        ("summarize in.csv --score score id --label label -o c.json", "one score column"),
        ("summarize in.csv --score id --label label -o c.json", "--input logit"),
    ],
)
def test_what_has_no_meaning_is_refused(line, words):
    halves()
    run(FIT)
    put(Path("a.json").read_bytes()[:200], "cut.json")
    refused(line, words)
