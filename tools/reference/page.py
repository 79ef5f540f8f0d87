"""The page's text."""

import inspect
from pathlib import Path

import calibre

from . import defaults, inputs
from .calls import CALLS

PATH = Path(__file__).parents[2] / "docs" / "reference.md"
COMMAND = "python -m tools.reference"

TEMPLATE = """\
# Inputs and defaults of every call

`{command}` writes this page from the code, and a test keeps it current.

## Which call takes which input

Each entry comes from making the call on {n_rows} rows. An empty one means that the call raises an error, and one that
names shapes holds for those alone.

|Heading|The call was given|
|---|---|
|Column|One score a row, with 0/1 labels|
|Matrix|A probability for each class, with a class number a row|
|Multi-label|A probability and a 0/1 outcome for each of [several labels](guide/segments.md#many-labels-a-row)|
|Weights|[`sample_weight`](guide/inputs.md#weights)|
|Groups|[`groups`](guide/cross-validation.md#folds). A calibrator uses them only where it makes folds.|
|Dask|[Dask arrays](guide/scaling.md)|
|Stream|A [`stream`](guide/deep-learning.md#more-than-fits-in-memory) that outgrows its cache. Every call takes one that fits.|
|GPU|Arrays on array-api-strict's second device, which like a GPU's cannot be read as NumPy arrays. This column was not checked on a real GPU, and a call may still [copy to the host](guide/backends.md#what-comes-to-the-host).|

{inputs}

- A calibrator's row is for `fit` and then `transform`.
- A call that wraps a calibrator or a score was given Platt's, a temperature or `brier_score`. With another it
  may take less.
- The table leaves out calls on results or fitted calibrators, those that prepare input, and
  `CalibratedClassifier`, which takes whatever features its classifier does.
- Each call above takes [`input`](guide/inputs.md#the-kind-of-score), except {without_input}.

## Defaults

Pass the parameter where two calls must agree.

{defaults}
"""  # noqa: E501


def _markdown(table: list[list[str]]) -> str:
    header, *rows = (f"|{'|'.join(row)}|" for row in table)
    rule = "|---" * len(table[0]) + "|"
    return "\n".join([header, rule, *rows])


def _calls_without(parameter: str) -> str:
    signatures = {name: inspect.signature(getattr(calibre, name)) for name in sorted(CALLS)}
    names = [name for name, found in signatures.items() if parameter not in found.parameters]
    return ", ".join(f"`{name}`" for name in names)


def text() -> str:
    """Return the page as the code now implies it."""
    return TEMPLATE.format(
        command=COMMAND,
        n_rows=inputs.N_ROWS,
        inputs=_markdown(inputs.table()),
        without_input=_calls_without("input"),
        defaults=_markdown(defaults.table()),
    )
