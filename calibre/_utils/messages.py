"""Warnings that point at the caller's line, and progress bars."""

import contextvars
import functools
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TypeVar

from ..exceptions import CalibrationWarning

T = TypeVar("T")


_said: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("said", default=None)


@contextmanager
def once_each() -> Iterator[None]:
    """Give each warning once, however many folds, classes or candidates lead to it."""
    said = _said.get()
    token = _said.set(set() if said is None else said)
    try:
        yield
    finally:
        _said.reset(token)


@contextmanager
def withheld(message: str) -> Iterator[None]:
    """Withhold one warning, where it would mislead."""
    with once_each():
        said = _said.get()
        assert said is not None
        was_said = message in said
        said.add(message)
        try:
            yield
        finally:
            if not was_said:
                said.discard(message)


def warn(message: str) -> None:
    if (said := _said.get()) is not None:
        if message in said:
            return
        said.add(message)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(
        ("calibre.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CalibrationWarning, stacklevel=level)


@functools.cache
def warn_once_ever(message: str) -> None:
    warn(message)


def tracked(items: Iterable[T], progress: bool, label: str) -> Iterable[T]:
    if not progress:
        return items
    from tqdm.auto import tqdm

    bar: Iterable[T] = tqdm(items, desc=label)
    return bar
