"""GPU arrays of other libraries: through stand-ins on the simulator, and for real on a card."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import calibre
from calibre import IsotonicCalibrator
from calibre._data.source import opened
from calibre.backends import _adapters, _layout

from ... import gpu
from ...oracles import X4, Y4, classes, close, isotonic, overconfident

pytestmark = pytest.mark.cuda


def tensor_stand_in(cupy, stream):
    """Return as much of torch as the library uses, over CuPy arrays, for the simulator."""

    class Tensor:
        def __init__(self, array, is_torchs=False):
            self.array = cupy.from_dlpack(array)
            self.is_torchs = is_torchs  # whether torch's allocator knows the memory
            self.shape = self.array.shape
            self.dtype = self.array.dtype
            self.device = SimpleNamespace(type="cuda", index=self.array.device.id)
            self.detach = self.resolve_conj = self.resolve_neg = lambda: self
            self.is_floating_point = lambda: self.dtype.kind == "f"
            self.element_size = lambda: self.array.itemsize
            self.clone = lambda: Tensor(self.array.copy(), is_torchs=True)
            self.view = lambda dtype: Tensor(self.array.view(dtype))

    return SimpleNamespace(
        Tensor=Tensor,
        from_dlpack=Tensor,
        empty=lambda shape, dtype, device: Tensor(cupy.empty(shape, dtype), is_torchs=True),
        cuda=SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=stream.ptr)),
        utils=SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=lambda t: t.array.__dlpack__())),
        **{name: getattr(np, name) for name in ("int16", "float16", "float64")},
    )


@pytest.mark.parametrize("side_stream", [False, True])
def test_cuda_tensors_take_the_kernels_and_come_back(cupy, counters, monkeypatch, side_stream):
    stream = cupy.cuda.Stream() if side_stream else cupy.cuda.Stream.null
    torch = tensor_stand_in(cupy, stream)
    monkeypatch.setitem(sys.modules, "torch", torch)
    x, y = (torch.from_dlpack(cupy.asarray(values)) for values in (X4, Y4))
    counters.reset()
    result = IsotonicCalibrator().fit_transform(x, y)
    assert result.is_torchs  # so that record_stream protects it on any other stream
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


@pytest.mark.parametrize("dtype", [None, np.float16])
def test_a_half_tensor_is_transformed_in_place_into_torchs_memory(
    cupy, counters, monkeypatch, dtype
):
    torch = tensor_stand_in(cupy, cupy.cuda.Stream.null)  # whose tensors have no float()
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(_layout, "library_of", lambda _: torch)
    _, y, logits = classes(50, 3)
    logits = logits.astype(np.float16)
    x = torch.from_dlpack(cupy.asarray(logits))
    scaler = calibre.TemperatureScaler(input="logit").fit(x, y)
    counters.reset()
    result = scaler.transform(x, dtype=dtype)
    assert (result.is_torchs, counters.launches) == (True, 2)
    close(result.array.get(), scaler.transform(logits), 1e-3 if dtype else 1e-12)


def test_torch_running_out_of_memory_beside_the_kernels(cupy, counters, monkeypatch):
    class OutOfMemoryError(RuntimeError):
        pass

    def full(array):
        raise OutOfMemoryError("Tried to allocate 2 GiB")

    torch = tensor_stand_in(cupy, cupy.cuda.Stream.null)
    monkeypatch.setitem(sys.modules, "torch", torch)
    x = torch.from_dlpack(cupy.asarray(X4))
    torch.from_dlpack = full
    with pytest.raises(MemoryError, match=r"cuda:0 is out of memory \(Tried"):
        IsotonicCalibrator().fit_transform(x, Y4)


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
    close(scaler.fit(logits, torch.tensor(y, device="cuda")).temperature_, expected, 1e-6)
    found = scaler.transform(logits, dtype=torch.bfloat16)
    assert (found.is_cuda, found.dtype) == (True, torch.bfloat16)
    close(found.float().cpu().numpy(), scaler.transform(logits.float().cpu().numpy()), 2.0**-8)


def test_real_results_outlive_their_last_reference_on_another_stream(torch):
    x, y = overconfident(10**6)
    scores = torch.tensor(x, device="cuda")
    side = torch.cuda.Stream()
    for model in (IsotonicCalibrator().fit(x, y), calibre.PlattCalibrator().fit(x, y)):
        result = model.transform(scores)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(500_000_000)
            copy = result.clone()
        result.record_stream(side)
        del result
        model.transform(1 - scores)  # which would take the same memory, were it free
        torch.cuda.synchronize()
        close(copy.cpu().numpy(), model.transform(x))


def test_real_tensors_stay_on_their_card_without_cupy(torch, monkeypatch):
    monkeypatch.setattr(_adapters, "cuda_problem", lambda _: "CuPy is hidden by a test.")
    x, y = overconfident(10**5)
    scores = torch.tensor(x, device="cuda")
    with pytest.warns(UserWarning, match="CuPy's kernels are faster"):
        found = calibre.cross_val_calibrate(IsotonicCalibrator(), scores, y, random_state=0)
    assert found.is_cuda
    expected = calibre.cross_val_calibrate(IsotonicCalibrator(), x, y, random_state=0)
    close(found.cpu().numpy(), expected)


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
