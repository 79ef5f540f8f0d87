"""docs/reference.md says what the calls really take."""

import pytest

import calibre

pytest.importorskip("dask.array")
pytest.importorskip("array_api_strict")
pytest.importorskip("matplotlib")

from tools.reference import inputs, page

pytestmark = pytest.mark.slow


def test_the_page_is_current():
    written = page.PATH.read_text("utf-8").splitlines()
    assert written == page.text().splitlines(), f"The page is out of date. Run: {page.COMMAND}"


def test_a_new_public_call_needs_an_entry(monkeypatch):
    monkeypatch.setattr(calibre, "__all__", [*calibre.__all__, "new_error"])
    with pytest.raises(ValueError, match=r"tools/reference/calls\.py.*new_error"):
        inputs.table()
