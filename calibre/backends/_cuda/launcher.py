"""Compile and launch the kernels of the ``.cu`` files.

CuPy passes arrays as bare pointers and Python numbers by their own width, whatever the kernel
expects. So each argument is checked here against the signature in the kernel's source.
"""

import functools
import re
from importlib import resources
from typing import Any, NamedTuple

import cupy
import numpy as np

from .. import _tuning
from .._row_view import RowView
from .._types import Array, Floats

BLOCK = 256
FAN = 16
COUNTED_BINS = 512
OPTIONS = "--std=c++17", "--fmad=false"
"""The kernels call ``fma`` where they want it. Were the compiler to choose, a bucket's edge could
differ from the host's, and one formula could round in two ways in two loops. It also lets the
simulator round as a card does, except in ``exp`` and ``log``."""
SOURCE = "".join(
    resources.files(__package__).joinpath(f"{name}.cu").read_text("utf-8")
    for name in ("common", "rows", "checks", "kernels", "logistic", "softmax", "scaling", "tally")
)

_DTYPES = {
    name: np.dtype(code)
    for name, code in zip(
        ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "float", "double"],
        ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"],
        strict=True,
    )
}
_FLOATS = ("double", "float")
_STORED = (*_FLOATS, "i16", "u16")
_TARGETS = ("u8", "double")
_SOFT_LABELS = ("float", "double")
_VARIANTS = ("0", "1", "2")
TEMPLATES: dict[str, list[tuple[str, ...]]] = {
    "extent": [(*_FLOATS, "i8", "u8", "i32", "i64")],
    "survey": [_STORED, _FLOATS],
    "row_summary": [_STORED, _FLOATS],
    "count_nonzero": [("bool", "u8", "double")],
    "narrow": [(*_FLOATS, "i32", "i64")],
    "widen": [("float",)],
    "locate": [_FLOATS],
    "count_rows": [("i8",)],
    "total_rows": [_FLOATS, _TARGETS, ("i8",)],
    "flag_rows": [("i32",)],
    "list_rows": [("i64",)],
    "total_cells": [_FLOATS],
    "evaluate": [_FLOATS, ("i8", "i32")],
    "loss_sum": [_FLOATS, _TARGETS],
    "sum_groups": [("double",)],
    "sum_segments": [("double",)],
    "sum_bins": [("i64", "i32")],
    "pool": [("i32", "i64")],
    "resample": [("double",)],
    "logistic_sums": [_FLOATS, _TARGETS, _FLOATS, _VARIANTS],
    "logistic_map": [_STORED, _STORED, _VARIANTS],
    "softmax_sums": [_STORED, _FLOATS, _VARIANTS],
    "softmax_map": [_STORED, _STORED, _FLOATS, _VARIANTS],
    "scaling_features": [_STORED, _FLOATS, _VARIANTS],
    "scaling_product": [_FLOATS],
    "scaling_map": [_STORED, _STORED, _FLOATS, _VARIANTS],
    "scaling_rows": [_STORED, _SOFT_LABELS, _FLOATS, _VARIANTS],
    "scaling_columns": [_STORED, _SOFT_LABELS, _FLOATS, _VARIANTS],
    "scaling_outer": [_FLOATS],
    "binned_sums": [_FLOATS, _TARGETS],
    "binned_counts": [_FLOATS],
    "tally": [_STORED, ("i64", "i32", "u8", *_FLOATS), _FLOATS, ("0", "2")],
}
"""The values that each template parameter may take. Every kernel is a template, so that a module
holds only the one asked for. A parameter that only null pointers use takes its first type."""


class _Parameter(NamedTuple):
    name: str
    type: str
    is_pointer: bool
    marks: list[str]
    """``OPTIONAL`` if it may be null; ``STRIDED`` if its strides are among the parameters."""


