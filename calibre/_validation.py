"""Every input rule, once. Public functions check here; inner code takes the result on trust."""

import math
import numbers
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ._messages import warn
from ._rows import Rows, is_whole
from .backends._api import (
    Array,
    Backend,
    Integers,
    ingest,
    is_device_array,
    on_host,
    significand_bits,
)

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
Range: TypeAlias = tuple[float, float]

_PROBABILITY_SLACK = 1e-4
# With these two limits, no sum of weight times squared target can overflow or vanish.
_LARGEST_TARGET = 1e50
_WEIGHT_BINADES = 1200


def check_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    exclusive: bool = False,
) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and low <= value <= high) or (
        exclusive and value in (low, high)
    ):
        words = ("above", "below") if exclusive else ("at least", "at most")
        limits = [
            f" {w} {v:g}" for w, v in zip(words, (low, high), strict=True) if abs(v) < math.inf
        ]
        raise ValueError(f"{name} must be a finite number{' and'.join(limits)}, found {value!r}.")
    return float(value)


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < low:
        raise ValueError(f"{name} must be an integer of at least {low}, found {value!r}.")
    if int(value) > high:
        raise ValueError(f"{name} must be at most {high}, found {value!r}.")
    return int(value)


def check_option(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, found {value!r}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, found {value!r}.")
    return bool(value)


def is_auto(name: str, value: Any) -> bool:
    """Say whether a parameter asks to be searched for; no other string is allowed."""
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"{name} must be a number or 'auto', found {value!r}.")
    return isinstance(value, str)


def check_seed(random_state: Any) -> int | np.random.RandomState | None:
    """Return a random state in a form that scikit-learn takes."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return random_state
    integer = isinstance(random_state, numbers.Integral) and not isinstance(random_state, bool)
    if not integer or not 0 <= random_state < 2**32:
        raise ValueError(
            "random_state must be an integer in [0, 2**32), None, a Generator or a RandomState, "
            f"found {random_state!r}."
        )
    return int(random_state)


def fixed_seed(random_state: Any) -> int:
    """Return an integer seed. As in scikit-learn, ``None`` draws on NumPy's global state."""
    seed = check_seed(random_state)
    if isinstance(seed, int):
        return seed
    return int((seed or np.random).randint(2**32, dtype=np.int64))


def _refuse(be: Backend, name: str, rule: str, array: Array, test: Callable[..., Array]) -> None:
    """Raise for the values that the test flags, saying how many there are and where."""

    def find(be: Backend, part: Array) -> tuple[int, int, int, float]:
        flat = be.xp.reshape(part, (-1,))
        positions = be.xp.nonzero(test(be.xp, flat))[0]
        first = int(positions[0]) if positions.shape[0] else 0
        return flat.shape[0], positions.shape[0], first, float(flat[first]) if flat.shape[0] else 0

    def join(parts: list[tuple[int, int, int, float]]) -> tuple[int, int, int, float]:
        sizes, counts, firsts, values = zip(*parts, strict=True)
        at = int(np.argmax(np.array(counts) > 0))
        return sum(sizes), sum(counts), sum(sizes[:at]) + firsts[at], values[at]

    _, count, first, value = be.merge_parts(join, find, array)
    where = first if array.ndim == 1 else divmod(first, array.shape[1])
    raise ValueError(
        f"{name} {rule}; found {count} such value(s), the first ({value:g}) at position {where}."
    )


def _finite_range(be: Backend, name: str, array: Array) -> Range:
    low, high = be.extent(array)
    if not (math.isfinite(low) and math.isfinite(high)):
        _refuse(be, name, "must not contain NaN or infinity", array, lambda xp, a: ~xp.isfinite(a))
    return low, high


