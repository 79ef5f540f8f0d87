"""Absent data are skipped only where nobody expects them."""

import pytest

from ..conftest import data_folder


@pytest.mark.parametrize(
    ("environment", "outcome"),
    [({}, pytest.skip), ({"CI": "true"}, pytest.fail), ({"CALIBRE_DATA": "absent"}, pytest.fail)],
)
def test_an_absent_folder(environment, outcome, monkeypatch, tmp_path):
    for name in ("CI", "CALIBRE_DATA"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert data_folder(tmp_path) == tmp_path
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        data_folder(tmp_path / "absent")
    assert caught.type is outcome.Exception
    assert "set CALIBRE_DATA" in str(caught.value)
