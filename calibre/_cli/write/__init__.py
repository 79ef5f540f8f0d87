"""Where output goes, and the writing of rows."""

import math
from typing import Any


def with_nulls(value: Any) -> Any:
    """Put ``None`` for each NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_nulls, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
