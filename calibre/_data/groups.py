"""Group labels, numbered on the host."""

from contextlib import suppress
from typing import Any

import numpy as np

from ..backends._api import Integers, is_device_array, on_host
from .columns import check_length


def _number_by_hash(labels: list[Any]) -> Integers:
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
        codes = _number_by_hash(list(groups))
    else:
        labels = np.asarray(groups)
        if labels.ndim == 0 or labels.size != labels.shape[0]:
            raise ValueError(f"groups must have shape (n,) or (n, 1), found {labels.shape}.")
        labels = labels.reshape(-1)
        if labels.dtype.kind == "O" or (labels != labels).any():
            codes = _number_by_hash(labels.tolist())
        else:
            codes = np.unique(labels, return_inverse=True)[1]
    check_length("groups", codes.size, other, length)
    return codes


def group_labels(groups: Any) -> np.ndarray:
    """Return the labels as one host array."""
    return np.ravel(on_host("groups", groups) if is_device_array(groups) else groups)
