"""Find which devices work, why a GPU does not, and the command that would install what it lacks.

A broken CUDA install can fail with almost any exception, and none may escape from here. CuPy is
imported only to test it, and torch never, since either may be missing or broken.
"""

import functools
import re
import subprocess
import sys
import warnings
from importlib import metadata

from ._threads import thread_count

OLDEST_CUPY = 14, 2
OLDEST_DRIVER = {13: 580, 12: 525}
OLDEST_CARD = {13: 75, 12: 70}
"""NVRTC 13 refuses sm_70, and the kernels use ``__match_any_sync``, which came with it."""
CUPY_PACKAGES = "cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"
_INSUFFICIENT_DRIVER = 35
"""CUDA's status where the driver is older than CuPy's runtime, or is absent."""

_working: set[int] = set()
"""Only success is remembered: a card that is full or busy now may be free at the next call."""


def installed(*packages: str) -> list[metadata.Distribution]:
    return [dist for name in packages for dist in list(metadata.distributions(name=name))[:1]]


def ask_driver() -> str | None:
    """Return what nvidia-smi says about the cards, or ``None`` if it is absent or finds none."""
    command = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    except FileNotFoundError:
        return None
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    output = done.stdout + done.stderr
    return None if "No devices were found" in output else output


def newest_cuda() -> int | None:
    """Return the newest CUDA that the driver and all usable cards run, or ``None`` with no card."""
    listed = re.findall(r"^(\d+)\.(\d), *(\d+)", ask_driver() or "", re.MULTILINE)
    cards = [(int(major + minor), int(driver)) for major, minor, driver in listed]
    usable = [(card, driver) for card, driver in cards if card >= OLDEST_CARD[12]]
    if not usable:
        return None
    card, driver = min(usable)
    runs = [v for v in (12, 13) if driver >= OLDEST_DRIVER[v] and card >= OLDEST_CARD[v]]
    return max(runs, default=11)


def torch_cuda() -> int | None:
    """Return the CUDA that torch is built for, as its version or its requirements name it."""
    texts = [" ".join([torch.version, *(torch.requires or ())]) for torch in installed("torch")]
    match = re.search(r"(?:[+-]cu|cuda-toolkit\S*==)(12|13)", "".join(texts))
    return int(match[1]) if match else None


@functools.cache
def remedy(newest: int | None = None) -> str:
    """Say how to install CuPy on a machine that runs CUDA up to ``newest``.

    The extra follows torch's CUDA, since torch pins the toolkit's packages. Any CuPy is removed
    first, since all of its packages install into one folder.
    """
    newest = newest or newest_cuda() or 13
    for_torch = torch_cuda()
    cuda = max(12, min(newest, for_torch or newest))
    cupy = f"cupy-cuda{cuda}x>={OLDEST_CUPY[0]}.{OLDEST_CUPY[1]}"
    command = f'pip install "{cupy}" "cuda-toolkit[cudart,nvrtc]=={cuda}.*"'
    if present := " ".join(dist.name for dist in installed(*CUPY_PACKAGES)):
        command = f"pip uninstall -y {present} && {command}"
    if newest < 12:
        return f"Update the NVIDIA driver to {OLDEST_DRIVER[for_torch or 12]} or later."
    if for_torch and for_torch > newest:
        return (
            f"This machine runs only the extra [cuda12], which cannot be installed beside a torch "
            f"for CUDA 13. That needs driver {OLDEST_DRIVER[13]} and sm_{OLDEST_CARD[13]}: update "
            f"the driver, or install a torch for CUDA 12 and then run: {command}"
        )
    reason = ", as torch is built for that CUDA" if for_torch else ""
    return f"The extra for this machine is [cuda{cuda}]{reason}. To install it, run: {command}"


