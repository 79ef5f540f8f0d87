"""The one way to launch a kernel.

CuPy passes arrays as bare pointers and Python numbers by their own width, whatever the kernel
expects. So each argument is checked here against the signature in the kernel's source.
"""

import functools
import itertools
import re
from importlib import resources
from typing import Any, NamedTuple

import cupy
import numpy as np

BLOCK = 256
FAN = 16
OPTIONS = ("--fmad=false",)  # fused arithmetic would round differently from the host's
BIN_CELLS = 1024
SOURCE = "".join(
    resources.files(__package__).joinpath(name).read_text("utf-8")
    for name in ("kernels.cu", "sums.cu", "scaling.cu", "tally.cu")
)

_DTYPES = {
    name: np.dtype(code)
    for name, code in zip(
        ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "float", "double"],
        ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"],
        strict=True,
    )
}
_SCORES, _TARGETS, _FOLDS = ("double", "float"), ("u8", "double"), ("i8", "i32")
_TEMPLATES: dict[str, list[tuple[str, ...]]] = {
    "extent": [(*_SCORES, "i8", "u8", "i32", "i64")],
    "narrow": [(*_SCORES, "i32", "i64")],
    "widen": [("float",)],
    "locate": [_SCORES],
    "count_rows": [("i8",)],
    "total_rows": [_SCORES, _TARGETS, ("i8",)],
    "flag_rows": [("i32",)],
    "list_rows": [("i64",)],
    "evaluate": [_SCORES, _FOLDS],
    "loss_sum": [_SCORES, _TARGETS],
    "sum_groups": [("double",)],
    "sum_segments": [("double",)],
    "sum_bins": [("i64", "i32")],
    "pool": [("i32", "i64")],
    "resample": [("double",)],
    "count_nonzero": [("bool", "double")],
    "logistic_sums": [_SCORES, _TARGETS],
    "softmax_sums": [_SCORES],
    "scaling_norms": [_SCORES],
    "scaling_product": [("double",)],
    "scaling_rows": [_SCORES, _SCORES],
    "scaling_columns": [_SCORES, _SCORES],
    "scaling_outer": [("double",)],
    "row_summary": [_SCORES],
    "tally": [(*_SCORES, "i16", "u16"), ("i64", "i32", "u8", *_SCORES)],
    "binned_sums": [_SCORES, _TARGETS],
}
"""The types that each template parameter may take. Every kernel is a template, so that a module
holds only the one asked for. A parameter that only null pointers use takes its first type."""


class _Parameter(NamedTuple):
    name: str
    type: str
    pointer: bool
    optional: bool


@functools.cache
def _signature(kernel: str) -> tuple[dict[str, tuple[str, ...]], list[_Parameter]]:
    found = re.search(rf"template <([^>]*)>\n__global__ void {kernel}\(([^)]*)\)", SOURCE)
    assert found is not None
    parameters = []
    for declaration in found[2].split(","):
        *words, kind, name = declaration.split()
        parameters.append(_Parameter(name, kind.rstrip("*"), "*" in kind, "OPTIONAL" in words))
    names = re.findall(r"class (\w+)", found[1])
    return dict(zip(names, _TEMPLATES[kernel], strict=True)), parameters


def instantiations() -> list[str]:
    """List every kernel that can be launched."""
    return [
        f"{kernel}<{', '.join(types)}>"
        for kernel, choices in _TEMPLATES.items()
        for types in itertools.product(*choices)
    ]


def reads(kernel: str, dtype: Any, parameter: int = 0) -> bool:
    """Say whether one of a kernel's template parameters can be this dtype."""
    return any(_DTYPES[name] == dtype for name in _TEMPLATES[kernel][parameter])


