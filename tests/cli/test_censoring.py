"""``--duration``, ``--event`` and ``--horizon``, in place of ``--label``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibre
from calibre._cli.read import scan

from ..oracles import close
from ..test_censoring import EVENT, RISK, TIME
from .running import refused, run

FRAME = pd.DataFrame({"p": RISK, "q": RISK * 1009 % 1, "t": TIME, "e": EVENT})
FRAME["shop"] = np.arange(400) % 2
FLAGS = "--score p --duration t --event e --horizon 10"


@pytest.fixture(autouse=True)
def rows(tmp_path):
    FRAME.to_csv(tmp_path / "in.csv", index=False)


def brier(event=EVENT, kept=slice(None), **options):
    y, w = calibre.outcome_at_horizon(TIME[kept], event[kept], 10, RISK[kept], **options)
    return calibre.brier_score(y, RISK[kept], sample_weight=w)


def reported(line):
    return json.loads(run(f"report {line} --json").out)["brier_score"]


def test_a_report_is_the_librarys():
    close(reported(f"in.csv {FLAGS}"), brier())
    close(reported(f"in.csv {FLAGS} --cause 2"), brier(cause=2))
    close(reported(f"in.csv {FLAGS} --by shop"), brier(segments=FRAME.shop))
    close(reported(f"in.csv {FLAGS} --weight q"), brier(sample_weight=FRAME.q))


def test_words_durations_and_gaps():
    events = np.where(EVENT == 1, "yes", "No")
    FRAME.assign(t=pd.to_timedelta(TIME, "D"), e=events).to_parquet("in.parquet")
    close(reported(f"in.parquet {FLAGS}"), brier(EVENT == 1))
    FRAME.assign(t=FRAME.t.drop(0), e=FRAME.e.drop(1)).to_csv("gaps.csv")
    refused(f"report gaps.csv {FLAGS}", "line 2", "the time of follow-up")
    close(reported(f"gaps.csv {FLAGS} --drop-missing"), brier(kept=slice(2, None)))


def test_censoring_is_estimated_on_all_the_parts_of_a_large_table(monkeypatch):
    monkeypatch.setattr(scan, "MOST_ROWS_HELD", 50)
    Path("parts").mkdir()
    for is_late, part in FRAME.groupby(TIME > 5):
        part.to_csv(f"parts/{is_late}.csv", index=False)
    close(reported(f"parts {FLAGS}"), brier())
    run(f"summarize parts {FLAGS} -o all.json")
    close(reported("all.json"), brier())
    refused(f"summarize parts/False.csv {FLAGS} -o early.json", "too late", "works is 5.")


def test_the_model_and_the_page_state_the_horizon():
    run(f"summarize in.csv {FLAGS} -o summary.json")
    for source in f"in.csv {FLAGS}", "summary.json":
        run(f"fit {source} --method platt -o model.json --force")
        inputs = json.loads(Path("model.json").read_text())["inputs"]
        assert inputs["horizon"] == "event 1 by time 10"
        assert "event 1 by time 10" in run("apply model.json in.csv -o -").err
        run(f"report {source} --html page.html --force")
        assert "report: p: event 1 by time 10</h1>" in Path("page.html").read_text()


@pytest.mark.parametrize(
    "other", [f"{FLAGS}.5", f"{FLAGS} --cause 2", "--score p --label shop --weight q"]
)
def test_summaries_of_other_outcomes_are_not_added(other):
    run(f"summarize in.csv {FLAGS} -o a.json")
    run(f"summarize in.csv {other} -o b.json")
    refused("report a.json b.json", "must agree on the horizon")


def test_the_other_commands():
    y, w = calibre.outcome_at_horizon(TIME, EVENT, 10, RISK)
    found = json.loads(run(f"threshold in.csv {FLAGS} --recall 0.7 --json").out)
    close(
        found["threshold"], calibre.choose_threshold(y, RISK, recall=0.7, sample_weight=w).threshold
    )
    run(f"fit in.csv {FLAGS} --method platt -o model.json --out-of-fold held.csv")
    held = calibre.cross_val_calibrate(calibre.PlattCalibrator(), RISK, y, sample_weight=w)
    close(pd.read_csv("held.csv").calibrated, held)
    assert "keep them" in run(f"compare in.csv {FLAGS}").out
    both = calibre.outcome_at_horizon(TIME, EVENT, 10, FRAME[["p", "q"]])
    assert str(both) in run(f"compare-models in.csv {FLAGS} --score q").err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--score p --duration t --event e", "need all of"),
        ("--score p --label shop --cause 2", "need all of"),
        (f"{FLAGS} --label shop", "--label does not go with"),
        (f"{FLAGS} --positive 2", "--positive does not go with"),
        (f"{FLAGS} --score q", "one score column"),
        (f"{FLAGS} --event q", "Write 0 for censored"),
        (f"{FLAGS} --cause 3", "no row has that event"),
        (f"{FLAGS}00", "The latest that works is"),
    ],
)
def test_refusals(flags, words):
    refused(f"report in.csv {flags}", words)
