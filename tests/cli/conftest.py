import pytest

from .running import CLEAN, put


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Run each test in a folder of its own, which holds ``in.csv``."""
    monkeypatch.chdir(tmp_path)
    put(CLEAN)