def _shaped(be: Backend, name: str, array: Array, matrix: bool | None = False) -> Array:
    """Return a column as (n,). ``matrix`` forbids, requires or, as ``None``, allows (n, k)."""
    shape = tuple(array.shape)
    if len(shape) == 2 and shape[1] > 1 and matrix is not False:
        return array
    if matrix:
        raise ValueError(f"{name} must have shape (n, k) for k >= 2 classes, found {shape}.")
    if len(shape) == 2 and shape[1] == 1:
        return be.compact(array[:, 0])
    if len(shape) != 1:
        hint = f" For two classes, pass {name}[:, 1]." if shape[1:] == (2,) else ""
        raise ValueError(f"{name} must have shape (n,) or (n, 1), found {shape}.{hint}")
    return be.compact(array)


def check_length(name: str, length: int, other: str, expected: int) -> None:
    if length != expected:
        raise ValueError(
            f"{other} and {name} must have the same length, found {expected} and {length}."
        )


def check_column(be: Backend, name: str, value: Any, other: str, length: int) -> Array:
    """Return one value a row, on the backend, in the dtype that it came in."""
    array = _shaped(be, name, ingest(be, name, value))
    check_length(name, array.shape[0], other, length)
    return array


def _as_scores(be: Backend, name: str, array: Array) -> tuple[Array, Range]:
    if array.dtype != be.xp.float32:
        array = be.widen(array)
    return array, _finite_range(be, name, array) if array.shape[0] else (0.0, 0.0)


def check_scores(
    be: Backend, name: str, value: Any, *, matrix: bool | None = False
) -> tuple[Array, Range, bool]:
    """Return finite scores of at least one row, their range, and whether they were (n, 1)."""
    given = ingest(be, name, value)
    array = _shaped(be, name, given, matrix)
    if array.shape[0] == 0:
        raise ValueError(f"{name} must have at least one row, found an empty array.")
    return *_as_scores(be, name, array), array.ndim < given.ndim


def check_query(
    be: Backend, name: str, value: Any, *, matrix: bool = False
) -> tuple[Array, Range, bool]:
    """Return finite scores to transform, their range, and whether they were one scalar."""
    array = ingest(be, name, value)
    scalar = array.ndim == 0
    array = _shaped(be, name, be.xp.reshape(array, (1,)) if scalar else array, matrix)
    return *_as_scores(be, name, array), scalar


def is_probability_range(extent: Range) -> bool:
    # The allowance is for float32, which cannot hold 1 + 1e-4 itself.
    return max(-extent[0], extent[1] - 1) <= _PROBABILITY_SLACK * 1.001


def check_unit_targets(rows: Rows, user: str) -> None:
    if not rows.unit_targets:
        raise ValueError(
            f"y must hold 0/1 labels or targets in [0, 1] for {user}, found values from "
            f"{rows.y_range[0]:g} to {rows.y_range[1]:g}. Convert a coding such as -1/1 or 1/2 "
            "with y == positive_label."
        )


def check_probability_range(name: str, extent: Range, hint: str = "") -> bool:
    """Refuse values far outside [0, 1]; warn of, and say whether there are, any just outside."""
    low, high = extent
    found = f"found values from {low!r} to {high!r}"
    if not is_probability_range(extent):
        raise ValueError(f"{name} must hold probabilities in [0, 1], {found}.{hint}")
    if low < 0 or high > 1:
        warn(f"{name} is slightly outside [0, 1] and was clipped: {found}.")
        return True
    return False


def check_row_sums(be: Backend, name: str, matrix: Array, bits: int = 53) -> None:
    # Rounding to bfloat16 moves a sum by up to 2**-8, and stays in values that were widened since.
    tolerance = 2e-2 if bits <= 8 else 5e-3

    def row_sums(be: Backend, piece: Array) -> Array:
        return be.row_summary(piece).total

    def worst(be: Backend, piece: Array) -> float:
        return float(be.xp.max(be.xp.abs(row_sums(be, piece) - 1))) if piece.shape[0] else 0.0

    if be.merge_rows(max, worst, matrix) > tolerance:
        rule = f"must have rows that sum to 1 within {tolerance:g}, and no other sums"
        sums = be.map_parts(row_sums, matrix, ndim=1)
        _refuse(be, name, rule, sums, lambda xp, s: xp.abs(s - 1) > tolerance)


