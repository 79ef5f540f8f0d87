"""GPU arrays of other libraries: through stand-ins on the simulator, and for real on a card."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import calibre
from calibre import IsotonicCalibrator
from calibre._data.source import opened
from calibre.backends import _adapters

from . import gpu, hostgpu
from .oracles import X4, Y4, classes, close, isotonic, overconfident

pytestmark = pytest.mark.cuda


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def counters():
    if not gpu.simulated():
        pytest.skip("only the simulator counts launches")
    return hostgpu.counters


def tensor_stand_in(cupy, stream):
    """Return as much of torch as the library uses, over CuPy arrays, for the simulator."""

    class Tensor:
        def __init__(self, array):
            self.array = cupy.from_dlpack(array)
            self.device = SimpleNamespace(type="cuda", index=self.array.device.id)
            self.detach = self.resolve_conj = self.resolve_neg = lambda: self
            self.is_floating_point = lambda: self.array.dtype.kind == "f"
            self.element_size = lambda: self.array.itemsize

    cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=stream.ptr))
    utils = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=lambda t: t.array.__dlpack__()))
    return SimpleNamespace(Tensor=Tensor, from_dlpack=Tensor, cuda=cuda, utils=utils)


@pytest.mark.parametrize("side_stream", [False, True])
def test_cuda_tensors_take_the_kernels_and_come_back(cupy, counters, monkeypatch, side_stream):
    stream = cupy.cuda.Stream() if side_stream else cupy.cuda.Stream.null
    torch = tensor_stand_in(cupy, stream)
    monkeypatch.setitem(sys.modules, "torch", torch)
    x, y = (torch.from_dlpack(cupy.asarray(values)) for values in (X4, Y4))
    counters.reset()
    result = IsotonicCalibrator().fit_transform(x, y)
    assert isinstance(result, torch.Tensor)
    assert counters.kernels["evaluate<double, i8>"] == 1
    close(result.array.get(), [0, 0.5, 0.5, 1])
    with opened(x):
        assert cupy.cuda.get_current_stream().ptr == stream.ptr


def test_a_tensors_stream_waits_for_cupys_and_hands_back(cupy, counters, monkeypatch):
    waits, torchs = [], cupy.cuda.Stream()
    torch = tensor_stand_in(cupy, torchs)
    monkeypatch.setitem(sys.modules, "torch", torch)

    class Watched(cupy.cuda.Stream):
        def wait_event(self, event):
            waits.append(self.ptr)

    cupys = Watched().use()
    try:
        IsotonicCalibrator().fit(torch.from_dlpack(cupy.asarray(X4)), cupy.asarray(Y4))
        assert cupy.cuda.get_current_stream() is cupys
    finally:
        cupy.cuda.Stream.null.use()
    assert waits == [cupys.ptr]


def test_cuda_tensors_without_cupy_compute_on_the_cpu_with_one_warning(monkeypatch):
    class Tensor:
        def __init__(self, array, kind="cpu"):
            self.array, self.device = np.asarray(array), SimpleNamespace(type=kind, index=0)
            self.detach = self.resolve_conj = self.resolve_neg = self.cpu = lambda: self
            self.is_floating_point = lambda: False
            self.numpy = lambda: self.array
            self.to = lambda device: Tensor(self.array, device.type)

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, from_numpy=Tensor))
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr("calibre.backends._probe._working", set())
    x, y = overconfident(100)
    with pytest.warns(UserWarning, match=r"runs on the CPU.*calibre-xp\[cuda13\]") as caught:
        bands = calibre.confidence_bands(Tensor(y, "cuda"), Tensor(x, "cuda"), n_resamples=20)
    assert len(caught) == 1
    assert bands["lower"].device.type == "cuda"
    close(bands["lower"].array, calibre.confidence_bands(y, x, n_resamples=20)["lower"])


def test_a_column_that_points_at_gpu_memory_takes_the_kernels(cupy, counters):
    class Column:
        def __init__(self, values, **extra):
            self.values, self.extra = cupy.asarray(values), extra

        @property
        def __cuda_array_interface__(self):
            return self.values.__cuda_array_interface__ | self.extra

    counters.reset()
    close(IsotonicCalibrator().fit_transform(Column(X4), Column(Y4)).get(), [0, 0.5, 0.5, 1])
    assert counters.kernels["evaluate<double, i8>"] == 1
    with pytest.raises(ValueError, match="none missing"):
        IsotonicCalibrator().fit(Column(X4, mask=Column(Y4)), Y4)


@pytest.mark.parametrize("dtypes", [["float32"], ["float32", "float64"]])
def test_a_standard_array_on_a_gpu_takes_the_kernels(cupy, counters, dtypes):
    class Array:
        device = "gpu"

        def __init__(self, array):
            self.array, self.dtype = array, array.dtype
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        def __array_namespace__(self, api_version=None):
            return library

    library = type(sys)("library")
    library.from_dlpack = Array
    library.__array_namespace_info__ = lambda: SimpleNamespace(dtypes=lambda device: dtypes)
    x = Array(cupy.asarray(X4, np.float32))
    assert _adapters.adapter_for(x) is not None
    counters.reset()
    result = IsotonicCalibrator().fit_transform(x, Y4)
    assert counters.kernels["evaluate<float, i8>"] == 1
    close((result.array if "float64" in dtypes else result).get(), [0, 0.5, 0.5, 1])


@pytest.fixture
def torch():
    if gpu.simulated():
        pytest.skip("torch cannot use the simulator")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    return torch


@pytest.mark.parametrize("side_stream", [False, True])
@pytest.mark.parametrize("delayed", [False, True])
def test_real_tensors_are_read_after_their_producer(torch, side_stream, delayed):
    x, y = overconfident(10**6)
    source, labels = torch.tensor(x, device="cuda"), torch.tensor(y, device="cuda")
    IsotonicCalibrator().fit_transform(source, labels)  # compiles, which would hide the delay
    scores = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else torch.cuda.default_stream()):
        if delayed:
            torch.cuda._sleep(500_000_000)
        scores.copy_(source)
        result = IsotonicCalibrator().fit_transform(scores.requires_grad_(), labels)
        assert result.is_cuda
        close(result.cpu().numpy(), np.interp(x, *isotonic(x, y)))


def test_real_bfloat16_logits(torch):
    _, y, logits = classes(3000, 77)
    logits = torch.tensor(logits, device="cuda").bfloat16()
    scaler = calibre.TemperatureScaler(input="logit")
    expected = scaler.fit(logits.float().cpu().numpy(), y).temperature_
    close(scaler.fit(logits, torch.tensor(y, device="cuda")).temperature_, expected)
    assert scaler.transform(logits).is_cuda


def test_real_jax_arrays(monkeypatch):
    if gpu.simulated():
        pytest.skip("JAX cannot use the simulator")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this build of JAX has no CUDA")
    x = jax.numpy.asarray(X4)
    assert _adapters.adapter_for(x).backend(x).name.startswith("cuda")
    close(calibre.to_device(IsotonicCalibrator().fit_transform(x, Y4), "cpu"), [0, 0.5, 0.5, 1])
