"""Results as text, or as one JSON object."""

import json
from typing import Any, NamedTuple, TextIO

from ..write import with_nulls


class Part(NamedTuple):
    """Some of what a command prints."""

    text: str
    fields: dict[str, Any]


def print_parts(parts: list[Part], as_json: bool, file: TextIO) -> None:
    if as_json:
        fields = {key: value for part in parts for key, value in part.fields.items()}
        print(json.dumps(with_nulls(fields), indent=2), file=file)
    else:
        print("\n\n".join(part.text for part in parts), file=file)
