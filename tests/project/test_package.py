"""The package as a whole: its names, its imports, and the places that it has to run in."""

import importlib
import multiprocessing
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import calibre
from calibre.backends import _threads

from ..oracles import close, isotonic, overconfident
from ..processes import ROOT, python

LARGE_FIT = """
import numpy as np, calibre
from calibre.backends import _tuning
_tuning.LARGE_JOB = 1
from tests.oracles import close, isotonic, overconfident
x, y = overconfident(140_000)
close(calibre.IsotonicCalibrator().fit_transform(x, y), np.interp(x, *isotonic(x, y)))
"""


def test_the_public_names_are_those_of_the_public_modules():
    listed = []
    for found in pkgutil.iter_modules(calibre.__path__):
        if not found.name.startswith("_"):
            home = importlib.import_module(f"calibre.{found.name}")
            assert all(getattr(calibre, name) is getattr(home, name) for name in home.__all__)
            listed += home.__all__
    assert calibre.__all__ == sorted(listed)


def test_small_jobs_load_nothing_heavy():
    code = """
from calibre import *
cross_val_calibrate(NearlyIsotonicCalibrator(), range(1000), [0, 1] * 500)
print([name for name in ("numba", "cupy", "matplotlib", "dask", "pyarrow") if name in sys.modules])
"""
    assert python(code, absent=("pandas",)) == "[]\n"


def test_large_jobs_run_without_numba():
    assert python(LARGE_FIT + "print('numba' in sys.modules)", absent=("numba",)) == "False\n"


def test_kernels_compile_where_no_cache_can_be_written():
    code = """
from numba.core import caching
caching.CacheImpl._locator_classes = []
import numpy as np
from calibre.backends._cpu import loops as _numba
out = np.empty((1, 1))
_numba._segment_sum(np.ones((1, 3)), np.zeros(1, int), out)
print(out)
"""
    assert python(code) == "[[3.]]\n"


USE_THE_CACHE = """
import numpy as np
from calibre.backends._cpu import loops
def run():
    out = np.empty((1, 1))
    loops._segment_sum(np.ones((1, 3)), np.zeros(1, int), out)
    print(out, flush=True)
"""
FULL_DISK = """
from numba.core import caching
def full(*args):
    raise OSError(28, "No space left on device")
caching.IndexDataCacheFile._open_for_write = full
"""
FORK_WHILE_COMPILING = """
import os, signal, threading, time, warnings
from numba.core.compiler_lock import global_compiler_lock
warnings.simplefilter("ignore", DeprecationWarning)
def compile_slowly():
    with global_compiler_lock:
        holding.set()
        time.sleep(0.3)
holding = threading.Event()
threading.Thread(target=compile_slowly).start()
holding.wait()
if os.fork() == 0:
    signal.alarm(60)
    run()
    os._exit(0)
os.wait()
"""


def test_a_full_or_damaged_cache_and_a_fork_stop_nothing(tmp_path):
    def result(code):
        return python(USE_THE_CACHE + code, NUMBA_CACHE_DIR=str(tmp_path))

    assert result(FULL_DISK + "run()") == "[[3.]]\n"
    assert result(FORK_WHILE_COMPILING) == "[[3.]]\n"
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert result("run()") == "[[3.]]\n"
    assert index.stat().st_size > 0


def large_fit(seed):
    x, y = overconfident(140_000, seed)
    return calibre.IsotonicCalibrator().fit(x, y).transform(x)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_are_safe_from_threads_and_after_a_fork():
    expected = [large_fit(seed) for seed in range(4)]
    x, y = overconfident(140_000, 0)
    close(expected[0], np.interp(x, *isotonic(x, y)))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(large_fit, range(4))), expected)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(pool.apply_async(large_fit, [1]).get(60), expected[1])


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limits_are_honoured(monkeypatch, variable):
    expected = large_fit(0)
    with threadpoolctl.threadpool_limits(1):
        assert _threads.thread_count() == 1
    monkeypatch.setenv(variable, "1")
    assert _threads.thread_count() == 1
    np.testing.assert_array_equal(large_fit(0), expected)


def test_a_device_without_float64_computes_on_the_host():
    strict = pytest.importorskip("array_api_strict")
    x = strict.asarray([1, 2, 3, 4], dtype=strict.float32, device=strict.Device("no_float64"))
    close(calibre.IsotonicCalibrator().fit_transform(x, [0, 1, 0, 1]), [0, 0.5, 0.5, 1])


def test_the_demo_removes_most_miscalibration(capsys):
    from calibre._cli import main

    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    before, after = map(float, re.search(r"miscalibration +(\S+) +(\S+)", printed).groups())
    assert "Device: c" in printed
    assert after < before / 3


PAGES = sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))


@pytest.mark.parametrize("page", ["README.md", *PAGES])
def test_examples_in_the_docs_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text()
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
    if page.startswith("docs/how-to/"):
        return  # test_walkthroughs.py runs these
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for package in re.findall(r"(?:import|from) (dask|duckdb|onnx|polars|torch)\b", block):
            pytest.importorskip(package)
        exec(block, names)
