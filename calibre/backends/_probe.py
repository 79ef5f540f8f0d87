"""Which devices work here, and why a GPU does not."""

import warnings

from ._threads import thread_count

_INSTALL = "pip install 'calibre-xp[cuda13]' (or [cuda12], for older drivers and cards)"
_OLDEST_CARD = 70
"""The kernels use ``__match_any_sync``, which came with sm_70."""
_OLDEST_CARD_FOR_NVRTC_13 = 75

_working: set[int] = set()
"""Only success is remembered: a card that is full or busy now may be free at the next call."""

# A broken CUDA install can fail with almost any exception, and none may escape from here.


def _driver_problem() -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import cupy
    except Exception as error:  # noqa: BLE001
        return f"CuPy cannot be imported ({error}). Install it with {_INSTALL}."
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("the driver reports no device")
    except Exception as error:  # noqa: BLE001
        return (
            f"CuPy is installed, but there is no usable CUDA driver or device ({error}). "
            "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it."
        )
    return None


def _no_compiler(error: Exception) -> str:
    return (
        f"A GPU is present, but NVRTC cannot compile for it ({error}). "
        f"Install the toolkit wheels with {_INSTALL}."
    )


def _card(number: int) -> tuple[str, int, float]:
    """Return a card's name, its architecture (80 for sm_80) and its memory in GiB."""
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(number)
    return card["name"].decode(), 10 * card["major"] + card["minor"], card["totalGlobalMem"] / 2**30


def kernel_problem(number: int) -> str | None:
    """Return why the kernels cannot be built for a card that CuPy sees. Allocates nothing."""
    if number in _working:
        return None
    import cupy

    name, architecture, _ = _card(number)
    card = f"cuda:{number} ({name}, sm_{architecture})"
    if architecture < _OLDEST_CARD:
        return f"{card} is too old for the kernels, which need sm_{_OLDEST_CARD} or later."
    try:
        version, _ = cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # noqa: BLE001
        return _no_compiler(error)
    if version >= 13 and architecture < _OLDEST_CARD_FOR_NVRTC_13:
        return f"{card} is too old for CUDA {version}. Install 'calibre-xp[cuda12]' instead."
    return None


def cuda_problem(number: int | None = None) -> str | None:
    """Return why a GPU, by default the current one, cannot be used, or ``None`` if it can."""
    if not _working and (problem := _driver_problem()):
        return problem
    import cupy

    try:
        number = cupy.cuda.runtime.getDevice() if number is None else number
        if number in _working:
            return None
        if problem := kernel_problem(number):
            return problem
        with cupy.cuda.Device(number):
            probe = cupy.empty(2)
            try:
                probe.fill(1.0)
                (probe + 1).get()
            except (MemoryError, cupy.cuda.runtime.CUDARuntimeError):
                raise
            except Exception as error:  # noqa: BLE001
                return _no_compiler(error)
    except Exception as error:  # noqa: BLE001
        return f"cuda:{number} is full or busy ({error}). Free it, or choose another GPU."
    _working.add(number)
    return None


def gpu_count() -> int:
    """Count the cards that the driver shows, whether or not they work."""
    if _driver_problem() is not None:
        return 0
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def first_working_gpu() -> int | None:
    """Return the current GPU if it works, or else the first that does."""
    count = gpu_count()
    if count and cuda_problem() is None:
        import cupy

        return int(cupy.cuda.runtime.getDevice())
    return next((number for number in range(count) if cuda_problem(number) is None), None)


def describe_devices() -> list[str]:
    """Return a line for each device, which says why if it cannot be used."""
    lines = [f"cpu: {thread_count()} threads"]
    if (problem := _driver_problem()) is not None:
        return [*lines, f"cuda: unusable. {problem}"]
    for number in range(gpu_count()):
        if (problem := cuda_problem(number)) is not None:
            lines.append(f"cuda:{number}: unusable. {problem}")
        else:
            name, architecture, memory = _card(number)
            lines.append(f"cuda:{number}: {name}, sm_{architecture}, {memory:.0f} GiB")
    return lines
