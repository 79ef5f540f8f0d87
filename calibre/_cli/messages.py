"""Notes, warnings and errors, which go to standard error."""

import re
import sys
from collections.abc import Sequence
from typing import Any

KIND_IN_WORDS = {
    "probability": "probabilities",
    "clipped": "probabilities, clipped to [0, 1]",
    "logit": "logits",
    "log_probability": "log-probabilities",
    "value": "forecasts of real values",
}
NAME_THE_ENCODING = "Name the file's encoding, as in --encoding cp1251."
_FLAG_FOR_PARAMETER = {
    r"^(X|y_pred) ": "--score ",
    r"^(y|y_true) ": "--label ",
    r"^(sample|old|new)_weight ": "--weight ",
    r"^groups ": "--group ",
    r"use a calibrator with input=": "fit with input=",
    r"Pass minus the scores, .*": "Negate the scores; or name the other label with --positive, "
    "and reverse --accept.",
    r"divide them by 100": "pass --percent",
    r"(calibre\.)?\b(frequency|sampling)_weights\b(\(\w*\))?": r"--weight-kind \2",
    r"""\b(input|smoothing)=['"]?([\w.]*\w)['"]?""": r"--\1 \2",
    r"\bincreasing=False": "--direction decreasing",
    r"\bincreasing=True": "--direction increasing",
    r"\b(numeric|categorical)_segments\b": r"--\1",
    r"\bmax_log_temperature\b=?": "--max-log-temperature",
    r"to_frame\(\) has": "--json has",
}

printed: set[str] = set()
"""The notes and warnings of this run. Each is printed once, however many batches lead to it."""


def with_flags(text: str) -> str:
    """Rewrite a message of the library, so that it names flags in place of parameters."""
    for pattern, flag in _FLAG_FOR_PARAMETER.items():
        text = re.sub(pattern, flag, text)
    return text


def say(kind: str, message: object) -> None:
    print(f"{kind}: {with_flags(str(message))}", file=sys.stderr)


def note(message: str, kind: str = "note") -> None:
    if message not in printed:
        printed.add(message)
        say(kind, message)


def warn(message: str) -> None:
    note(message, "warning")


def listed(names: Sequence[Any], most: int = 10) -> str:
    """Quote the first few names, and count the others."""
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")