def as_probabilities(be: Backend, name: str, array: Array, extent: Range) -> Array:
    return be.clamp(array, 0.0, 1.0) if check_probability_range(name, extent) else array


def _check_targets(be: Backend, name: str, array: Array, n_classes: int) -> tuple[Array, Range]:
    xp = be.xp
    if not n_classes and (labels := be.narrow(array)) is not None:
        return labels, (0.0, 1.0)
    if array.dtype == xp.bool:
        array = be.widen(array)
    low, high = _finite_range(be, name, array)
    if n_classes:
        whole = xp.isdtype(array.dtype, "integral") or is_whole(be, array)
        if not whole or low < 0 or high >= n_classes:
            raise ValueError(
                f"{name} must hold integer class labels from 0 to {n_classes - 1}, one for each "
                f"column, found {'values' if whole else 'fractions'} from {low:g} to {high:g}."
            )
        labels = be.map_parts(
            lambda be, a: be.xp.astype(a, be.xp.int64, copy=False), array, dtype=xp.int64
        )
        return labels, (low, high)
    if max(-low, high) > _LARGEST_TARGET:
        raise ValueError(
            f"{name} must be at most {_LARGEST_TARGET:g} in magnitude, found values from "
            f"{low:g} to {high:g}. Rescale it."
        )
    return be.widen(array), (low, high)


