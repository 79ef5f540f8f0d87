"""The private names of calibre that the backend benchmark needs, in one place."""

from contextlib import contextmanager
from unittest import mock

from calibre.backends._dispatch import backend_for, untuned
from calibre.backends._probe import cuda_problem, describe_devices

__all__ = [
    "cuda_problem",
    "describe_devices",
    "sort_free_from",
    "sort_free_rows",
    "temperature_pass",
    "untuned",
]


def temperature_pass(logits, y):
    """Return the mean log loss, from one of the passes that a temperature's fit makes."""
    backend = backend_for(logits)
    with backend.scope():
        return backend.softmax_sums(True, 0.0, 1.0, logits, y, None)[0] / len(y)


def sort_free_rows(array):
    """Return the size at which this array's backend stops sorting."""
    return backend_for(array).tuning.sort_free_rows


@contextmanager
def sort_free_from(array, rows):
    """Make this array's backend stop sorting at another size."""
    with mock.patch.object(backend_for(array).tuning, "sort_free_rows", rows):
        yield
