"""One fixture, ``on``, runs a test on every backend."""

import contextlib
import gc
import os
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import array_api_compat as compat
import numpy as np
import pytest

import calibre
from calibre._solvers import pruning
from calibre.backends import _dispatch, _torch, _tuning

from . import gpu

BACKENDS = ["numpy", "numba", "portable", "strict"]
if find_spec("torch"):
    BACKENDS += ["torch", "plain-torch"]
CUDA_BACKENDS = ["cupy", "cupy-offloaded"]
"""CuPy's arrays through the kernels at every size, and with few scores going to the host."""
if find_spec("torch"):
    CUDA_BACKENDS += ["cuda-torch"]
NEEDS = {
    "tests/cuda_tensors.py": "torch",
    "calibre/_sources/dask.py": "dask",
    "calibre/_cli/read/text.py": "chardet",
    "tests/cli/test_files.py": "chardet",
    "tests/cli/test_fuzz.py": "chardet",
    "tests/cli/test_large_files.py": "chardet",
    "tests/cli/test_text.py": "chardet",
    "tests/cli/test_formats.py": "openpyxl",
    "tests/properties": "hypothesis",
}
"""What cannot be imported without a package that a bare CUDA image lacks."""
DATA = Path(os.environ.get("CALIBRE_DATA") or Path(__file__).parents[2] / "shared" / "data")
DATA = DATA.expanduser().absolute()  # some tests change directory

SLOW = [
    "tests/bench/test_bench.py::*",
    "tests/cli/*",
    "tests/sources/test_dask.py::*",
    "tests/bench/test_gpu_check.py::*",
    "tests/backends/test_jax.py::*",
    "tests/project/test_package.py::*",
    "tests/plots/test_plots.py::*",
    "tests/classifier/test_metadata.py::*",
    "tests/test_comparison.py::*",
    "tests/calibrators/test_ensemble.py::*",
    "tests/export/*",
    "tests/properties/*",
    "*::test_the_same_calls_*",
    "tests/batches/test_meter.py::*",
    "tests/test_pages.py::*",
    "tests/calibrators/test_scaling.py::*",
    "tests/batches/test_streams.py::*",
    "tests/evaluation/test_uncertainty_assumptions.py::*",
    "tests/validation/test_statistics.py::*",
    "*::test_*real_size*",
    "*::test_*large*",
    "*::test_*_cover*",
    "*::test_*holds_its_size*",
    "*::test_*agrees_with_sci*",
    "*::test_rounding_does_not_split_a_flat_run*",
    "*::test_scikit_learns_checks*",
    "*::test_most_rows_are_never_sorted*",
    "*::test_the_defaults_suit_the_data",
]
"""Tests that start processes, compile, draw or simulate. A test can also mark itself ``slow``."""


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run the backend suite on CuPy instead")
    parser.addoption("--require-gpu", action="store_true", help="with --cuda: never simulate")
    parser.addoption("--no-memory-pool", action="store_true", help="with --cuda: for memcheck")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "backends(*names): of the values of `on`, runs on these only"
    )
    config.addinivalue_line("markers", "cuda: runs with --cuda only")
    config.addinivalue_line(
        "markers", "offloaded: few scores on a GPU go to the host, as by default"
    )
    config.addinivalue_line("markers", "slow: left out of make test-quick")
    config.addinivalue_line("markers", "xdist_group(name): also known where xdist is not loaded")
    # The search for doctests imports every module.
    ignored = [str(config.rootpath / path) for path, needs in NEEDS.items() if not find_spec(needs)]
    config.option.ignore = [*(config.option.ignore or []), *ignored]
    if config.getoption("cuda"):
        gpu.start(config.getoption("require_gpu"), not config.getoption("no_memory_pool"))


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("cuda"):
        terminalreporter.write_line(f"CUDA tests ran on {gpu.description()}")


def pytest_generate_tests(metafunc):
    if "on" in metafunc.fixturenames:
        names = CUDA_BACKENDS if metafunc.config.getoption("cuda") else BACKENDS
        metafunc.parametrize("on", names, indirect=True)


def backend_of(item):
    return item.callspec.params.get("on") if hasattr(item, "callspec") else None


def pytest_itemcollected(item):
    if (
        backend_of(item) not in (None, "numpy")
        or "data" in getattr(item, "fixturenames", ())
        or any(fnmatchcase(item.nodeid, pattern) for pattern in SLOW)
    ):
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        only = item.get_closest_marker("backends")
        if only and backend_of(item) not in (None, *only.args):
            return False
        if backend_of(item) in CUDA_BACKENDS[1:] and item.nodeid.startswith("tests/backends/"):
            return False  # these call the kernels themselves
        if not config.getoption("cuda"):
            return not item.get_closest_marker("cuda")
        return "on" in getattr(item, "fixturenames", ()) or item.get_closest_marker("cuda")

    items[:] = filter(wanted, items)


