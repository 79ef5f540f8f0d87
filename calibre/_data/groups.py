"""The rules for groups: one column of labels, numbered on the host."""

from typing import Any

import numpy as np

from ..backends._api import Integers, is_device_array, on_host
from .columns import check_length
from .labels import number_labels, objects


def group_labels(groups: Any) -> np.ndarray:
    """Return the labels as one host array. Folds go by their values, and not by any categories."""
    if isinstance(groups, list | tuple):
        return objects(groups)
    must_check = is_device_array(groups) or np.ma.isMaskedArray(groups)
    labels = on_host("groups", groups) if must_check else np.asarray(groups)
    if labels.ndim == 0 or labels.size != labels.shape[0]:
        raise ValueError(f"groups must have shape (n,) or (n, 1), found {labels.shape}.")
    return labels.reshape(-1)


def check_groups(groups: Any, other: str, length: int) -> Integers | None:
    if groups is None:
        return None
    codes = np.asarray(number_labels("groups", group_labels(groups)).codes, np.int64)
    check_length("groups", codes.size, other, length)
    return codes
