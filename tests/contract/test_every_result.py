"""The rules that every result class of ``calibre.__all__`` meets."""

import functools
import html
import inspect
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import calibre

from ..saved.freeze import plain
from ..saved.specimens import LABELS, TAGGED, P, X, Y

USERS_TEXT = "<script>alert('&')</script>"
RESULTS = [
    name
    for name in calibre.__all__
    if inspect.isclass(thing := getattr(calibre, name))
    and any(hasattr(thing, method) for method in ("to_dict", "to_frame"))
]
pytestmark = pytest.mark.parametrize("name", RESULTS)


@functools.cache
def results():
    """Return each class's example, which holds a user's text wherever its call takes any."""
    meter = calibre.CalibrationMeter()
    meter.update(Y, X)
    columns = [USERS_TEXT, "b", "c"]
    made = [
        meter.compute(),
        calibre.calibration_report(Y, X),
        calibre.calibration_report(LABELS, pd.DataFrame(P, columns=columns)),
        calibre.calibration_report(TAGGED, pd.DataFrame(P, columns=columns)),
        calibre.calibration_table(
            Y, X, segments={USERS_TEXT: np.array(columns)[np.arange(120) % 3]}
        ),
        calibre.compare_calibrators(X, Y, calibrators={USERS_TEXT: calibre.PlattCalibrator()}),
        calibre.decision_curve(Y, X),
        calibre.outcome_at_horizon(np.arange(120), Y, 60, X),
        calibre.choose_threshold(Y, X, recall=0.5),
        calibre.compare_models(
            Y, {USERS_TEXT: X, "b": X**2}, calibrator=calibre.IsotonicCalibrator()
        ),
        calibre.decision_report(
            Y,
            {"p": X},
            task=calibre.DecisionTask(cost=0.5),
            policies={USERS_TEXT: calibre.DecisionPolicy(prediction="p")},
            reference=USERS_TEXT,
        ),
        calibre.validation_statistics(Y[3:], X[3:]),
        calibre.score_stability(X, X**2, old_segments=columns * 40, new_segments=columns * 40),
    ]
    return {type(result).__name__: result for result in made} | {"BinnedReport": made[0]}


@pytest.fixture
def result(name):
    assert name in results(), f"Add a call that returns a {name} to results()."
    return results()[name]


def test_it_prints_as_a_table(result):
    text = str(result)
    assert len(text.splitlines()) > 2
    assert "np." not in text
    assert "array(" not in text
    assert repr(result)


def test_its_html_is_a_table_that_escapes_users_text(result):
    page = result._repr_html_()
    assert page.count("<table") == page.count("</table>") > 0
    assert "<script" not in page
    assert (USERS_TEXT in html.unescape(page)) == (USERS_TEXT in str(result))


def test_its_dict_survives_json(result):
    found = result.to_dict()
    assert found
    np.testing.assert_equal(json.loads(json.dumps(found)), found)


def test_its_frame_has_rows_and_numbers(result):
    frame = result.to_frame()
    assert isinstance(frame, pd.DataFrame)
    assert frame.select_dtypes("number").size > 0
    assert frame.index.is_unique


def test_it_pickles(result):
    copy = pickle.loads(pickle.dumps(result))
    assert type(copy) is type(result)
    assert str(copy) == str(result)
    np.testing.assert_equal(plain(copy), plain(result))


def test_its_pickle_names_no_private_path(result):
    assert not re.findall(rb"calibre[\w.]*\._\w+", pickle.dumps(result))