def _with_weights(rows: Rows, array: Array) -> Rows:
    be, name = rows.backend, "sample_weight"
    w = be.widen(array)
    least, high = _finite_range(be, name, w)
    if least < 0:
        _refuse(be, name, "must not be negative", w, lambda xp, a: a < 0)
    if high == 0:
        raise ValueError(f"{name} must have a positive value, found all zeros.")
    if least == high:
        return replace(rows, weight_unit=high)

    def lightest(be: Backend, piece: Array) -> float:
        positive = be.xp.where(piece > 0, piece, be.xp.full_like(piece, high))
        return float(be.xp.min(positive)) if piece.shape[0] else high

    low = least or be.merge_rows(min, lightest, w)
    small, large = math.frexp(low)[1], math.frexp(high)[1]
    if large - small > _WEIGHT_BINADES:
        raise ValueError(
            f"{name} spans too wide a range to be summed in float64, from {low:g} to {high:g}. "
            "Set the negligible weights to zero."
        )
    unit = 1.0
    if small < -200 or large > 200:
        unit = math.ldexp(0.5, (small + large) // 2)  # a power of two, so dividing is exact
        w = be.map_parts(lambda _, part: part / unit, w)
    extent = (low / unit, high / unit)
    return replace(rows, w=w, weight_unit=unit, weight_range=extent, has_weightless=least == 0)


def check_indexes(named: dict[str, Any]) -> None:
    """Refuse pandas objects whose indexes disagree, since rows are paired by position."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return
    indexed = [
        (k, v.index) for k, v in named.items() if isinstance(v, pandas.Series | pandas.DataFrame)
    ]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise ValueError(
                f"{indexed[0][0]} and {name} must have the same pandas index, found indexes that "
                f"differ. Align them with .reindex(), or pass .to_numpy() to pair by position."
            )


def _hashed_groups(labels: list[Any]) -> Integers:
    try:
        distinct = list(dict.fromkeys(labels))
    except TypeError as error:
        raise ValueError(f"groups must hold one hashable label a row: {error}.") from error
    for label in distinct:
        if label is None or type(label).__name__ == "NAType" or label != label:
            first = next(at for at, item in enumerate(labels) if item is label)
            raise ValueError(f"groups must not be missing, found {label} at position {first}.")
    with suppress(TypeError):  # labels of mixed types keep their order of appearance
        distinct = sorted(distinct)
    number = {label: at for at, label in enumerate(distinct)}
    return np.fromiter(map(number.__getitem__, labels), np.int64, len(labels))


def check_groups(groups: Any, other: str, length: int) -> Integers | None:
    """Number any hashable labels, on the host."""
    if groups is None:
        return None
    if is_device_array(groups) or np.ma.isMaskedArray(groups):
        groups = on_host("groups", groups)
    if isinstance(groups, list | tuple):  # NumPy would make 1 and "1" the same label
        codes = _hashed_groups(list(groups))
    else:
        labels = np.asarray(groups)
        if labels.ndim == 0 or labels.size != labels.shape[0]:
            raise ValueError(f"groups must have shape (n,) or (n, 1), found {labels.shape}.")
        labels = labels.reshape(-1)
        if labels.dtype.kind == "O" or (labels != labels).any():
            codes = _hashed_groups(labels.tolist())
        else:
            codes = np.unique(labels, return_inverse=True)[1]
    check_length("groups", codes.size, other, length)
    return codes


def check_rows(
    be: Backend,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    matrix: bool | None = False,
    names: tuple[str, str] = ("X", "y"),
) -> Rows:
    """Check scores, targets, weights and groups, and bring them to the scores' device."""
    x_name, y_name = names
    named = {x_name: X, y_name: y, "sample_weight": sample_weight, "groups": groups}
    check_indexes(named)
    X, y, sample_weight, groups = be.prepare(named)
    x, x_range, was_column = check_scores(be, x_name, X, matrix=matrix)
    length = x.shape[0]
    targets = check_column(be, y_name, y, x_name, length)
    targets, y_range = _check_targets(be, y_name, targets, x.shape[1] if x.ndim == 2 else 0)
    if be.distributed and groups is not None:  # labels stay in their chunks, and are hashed there
        codes = check_column(be, "groups", groups, x_name, length)
    else:
        codes = check_groups(groups, x_name, length)
    rows = Rows(be, x, targets, x_range, y_range, groups=codes, was_column=was_column)
    if sample_weight is None:
        return rows
    return _with_weights(rows, check_column(be, "sample_weight", sample_weight, x_name, length))


def check_predictions(be: Backend, y_pred: Any, sample_weight: Any) -> Rows:
    """Check probabilities that come without outcomes; the rows' targets are all zero."""
    length = check_scores(be, "y_pred", y_pred)[0].shape[0]
    outcomes = be.xp.zeros(length, dtype=be.xp.uint8, device=be.device)
    return check_forecasts(be, outcomes, y_pred, sample_weight)


def check_columns(be: Backend, named: dict[str, Any]) -> list[Array]:
    """Check finite columns of equal length, and return them as float64."""
    check_indexes(named)
    columns = [be.widen(check_scores(be, name, value)[0]) for name, value in named.items()]
    for name, column in zip(named, columns, strict=True):
        check_length(name, column.shape[0], next(iter(named)), columns[0].shape[0])
    return columns


def check_forecasts(
    be: Backend,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    matrix: bool | None = False,
    soft: bool = False,
) -> Rows:
    """Check probabilities and their outcomes, which are 0/1 or, if ``soft``, in [0, 1]."""
    names = ("y_pred", "y_true")
    rows = check_rows(be, y_pred, y_true, sample_weight, groups, matrix=matrix, names=names)
    if not (rows.n_classes or rows.binary or (soft and rows.unit_targets)):
        low, high = rows.y_range
        raise ValueError(
            f"y_true must hold 0/1 labels, found other values from {low:g} to {high:g}. Labels "
            "come first; convert a coding such as -1/1 or 1/2 with y_true == positive_label."
        )
    x = as_probabilities(be, "y_pred", rows.x, rows.x_range)
    if rows.n_classes:
        check_row_sums(be, "y_pred", x, significand_bits(y_pred))
    return replace(rows, x=x, x_range=(max(rows.x_range[0], 0.0), min(rows.x_range[1], 1.0)))