def pytest_collection_finish():
    # Otherwise each full garbage collection walks every imported library and every test.
    gc.freeze()


class Library:
    """Moves test data to one array library, and checks that results come back in it."""

    def __init__(self, name, convert):
        self.name = name
        self._convert = convert

    def __call__(self, values, dtype=None):
        return None if values is None else self._convert(np.array(values, dtype=dtype))

    def host(self, result, dtype=np.float64):
        model = self([0.0])
        assert type(result) is type(model)
        assert compat.device(result) == compat.device(model)
        values = calibre.to_device(result, "cpu")
        assert values.dtype == dtype
        return values

    @property
    def backend(self):
        return _dispatch.backend_for(self([0.0]))


@pytest.fixture
def cuda_torch():
    """Return torch, able to make tensors on the card or on the simulator."""
    torch = pytest.importorskip("torch")
    if not (gpu.simulated() or torch.cuda.is_available()):
        pytest.skip("this build of torch has no CUDA")
    from . import cuda_tensors

    with cuda_tensors.simulated() if gpu.simulated() else contextlib.nullcontext():
        yield torch


def use_kernels_from(size, monkeypatch):
    """Choose between NumPy and Numba by size alone, and never by the time spent."""
    for name in ("KERNEL_SIZE", "COMPILED_SIZE"):
        monkeypatch.setattr(_tuning, name, size)
    monkeypatch.setattr(_tuning, "SORT_FREE_KERNEL_SHARE", 1.0)
    monkeypatch.setattr(_tuning, "COMPILE_SECONDS", dict.fromkeys(_tuning.COMPILE_SECONDS, 0.0))


@pytest.fixture(autouse=True, scope="session")
def only_large_jobs_take_numba():
    with pytest.MonkeyPatch.context() as patch:
        use_kernels_from(1 << 17, patch)
        yield


@pytest.fixture
def on(request, monkeypatch):
    name, convert, context = request.param, np.asarray, contextlib.nullcontext()
    if name == "numba":
        use_kernels_from(1, monkeypatch)
        monkeypatch.setattr(_tuning, "NARROW_ROW", 0)
    elif name == "portable":
        context = _dispatch.untuned()
    elif name.startswith("cupy"):
        import cupy

        # The last device, which is not the current one where there are two.
        def convert(values):
            with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
                return cupy.asarray(values)

    elif name == "cuda-torch":
        torch = request.getfixturevalue("cuda_torch")

        def convert(values):
            return torch.tensor(values, device="cuda")

    elif name == "torch":
        convert = pytest.importorskip("torch").from_numpy
    elif name == "plain-torch":  # as a CUDA tensor is served where there is no CuPy
        convert = pytest.importorskip("torch").from_numpy
        monkeypatch.setattr(_dispatch._Torch, "backend", lambda _, x: _torch.Torch(x.device))
    elif name == "strict":
        strict = pytest.importorskip("array_api_strict")

        def convert(values):
            return strict.asarray(values, device=strict.Device("device1"))

    with context:
        yield Library(name, convert)


@pytest.fixture(autouse=True)
def small_calls_take_the_kernels(request, monkeypatch):
    """Keep the tests' few rows on the GPU, unless their going to the host is under test."""
    if backend_of(request.node) != "cupy-offloaded" and "offloaded" not in request.keywords:
        monkeypatch.setitem(_tuning.HOST_SIZES, "call", -1)


TUNINGS = _tuning.PORTABLE, _tuning.CPU, _tuning.CUDA


@pytest.fixture
def sort_free(monkeypatch):
    """Force bucket, bound and refine at any size, with buckets that hold many rows."""
    for tuning in TUNINGS:
        monkeypatch.setattr(tuning, "sort_free_rows", 0)
    monkeypatch.setattr(pruning, "bucket_count", lambda n_rows: 2 + n_rows // 6)
    monkeypatch.setattr(_tuning, "MOST_SURVIVING_SHARE", 2.0)


@pytest.fixture
def small_batches(monkeypatch):
    """Force many chunks and batches at small sizes."""
    for tuning in TUNINGS:
        monkeypatch.setattr(tuning, "piece_size", 97)
        monkeypatch.setattr(tuning, "batch_size", 500)


@pytest.fixture
def data():
    return data_folder(DATA)


def data_folder(path):
    """Return the folder of real predictions. It may be absent only where nobody expects it."""
    if not path.is_dir():
        problem = f"There is no folder of real predictions at {path}; set CALIBRE_DATA to it."
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        if in_ci or os.environ.get("CALIBRE_DATA"):
            pytest.fail(problem, pytrace=False)
        pytest.skip(problem)
    return path