@functools.cache
def _signature(kernel: str) -> tuple[dict[str, tuple[str, ...]], list[_Parameter]]:
    """Parse a kernel's source: the values of each template parameter, and its parameters."""
    pattern = rf"template <([^>]*)>\n__global__ void (?:LEAN )?{kernel}\(([^)]*)\)"
    [(template, declared)] = re.findall(pattern, SOURCE)
    [matrix] = re.findall(r"MATRIX_PARAMETERS +\\\n(.*)", SOURCE)
    declared = declared.replace("MATRIX_PARAMETERS", f"STRIDED {matrix}")
    parameters = []
    for declaration in declared.replace("__restrict__", "").split(","):
        *marks, kind, name = declaration.split()
        parameters.append(_Parameter(name, kind.rstrip("*"), "*" in kind, marks))
    names = [declaration.split()[-1] for declaration in template.split(",")]
    return dict(zip(names, TEMPLATES[kernel], strict=True)), parameters


def reads(kernel: str, dtype: Any, parameter: int = 0) -> bool:
    """Say whether one of a kernel's template parameters can be this dtype."""
    return any(_DTYPES[name] == dtype for name in TEMPLATES[kernel][parameter])


@functools.cache
def _compiled(expression: str) -> Any:
    module = cupy.RawModule(code=SOURCE, options=OPTIONS, name_expressions=[expression])
    return module.get_function(expression)


def compile_probe() -> None:
    """Build a kernel that needs C++17 and the toolkit's headers, for the current device."""
    _compiled("logistic_map<double, double, 0>").compile()


@functools.cache
def gpu_properties(device_id: int) -> dict[str, Any]:
    return cupy.cuda.runtime.getDeviceProperties(device_id)


