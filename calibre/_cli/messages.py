"""What the commands say on standard error."""

import re
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

_IN_OUR_WORDS = {
    r"^(X|y_pred) ": "--score ",
    r"^(y|y_true) ": "--label ",
    r"^sample_weight ": "--weight ",
    r"^groups ": "--group ",
    r"use a calibrator with input=": "fit with input=",
    r"divide them by 100": "pass --percent",
    r"(calibre\.)?\b(frequency|sampling)_weights\b(\(\w*\))?": r"--weight-kind \2",
    r"""\b(input|smoothing)=['"]?([\w.]*\w)['"]?""": r"--\1 \2",
    r"\bincreasing=False": "--direction decreasing",
    r"\bincreasing=True": "--direction increasing",
    r"\b(numeric|categorical)_segments\b": r"--\1",
    r"\bmax_log_temperature\b=?": "--max-log-temperature",
}
"""The library's messages name its arguments, which here are flags."""

said: ContextVar[set[str]] = ContextVar("said")
"""The notes of this run."""


def in_our_words(text: str) -> str:
    for pattern, words in _IN_OUR_WORDS.items():
        text = re.sub(pattern, words, text)
    return text


def say(kind: str, message: object) -> None:
    print(f"{kind}: {in_our_words(str(message))}", file=sys.stderr)


def note_once(message: str) -> None:
    """Give a note once, however many batches or readings lead to it."""
    seen = said.get(set())
    if message not in seen:
        seen.add(message)
        print(f"note: {message}", file=sys.stderr)


def listed(names: Sequence[Any], most: int = 60) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