def _cupy_problem() -> str | None:
    """Return why CuPy cannot be used with any card."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import cupy
        version = tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2]))
    except Exception as error:  # noqa: BLE001
        no_card = ", and nvidia-smi lists no GPU" if ask_driver() is None else ""
        return f"CuPy cannot be imported ({error}){no_card}. {remedy()}"
    if version < OLDEST_CUPY:
        return f"CuPy {cupy.__version__} is too old for the kernels. {remedy()}"
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("the driver reports no device")
    except Exception as error:  # noqa: BLE001
        is_insufficient = getattr(error, "status", None) == _INSUFFICIENT_DRIVER
        if is_insufficient and (cuda := cupy.cuda.runtime.driverGetVersion() // 1000):
            return f"The NVIDIA driver runs CUDA {cuda}, too old for this CuPy. {remedy(cuda)}"
        cause = "no NVIDIA driver is loaded" if is_insufficient else error
        return (
            f"CuPy is installed, but there is no usable CUDA driver or device ({cause}). "
            "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it."
        )
    return None


def _card(number: int) -> tuple[str, int, float]:
    """Return a card's name, its architecture (80 for sm_80) and its memory in GiB."""
    card = sys.modules["cupy"].cuda.runtime.getDeviceProperties(number)
    return card["name"].decode(), 10 * card["major"] + card["minor"], card["totalGlobalMem"] / 2**30


def _kernel_problem(number: int) -> str | None:
    """Return why the kernels cannot be built for a card. If it is full or busy, raise."""
    import cupy

    name, architecture, _ = _card(number)
    card = f"cuda:{number} ({name}, sm_{architecture})"
    if architecture < OLDEST_CARD[12]:
        return f"{card} is too old for the kernels, which need sm_{OLDEST_CARD[12]} or later."
    newest = 12 if architecture < OLDEST_CARD[13] else None
    try:
        from ._cuda.launcher import compile_probe

        version, _ = cupy.cuda.nvrtc.getVersion()
        if newest and version > newest:
            return f"{card} is too old for CUDA {version}. {remedy(newest)}"
        compile_probe()
    except Exception as error:
        if isinstance(error, cupy.cuda.runtime.CUDARuntimeError) or "OUT_OF_MEMORY" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        return f"A GPU is present, but NVRTC cannot compile for it ({cause}). {remedy(newest)}"
    return None


def cuda_problem(number: int | None = None, *, holds_array: bool = False) -> str | None:
    """Return why a GPU, by default the current one, cannot be used, or ``None`` if it can.

    Being full or busy is no problem for a GPU that already ``holds_array``, the caller's scores.
    """
    if not _working and (problem := _cupy_problem()):
        return problem
    import cupy

    try:
        number = cupy.cuda.runtime.getDevice() if number is None else number
        if number in _working:
            return None
        with cupy.cuda.Device(number):
            if problem := _kernel_problem(number):
                return problem
            if not holds_array:
                cupy.ones(2).get()
    except Exception as error:  # noqa: BLE001
        busy = f"cuda:{number} is full or busy ({error}). Free it, or choose another GPU."
        return None if holds_array else busy
    _working.add(number)
    return None


def gpu_count() -> int:
    """Count the GPUs that the driver shows, whether or not they work."""
    return 0 if _cupy_problem() else int(sys.modules["cupy"].cuda.runtime.getDeviceCount())


def device_problems() -> dict[str, str | None]:
    """Map each GPU to why it cannot be used, or to ``None``. The key "cuda" means all GPUs."""
    if (problem := _cupy_problem()) is not None:
        return {"cuda": problem}
    return {f"cuda:{number}": cuda_problem(number) for number in range(gpu_count())}


def describe_devices() -> list[str]:
    """Return a line for each device, which says why if it cannot be used."""
    lines = [f"cpu: {thread_count()} threads"]
    for number, (device, problem) in enumerate(device_problems().items()):
        if problem is not None:
            lines.append(f"{device}: unusable. {problem}")
        else:
            name, architecture, memory = _card(number)
            lines.append(f"{device}: {name}, sm_{architecture}, {memory:.0f} GiB")
    cuda = torch_cuda()
    if cuda and installed(f"cupy-cuda{13 if cuda == 12 else 12}x") and remedy() not in lines[-1]:
        lines.append(f"CuPy and torch are built for different versions of CUDA. {remedy()}")
    return lines
