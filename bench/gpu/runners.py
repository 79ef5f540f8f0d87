"""Each backend and peer: where its data goes, what it calls, and how it is timed."""

import numpy as np

import calibre

from ..speed.worker import best_time, timed
from . import device
from . import peers as gpu_peers
from .internals import untuned

_REPEAT_SECONDS = 0.2


class Runner:
    """calibre on NumPy arrays."""

    name = "numpy"
    has_clock = True

    def function(self, call):
        """Return what does this call's work here, or ``None`` if nothing does."""
        return call.function

    def tolerance(self, call):
        return call.tolerance

    def move(self, array):
        return array

    def arguments(self, call, inputs):
        values = [getattr(inputs, name) for name in call.inputs.split()]
        return [self.move(v) if isinstance(v, np.ndarray) else v for v in values]

    def finish(self, work):
        """Do the work, and return its result once nothing is left running."""
        return work()

    def first(self, work):
        """Return what only a first call is asked for, and the result."""
        return {}, self.finish(work)

    def measure(self, work):
        """Return a record, with the warm time and what the first call added, and the result."""
        self.finish(lambda: None)
        cold, (record, result) = timed(lambda: self.first(work))
        if not self.has_clock:
            return {"seconds": None, **record}, result

        def again():
            return self.finish(work)

        warm = best_time(again, timed(again)[0], budget=_REPEAT_SECONDS)
        return {"seconds": warm, "first_call_extra": max(0.0, cold - warm), **record}, result


class Portable(Runner):
    """calibre on NumPy arrays, through the array API standard alone."""

    name = "portable"

    def finish(self, work):
        with untuned():
            return work()


class Cupy(Runner):
    """calibre on the card. The simulator has no clock."""

    name = "cupy"

    @property
    def has_clock(self):
        return not device.simulated()

    def move(self, array):
        return calibre.to_device(array, "cuda")

    def finish(self, work):
        import cupy

        result = work()
        cupy.cuda.Device().synchronize()
        return result

    def first(self, work):
        """Find the memory that a call takes from the driver, less its result."""
        import cupy

        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            result = self.finish(work)
        returned = result.nbytes if isinstance(result, cupy.ndarray) else 0
        return {"peak_bytes": pool.total_bytes() - returned}, result


class PlainCupy(Cupy):
    name = "plain cupy"

    def function(self, call):
        return gpu_peers.PLAIN_CUPY.get(call.name)


class Torch(Runner):
    name = "torch"

    @staticmethod
    def problem():
        """Return why torch cannot run on the card, or ``None`` if it can."""
        if device.simulated():
            return "torch cannot use the simulator."
        try:
            import torch
        except (ImportError, OSError) as error:
            return f"torch cannot be imported ({error})."
        return None if torch.cuda.is_available() else "This build of torch finds no GPU."

    def function(self, call):
        return gpu_peers.TORCH.get(call.name)

    def tolerance(self, call):
        return gpu_peers.TOLERANCES.get(call.name, call.tolerance)

    def move(self, array):
        import torch

        return torch.from_numpy(array).cuda()

    def finish(self, work):
        import torch

        result = work()
        torch.cuda.synchronize()
        return result


BACKENDS = {runner.name: runner for runner in (Runner(), Portable(), Cupy())}
