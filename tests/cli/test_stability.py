"""The command ``stability``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibre
from calibre._cli.read import scan

from .running import refused, run

RNG = np.random.default_rng(0)
OLD, NEW = RNG.beta(2, 8, (2, 6000)).round(5)
SHOP = np.resize([7, 8, 9], 6000)
MOVED = np.where(SHOP == 9, NEW**0.7, NEW).round(5)


@pytest.fixture(autouse=True)
def files(folder):
    pd.DataFrame({"p": OLD, "y": OLD > 0.3, "shop": SHOP}).to_csv("old.csv", index=False)
    pd.DataFrame({"p": MOVED, "shop": SHOP}).to_csv("new.csv", index=False)


@pytest.mark.parametrize("most_held", [10**6, 100])
def test_rows_and_summaries_give_the_librarys_figures(most_held, monkeypatch):
    monkeypatch.setattr(scan, "MOST_ROWS_HELD", most_held)
    run("summarize old.csv --score p --label y --by shop -o old.json")
    expected = calibre.score_stability(OLD, MOVED, old_segments=SHOP, new_segments=SHOP)
    for sides in ("old.csv new.csv --score p", "old.json new.csv"):
        found = json.loads(run(f"stability {sides} --by shop --json").out)
        assert found["psi"] == pytest.approx(expected.psi)
        assert found["segments"][2]["psi"] == pytest.approx(expected.segments[2].psi)
    backwards = json.loads(run("stability new.csv old.json --by shop --json").out)
    assert backwards["mean_change"] == pytest.approx(-expected.mean_change)
    assert json.loads(run("stability old.json old.json --json").out)["psi"] == 0
    refused("stability old.json old.json --by shop", "--by does not go with a summary")


def test_the_gate_covers_segments():
    line = "stability old.csv new.csv --score p --max-psi 0.2"
    assert "Gate passed" in run(line).out
    assert "the PSI of segment 9 is at least" in run(f"{line} --by shop --plot a.png", 1).out
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(run(f"{line} --by shop --json", 1).out)["passed"] is False
    refused(f"{line} --group shop", "at least 10 groups")


def test_one_new_label_of_text_leaves_the_other_segments_matched():
    Path("new.csv").write_text(Path("new.csv").read_text() + "0.5,7a\n")
    printed = run("stability old.csv new.csv --score p --by shop").out
    assert "New, so not compared: 1 of 4 segments (7a)" in printed


def test_credit_scores_and_a_pipe_need_no_flag():
    np.save("points.npy", 300 + 550 * OLD)
    text = "\n".join(["points", *map(str, 300 + 550 * NEW)])
    printed = run("stability points.npy - --max-psi 0.1", stdin=text.encode())
    assert "warning" not in printed.err
    assert "no change is beyond noise" in printed.out


def test_bad_files_are_refused():
    refused("stability old.csv new.csv --score p shop", "one score column")
    refused("stability old.csv absent.csv --score p", "absent.csv")
    run("fit old.csv --score p --label y --method isotonic -o model.json")
    refused("stability model.json new.csv", "is a model")
