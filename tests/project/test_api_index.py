"""docs/api.md lists the public names."""

import re
from pathlib import Path

import calibre

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


def test_the_index_lists_each_public_name_once():
    rows = [line for line in PAGE.read_text("utf-8").splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(calibre.__all__)