class Work(NamedTuple):
    """How many threads a kernel could use. Fewer are launched, and each strides over several."""

    n_threads: int
    blocks_per_multiprocessor: int = 8
    """The most to launch. A multiprocessor runs at most 8 blocks at a time."""

    def blocks(self, multiprocessors: int | None = None) -> int:
        """Return the size of the grid, by default on the current device."""
        if multiprocessors is None:
            multiprocessors = gpu_properties(cupy.cuda.runtime.getDevice())["multiProcessorCount"]
        return min(-(-self.n_threads // BLOCK), self.blocks_per_multiprocessor * multiprocessors)


def _n_blocks(work: Work | int) -> int:
    return (work if isinstance(work, Work) else Work(work)).blocks()


@functools.cache
def _variant(kernel: str, *types: Any, **fixed: Any) -> tuple[str, dict[int, Any]]:
    """Check each array's dtype and each other argument's class against a kernel's signature.

    Returns the name of the variant to compile, and the NumPy type of each scalar, by position.
    """
    templates, parameters = _signature(kernel)
    if len(types) != len(parameters):
        raise TypeError(f"{kernel} takes {len(parameters)} arguments, found {len(types)}.")
    choices = templates | {name: (str(value),) for name, value in fixed.items()}
    casts = {}
    for at, (name, kind, is_pointer, marks) in enumerate(parameters):
        given, allowed, rule = types[at], choices.get(kind, (kind,)), f"{kernel}: {name} must"
        if not is_pointer:
            dtype = _DTYPES[allowed[0]]
            classes = (int, np.integer, float) if dtype.kind == "f" else (int, np.integer)
            if isinstance(given, np.dtype) or not issubclass(given, classes):
                raise TypeError(f"{rule} be a {dtype} scalar, found {given}.")
            casts[at] = dtype.type
        elif isinstance(given, np.dtype):
            choices[kind] = tuple(choice for choice in allowed if _DTYPES[choice] == given)
            if not choices[kind]:
                raise TypeError(f"{rule} have dtype {' or '.join(allowed)}, found {given}.")
        elif not (given is type(None) and "OPTIONAL" in marks):
            raise TypeError(f"{rule} be a CuPy array, found {given.__name__}.")
    return f"{kernel}<{', '.join(choices[name][0] for name in templates)}>", casts


def launch(kernel: str, work: Work | int, *arguments: Any, **fixed: Any) -> None:
    """Run a kernel on the current device and stream.

    ``fixed`` gives the template parameters that do not follow from the arrays' dtypes.
    """
    types: list[Any] = [a.dtype if type(a) is cupy.ndarray else type(a) for a in arguments]
    variant, casts = _variant(kernel, *types, **fixed)
    device, packed = cupy.cuda.runtime.getDevice(), list(arguments)
    for at, value in enumerate(arguments):
        if at in casts:  # through int, so that a value which is too large raises
            packed[at] = casts[at](int(value) if isinstance(value, np.integer) else value)
        elif value is not None:
            _check_layout(kernel, at, value, device)
    if n_blocks := _n_blocks(work):
        _compiled(variant)((n_blocks,), (BLOCK,), tuple(packed))


def _check_layout(kernel: str, at: int, array: Any, device: int) -> None:
    name, _, _, marks = _signature(kernel)[1][at]
    if array.data.device_id != device:
        found = array.data.device_id
        raise ValueError(f"{kernel}: {name} must be on device {device}, found device {found}.")
    if array.data.ptr % array.itemsize or not (array.flags.c_contiguous or "STRIDED" in marks):
        raise ValueError(f"{kernel}: {name} must be contiguous and aligned, found {array.strides}.")


def by_block(kernel: str, work: Work | int, n_values: int, *arguments: Any, **fixed: Any) -> Floats:
    """Run a kernel whose last argument takes ``n_values`` from each block, and return those."""
    partials = cupy.empty((_n_blocks(work), n_values))
    launch(kernel, work, *arguments, partials, **fixed)
    return partials.get()


def dense(array: Any) -> Any:
    """Return an array as contiguous memory, and ``None`` unchanged."""
    return None if array is None else cupy.ascontiguousarray(array)


# How rows.cu reads a matrix, and how threads share its rows

LOGITS, SMOOTHED_LOGITS, PROBABILITIES = range(3)


def variant_for(logits: bool, smoothing: float = 0.0) -> int:
    """Return the template parameter that says how scores become logits."""
    if not logits:
        return PROBABILITIES
    return SMOOTHED_LOGITS if smoothing else LOGITS


def lanes_for(n_rows: int, width: int, rows_are_dense: bool) -> int:
    """Return how many threads share a row: one, a warp or a block.

    Neighbouring threads should read neighbouring memory, and there should be enough to fill a card.
    """
    rows_fill_a_card = n_rows >= _tuning.FULL_CARD_THREADS
    if width < _tuning.WARP_ROW or (rows_fill_a_card and not rows_are_dense):
        return 1
    warps_fill_a_card = 32 * n_rows >= _tuning.FULL_CARD_THREADS
    if width >= _tuning.BLOCK_ROW or (width >= BLOCK and not warps_fill_a_card):
        return BLOCK
    return 32


def work_for(n_rows: int, lanes: int) -> Work:
    # A row is then a long task. With more blocks than fit at once, the card evens out the load.
    return Work(n_rows * lanes, 32) if lanes == BLOCK else Work(n_rows * lanes)


class Matrix(NamedTuple):
    """The values of ``MATRIX_PARAMETERS`` in ``rows.cu``, in their order. Steps count items."""

    scores: Array
    n_rows: int
    width: int
    inner: int
    outer_step: int
    class_step: int
    inner_step: int
    lanes: int

    @classmethod
    def from_scores(cls, x: Array) -> "Matrix":
        """Describe a ``RowView``, or an array shaped (n,), (n, k) or (outer, k, inner)."""
        values = x.values if isinstance(x, RowView) else x
        if any(stride % values.itemsize for stride in values.strides):
            values = dense(values)
        missing = 3 - values.ndim
        outer, width, inner = values.shape + (1,) * missing
        steps = [stride // values.itemsize for stride in values.strides] + [0] * missing
        row_step = steps[2] if inner > 1 else steps[0]
        lanes = lanes_for(outer * inner, width, abs(steps[1]) <= abs(row_step))
        return cls(values, outer * inner, width, inner, steps[0], steps[1], steps[2], lanes)

    @property
    def work(self) -> Work:
        return work_for(self.n_rows, self.lanes)

    @property
    def size(self) -> int:
        return self.n_rows * self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.scores.dtype
