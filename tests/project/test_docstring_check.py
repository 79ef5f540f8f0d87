"""The check of docstrings that ``make lint`` runs."""

import inspect

import pytest

import calibre
from tools import public

docstrings = pytest.importorskip("tools.docstrings", reason="numpydoc is not installed")


def test_complete_docstrings_pass():
    assert docstrings.main(["brier_score", "IsotonicCalibrator", "ReliabilityDiagram"]) == 0


@pytest.mark.parametrize(
    ("text", "replacement", "code"),
    [
        ("y_true : array-like of shape (n,)", "labels : array-like", "PR01"),
        ("y_true : array-like of shape (n,)", "y_true", "PR04"),
        ("Returns\n-------", "Notes\n-----", "RT01"),
        ("Examples\n--------", "Notes\n-----", "EX01"),
    ],
)
def test_a_gap_fails(monkeypatch, capsys, text, replacement, code):
    whole = inspect.getdoc(calibre.brier_score)
    monkeypatch.setattr(calibre.brier_score, "__doc__", whole.replace(text, replacement))
    assert docstrings.main(["metrics"]) == 1
    assert f"brier_score: {code}" in capsys.readouterr().out


def test_our_methods_are_found_and_scikit_learns_are_not():
    found = set(public.members(calibre.VennAbersCalibrator))
    assert {"fit", "transform", "predict_interval"} <= found
    assert not {"get_params", "set_fit_request"} & found
