"""Saving a run of the speed suites, and writing it into the docs. Nothing here is timed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bench.speed.harness import reported
from bench.speed.peer import ROOT
from bench.speed.publish import PAGES, publish
from bench.speed.runs import run_suites


@pytest.fixture
def run():
    return json.loads(Path(__file__).with_name("run.json").read_text())


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs/evidence").mkdir(parents=True)
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def pages(root):
    return [(root / page).read_text("utf-8") for page in PAGES]


def test_a_run_fills_both_pages(run, root):
    publish(run, root)
    readme, page = pages(root)
    assert (
        "on 2020-02-03, on An abacus, with numpy 9.9. These suites did not finish: exports" in page
    )
    assert (
        "|Work|Rows|Time|Peak|Beside|Speed-up|Notes|\n"
        "|-|-|-|-|-|-|-|\n"
        "|Isotonic fit|10^4|2 ms||first|3.0x||\n"
        "|||||second|0.50x|**missed 1x**|\n"
        "|Ensemble fit|10^5|1.50 s|25 MB||||\n"
    ) in page
    assert "|Work|Notes|\n|-|-|\n|a\\|b|7 kB|\n" in page
    assert "|Isotonic fit|10^4|2 ms|first|3.0x|\n|Ensemble fit|10^5|1.50 s|||\n\n" in readme
    assert "An abacus" in readme


def test_a_new_suite_gets_a_section(run, root):
    publish(run, root)
    section = pages(root)[1].partition("## Novel\n")[2].partition("<!--end-->")[0]
    assert "|New call|300|250 ms|other|10x|" in section


def test_no_figure_outlives_its_run(run, root):
    empty = run | {"suites": {}}
    publish(empty, root)
    blank = pages(root)
    publish(run, root)
    publish(empty, root)
    assert pages(root) == blank
    assert " ms" not in blank[1] and "\n|" not in blank[1]
    assert "|Isotonic fit|" not in blank[0]


@pytest.mark.parametrize(
    ("suite", "record", "reason"),
    [
        ("novel", {"title": "Another", "wrong": True}, "wrong answer"),
        ("novel", {"title": "Isotonic fit", "rows": 10**4, "seconds": 1}, "timed again"),
        ("everyday", {"title": "Ensemble fit", "rows": 10**5, "seconds": 1}, "timed again"),
    ],
)
def test_a_refused_run_changes_nothing(run, root, suite, record, reason):
    before = pages(root)
    run["suites"][suite]["records"].append(record)
    with pytest.raises(SystemExit, match=reason):
        publish(run, root)
    assert pages(root) == before


def test_a_record_says_what_it_missed_and_whether_it_is_wrong():
    figures = {"seconds": 1, "peak": 3e6, "peer": "other", "peer_seconds": 4, "tolerance": 1e-9}
    good = reported("Call", 10, target=4, most_bytes=3e6, difference=0, **figures)
    assert (good["missed"], good["wrong"]) == ([], False)
    bad = reported("Call", 10, target=5, most_bytes=2e6, difference=np.nan, **figures)
    assert (bad["missed"], bad["wrong"]) == (["2 MB", "5x"], True)


def test_a_failure_loses_nothing_and_the_run_resumes(tmp_path):
    path, calls = tmp_path / "run.json", []

    def good():
        calls.append("good")
        yield {"title": "Good", "wrong": np.False_}

    def broken():
        yield {"title": "Half"}
        raise RuntimeError

    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_suites({"a": broken, "b": good, "c": interrupted}, path)
    saved = json.loads(path.read_text())
    assert {name: s["finished"] for name, s in saved["suites"].items()} == {"a": False, "b": True}
    assert saved["suites"]["a"]["records"] == [{"title": "Half"}]

    resumed = run_suites(dict.fromkeys("abc", good), path, resume=True)
    assert len(calls) == 3
    assert all(resumed["suites"][name]["finished"] for name in "abc")

    assert list(run_suites({"c": good}, path)["suites"]) == ["c"]
    path.write_text(json.dumps(saved | {"machine": "Another"}))
    with pytest.raises(SystemExit, match="another machine"):
        run_suites({"a": good}, path, resume=True)