@functools.cache
def _compiled(expression: str) -> Any:
    module = cupy.RawModule(code=SOURCE, options=OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


@functools.cache
def _resident_blocks(device_id: int) -> int:
    return 8 * int(cupy.cuda.runtime.getDeviceProperties(device_id)["multiProcessorCount"])


@functools.cache
def cache_bytes(device_id: int) -> int:
    """Return the size of the card's second-level cache, in which its atomics work."""
    return int(cupy.cuda.runtime.getDeviceProperties(device_id).get("l2CacheSize", 0))


def block_count(n_items: int) -> int:
    """Return the size of the grid that :func:`launch` uses for this many items."""
    return min(-(-n_items // BLOCK), _resident_blocks(cupy.cuda.runtime.getDevice()))


class Strided(NamedTuple):
    """An array that a kernel reads in place, by strides that are among its other arguments."""

    array: Any


def _array_type(label: str, array: Any, allowed: tuple[str, ...]) -> str:
    if not isinstance(array, cupy.ndarray):
        raise TypeError(f"{label} must be a CuPy array, found {type(array).__name__}.")
    kind = next((name for name in allowed if _DTYPES[name] == array.dtype), None)
    if kind is None:
        raise TypeError(f"{label} must have dtype {' or '.join(allowed)}, found {array.dtype}.")
    return kind


def _check_scalar(label: str, value: Any, dtype: np.dtype) -> None:
    if not isinstance(value, (int, np.integer, float) if dtype.kind == "f" else (int, np.integer)):
        raise TypeError(f"{label} must be a {dtype} scalar, found {value!r}.")


class _Plan(NamedTuple):
    """What follows from the arguments' types alone, and so is worked out once for them."""

    expression: str
    arrays: list[int]
    scalars: list[tuple[int, Any]]


_plans: dict[tuple[Any, ...], _Plan] = {}


def _plan(kernel: str, arguments: list[Any]) -> _Plan:
    templates, parameters = _signature(kernel)
    if len(arguments) != len(parameters):
        raise TypeError(f"{kernel} takes {len(parameters)} arguments, found {len(arguments)}.")
    choices, arrays, scalars = dict(templates), [], []
    for at, (name, kind, pointer, optional) in enumerate(parameters):
        label, value = f"{kernel}: {name}", arguments[at]
        if not pointer:
            _check_scalar(label, value, _DTYPES[kind])
            scalars.append((at, _DTYPES[kind].type))
        elif not (optional and value is None):
            choices[kind] = (_array_type(label, value, choices.get(kind, (kind,))),)
            arrays.append(at)
    return _Plan(f"{kernel}<{', '.join(choices[name][0] for name in templates)}>", arrays, scalars)


def _refuse_layout(kernel: str, at: int, array: Any, device: int) -> None:
    label = f"{kernel}: {_signature(kernel)[1][at].name}"
    if array.device.id != device:
        raise ValueError(f"{label} must be on device {device}, found device {array.device.id}.")
    raise ValueError(f"{label} must be contiguous and aligned, found strides {array.strides}.")


def launch(kernel: str, n_items: int, *arguments: Any) -> None:
    """Run a kernel over ``n_items`` on the current device and stream."""
    packed = [value.array if type(value) is Strided else value for value in arguments]
    key = kernel, *[value.dtype if type(value) is cupy.ndarray else type(value) for value in packed]
    plan = _plans.get(key) or _plans.setdefault(key, _plan(kernel, packed))
    device = cupy.cuda.runtime.getDevice()
    for at in plan.arrays:
        array, memory = packed[at], packed[at].data
        dense = array.flags.c_contiguous or array is not arguments[at]
        if not dense or memory.ptr % array.itemsize or memory.device_id != device:
            _refuse_layout(kernel, at, array, device)
    for at, cast in plan.scalars:
        value = packed[at]
        packed[at] = cast(int(value) if isinstance(value, np.integer) else value)  # raises if large
    if n_items > 0:
        blocks = min(-(-n_items // BLOCK), _resident_blocks(device))
        _compiled(plan.expression)((blocks,), (BLOCK,), tuple(packed))
