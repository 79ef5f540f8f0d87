"""Backends for tensors that the CUDA kernels cannot read, and gathering across torch's ranks."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from ._cpu.backend import Cpu
from ._device import Device
from ._reference.backend import Backend
from ._row_view import as_array
from ._types import Array

T = TypeVar("T")


@contextmanager
def clear_memory_errors(device: str) -> Iterator[None]:
    """Replace torch's and CuPy's out-of-memory errors by a ``MemoryError`` with a remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Both libraries use this name. CuPy's sort raises a plain MemoryError from C++ instead.
        if type(error).__name__ != "OutOfMemoryError" and str(error) != "std::bad_alloc":
            raise
        raise MemoryError(
            f"{device} is out of memory ({error}). The inputs are unchanged: free some device "
            "memory (torch.cuda.empty_cache() releases what torch has cached), or move them with "
            "to_device(array, 'cpu')."
        ) from error


class AppleGpu(Cpu):
    """MPS has no float64, so the CPU computes, and results go back as float32."""

    result_type = np.float32

    def __init__(self, device: Any) -> None:
        super().__init__()
        self._home = device

    def export_exact(self, array: Array) -> Any:
        return sys.modules["torch"].from_numpy(array)

    def export(self, array: Array) -> Any:
        narrowed = array.astype(self.result_type) if array.dtype == np.float64 else array
        return self.export_exact(narrowed).to(self._home)


class Torch(Backend):
    """Tensors on their own device, computed with the array API standard alone."""

    def __init__(self, device: Any) -> None:
        import array_api_compat.torch as xp

        super().__init__(xp, device)
        self.gpu = device.index if device.type == "cuda" else None

    def scope(self) -> AbstractContextManager[object]:
        return clear_memory_errors(self.name)

    def queue(self) -> Hashable:
        if self.gpu is None:
            return super().queue()
        return super().queue(), sys.modules["torch"].cuda.current_stream(self.device).cuda_stream

    def wait(self) -> None:
        if self.gpu is not None:
            sys.modules["torch"].cuda.synchronize(self.device)

    def _usable(self, array: Array) -> Array:
        """Convert the wider unsigned integers, which few of torch's operations accept."""
        xp = self.xp
        if array.dtype not in (xp.uint16, xp.uint32, xp.uint64):
            return array
        signed = array.to(xp.int64)
        has_wrapped = array.dtype == xp.uint64 and bool((signed < 0).any())
        return array.to(xp.float64) if has_wrapped else signed

    def from_host(self, array: np.ndarray) -> Array:
        # The copy is writable and has no negative strides, as torch requires.
        return self._usable(self.xp.asarray(np.array(array, order="C"), device=self.device))

    def receive(self, source: Device, array: Array) -> Array:
        return self._usable(super().receive(source, array))

    def compact(self, array: Array) -> Array:
        return array.contiguous() if array.ndim == 1 else array

    def to_host(self, array: Array) -> np.ndarray:
        return as_array(array).cpu().numpy()

    def _bits(self, values: Array) -> Array:
        return values.view(self.xp.int64)

    def half_from_bits(self, bits: Array, is_bfloat: bool) -> Array:
        return bits.view(self.xp.bfloat16 if is_bfloat else self.xp.float16)

    def decoded(self, scores: Array) -> Array:
        return scores.float() if scores.element_size() == 2 else scores


def rank_and_world_size() -> tuple[int, int]:
    """Return this process's ``torch.distributed`` rank and world size; (0, 1) without a group."""
    module = sys.modules.get("torch.distributed")
    if module is None or not (module.is_available() and module.is_initialized()):
        return 0, 1
    return module.get_rank(), module.get_world_size()


def _all_gather(value: Any, gpu: int | None) -> list[Any]:
    """Gather an object from each rank, with the rank's GPU as torch's current device.

    NCCL sends through that device, which is GPU 0 on every rank of a script that never set one.
    """
    values = [value] * rank_and_world_size()[1]
    if len(values) > 1:
        module = sys.modules["torch.distributed"]
        uses_gpu = gpu is not None and "nccl" in module.get_backend_config()
        with sys.modules["torch"].cuda.device(gpu) if uses_gpu else nullcontext():
            module.all_gather_object(values, value)
    return values


def from_every_rank(work: Callable[[], T], own_gpu: Callable[[], int | None]) -> list[T]:
    """Return each rank's ``work()``, in order. An error on one is raised on all, so none hangs.

    ``own_gpu()`` names the GPU that holds this rank's rows, which may be known only after the work.
    """
    try:
        result = work()
    except Exception as error:
        _all_gather((None, f"{type(error).__name__}: {error}"), own_gpu())
        raise
    outcomes = _all_gather((result, None), own_gpu())
    for rank, (_, problem) in enumerate(outcomes):
        if problem is not None:
            raise ValueError(f"On rank {rank}: {problem}")
    return [result for result, _ in outcomes]
