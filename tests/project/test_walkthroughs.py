"""The pages in docs/how-to run, and show what they print."""

import os
import re
from importlib.util import find_spec

import pytest

from bench.gpu import card

walkthroughs = pytest.importorskip("tools.walkthroughs", reason="Matplotlib is not installed")
pytestmark = pytest.mark.slow

NUMBER = re.compile(r"(?<![\w.])[-+]?\d[\d,]*(?:\.(\d+))?(?:e([-+]\d+))?")
STALE = "The page is stale. Run python -m tools.walkthroughs, and check that its prose still holds."


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name):
    return (walkthroughs.FOLDER / f"{name}.md").read_text("utf-8")


def run(name):
    """Return a page as it is written, and with the output that it gives now."""
    written = read(name)
    fresh = walkthroughs.refreshed(written)
    assert {os.path.exists(picture) for picture in walkthroughs.pictures(written)} == {True}
    return written, fresh


def words(text):
    return NUMBER.sub("#", text).split()


def figures(text):
    """Yield each number, and its slack: 2 in its last decimal place, and none for a count."""
    for number in NUMBER.finditer(text):
        decimals, exponent = number.groups("")
        slack = 2.01 * 10 ** (int(exponent or 0) - len(decimals)) if decimals or exponent else 0
        yield float(number[0].replace(",", "")), slack


def assert_current(written, fresh):
    assert words(written) == words(fresh), STALE
    for (old, slack), (new, _) in zip(figures(written), figures(fresh), strict=True):
        assert abs(old - new) <= slack, STALE


@pytest.mark.parametrize(
    "printed", ["loss 0.2400 of 748", "loss 0.2370 of 749", "gain 0.2370 of 748"]
)
def test_only_last_digits_may_change(printed):
    assert_current("loss 0.2370 of 748", "loss  0.2371 of 748")
    with pytest.raises(AssertionError, match="stale"):
        assert_current("loss 0.2370 of 748", printed)


def test_classifier():
    assert_current(*run("classifier"))


def test_credit():
    pytest.importorskip("pyarrow")
    assert_current(*run("credit"))


def test_horizon():
    pytest.importorskip("sksurv")
    assert_current(*run("horizon"))


def test_network():
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the language model cannot be downloaded")
    assert_current(*run("network"))


def test_gpu():
    written, fresh = run("gpu")
    if card.present() or not find_spec("cupy"):
        pytest.skip("the page ran, but shows the output of a machine with CuPy and no card")
    assert words(written) == words(fresh), STALE  # its only printed number is that of the threads


@pytest.mark.cuda
@pytest.mark.offloaded
def test_the_gpu_pages_arrays_are_on_the_card():
    names = {}
    for step in walkthroughs.STEP.finditer(read("gpu")):
        if step["language"] == "python":
            walkthroughs.printed_by(step, names)
    assert type(names["calibrated"]).__module__ == "cupy"
