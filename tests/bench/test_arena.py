"""The arena's arithmetic, and the ensemble's result on one of its data sets."""

import numpy as np
import pandas as pd
import pytest

from bench.arena import standings as arena


def test_the_figures_are_those_worked_out_by_hand():
    ours = pd.DataFrame(
        [("a", "bayes", 1.0, 2.0, 2.0, 1.0), ("b", "bayes", 4.0, 2.0, 5.0, 3.0)],
        columns=["set", "model", "log_loss", "brier", "raw", "seconds"],
    )
    peers = pd.DataFrame(
        [
            ("a", "bayes", "first", 2.0, 1.0),
            ("a", "bayes", "second", 4.0, 3.0),
            ("b", "bayes", "first", 8.0, 3.0),
            ("b", "bayes", "second", 2.0, 1.0),
            ("c", "bayes", "for other tasks", 0.1, 0.1),
        ],
        columns=["set", "model", "method", "log_loss", "brier"],
    )
    assert arena.figures(ours, peers) == pytest.approx(
        {
            "arena ratio, log_loss": 1,
            "  log_loss, bayes": 1,
            "arena ratio, brier": 2,
            "  brier, bayes": 2,
            "over the best single peer, bayes": 0.5**0.5,
            "share won against first": 1,
            "share won against second": 0.5,
            "worst over the raw scores": 0.8,
            "seconds a fit": 2,
        }
    )


def test_each_half_is_forecast_from_the_other():
    labels, half = np.array([0, 0, 1, 1]), np.array([0, 0, 1, 1])
    fit = arena.fitting(arena.calibre.IsotonicCalibrator)
    p, _ = arena.held_out(fit, np.full(4, 0.5), labels, half)
    assert arena.losses(p, labels) == pytest.approx((52 * np.log(2), 2))


def test_the_command_reports_that_the_ensemble_beats_the_peers(data, tmp_path, capsys):
    for name in ("peers.csv", "contraceptive.npz"):
        (tmp_path / name).write_bytes((data / "arena" / name).read_bytes())
    arena.main([str(tmp_path), "--only", "ensemble"])
    title, _, first, *_ = capsys.readouterr().out.splitlines()
    assert title == "multiclass, all sets: 6 cases"
    assert first.startswith("arena ratio, log_loss")
    assert float(first.split()[-1]) < 1
